//! Recognises lines that are not YAML, and that a paste, a download or a merge has left in a file.

use crate::{Report, SourceFile, Span};

/// The prefixes of such lines, each with a description and the fix.
const NON_YAML_LINES: &[(&[&str], &str, &str)] = &[
    (&["```"], "a Markdown code fence", "remove it, at both ends"),
    (&["<<<<<<< ", ">>>>>>> "], "the mark of a merge conflict", "keep one side, and remove the marks"),
    (&["<!DOCTYPE", "<!doctype", "<html"], "the start of a web page", "download the raw file, not the page about it"),
    (&["404: Not Found"], "a web server's error", "check the address, and download the file again"),
    (&["{\\rtf"], "the start of rich text", "save the file as plain text"),
    (&["$ ", "cat <<", "cat >", "kubectl ", "keelyard "], "a shell command", "keep only the YAML, with no `EOF` line"),
    (&["{{"], "part of a template", "render the template first; a Helm chart is named as `helm: {chart: DIRECTORY}`"),
    (&["Pulled: ", "LAST DEPLOYED: "], "a message from Helm", "keep only the objects, from the first `---` on"),
];

/// Reports the first line of an invalid file that is not YAML at all. The file's other errors only follow from that
/// line.
pub fn find_non_yaml_line(file: &SourceFile) -> Option<Report> {
    let mut start = 0;
    for line in file.text().split('\n') {
        let known = NON_YAML_LINES.iter().find(|(prefixes, ..)| prefixes.iter().any(|prefix| line.starts_with(prefix)));
        if let Some((_, what, fix)) = known {
            let span = Span { start, end: start + line.len() };
            let mut report = Report::new();
            report.error(format!("this line is {what}")).label(file, span, "").fix(*fix);
            return Some(report);
        }
        start += line.len() + 1;
    }
    None
}
