//! Keeps the generated part of a page current. The command reference's test in `src/arguments` uses this file too.

use std::path::Path;

const END: &str = "<!-- End of the generated part -->";

/// Asserts that `page` holds `content` between its two markers. With `UPDATE_DOCS` set, writes it there first.
///
/// `command` is the test command that the first marker tells the reader to run.
#[track_caller]
pub fn assert_current(page: &str, command: &str, content: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(page);
    let text = fs_err::read_to_string(&path).unwrap();
    let start = format!("<!-- Generated: UPDATE_DOCS=1 {command} -->");
    let (before, rest) = text.split_once(&start).unwrap_or_else(|| panic!("{page} lacks the line {start}"));
    let (_, after) = rest.split_once(END).unwrap_or_else(|| panic!("{page} lacks the line {END}"));
    let expected = format!("{before}{start}\n\n{}\n\n{END}{after}", content.trim());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs_err::write(&path, &expected).unwrap();
    }
    let is_current = fs_err::read_to_string(&path).unwrap() == expected;
    assert!(is_current, "{page} is out of date; run `UPDATE_DOCS=1 {command}`");
}
