//! What gets into a file beside its YAML, by a paste, a download or a merge.

use crate::{Report, SourceFile, Span};

/// How a line starts, what it then is, and the fix.
const SIGNS: &[(&[&str], &str, &str)] = &[
    (&["```"], "a Markdown code fence", "remove it, at both ends"),
    (&["<<<<<<< ", ">>>>>>> "], "the mark of a merge conflict", "keep one side, and remove the marks"),
    (&["<!DOCTYPE", "<!doctype", "<html"], "the start of a web page", "download the raw file, not the page about it"),
    (&["404: Not Found"], "a web server's error", "check the address, and download the file again"),
    (&["{\\rtf"], "the start of rich text", "save the file as plain text"),
    (&["$ ", "cat <<", "cat >", "kubectl ", "keelyard "], "a shell command", "keep only the YAML, with no `EOF` line"),
    (&["{{"], "part of a template", "render the template first; a Helm chart is named as `helm: {chart: FOLDER}`"),
    (&["Pulled: ", "LAST DEPLOYED: "], "a message from Helm", "keep only the objects, from the first `---` on"),
];

/// For a file that was refused: the line that is no YAML at all, if it has one. Other errors then only follow from it.
pub fn stray_line(file: &SourceFile) -> Option<Report> {
    let mut start = 0;
    for line in file.text().split('\n') {
        let sign = SIGNS.iter().find(|(starts, ..)| starts.iter().any(|sign| line.starts_with(sign)));
        if let Some((_, what, fix)) = sign {
            let (mut report, span) = (Report::new(), Span { start, end: start + line.len() });
            report.error(format!("this line is {what}")).label(file, span, "").fix(*fix);
            return Some(report);
        }
        start += line.len() + 1;
    }
    None
}
