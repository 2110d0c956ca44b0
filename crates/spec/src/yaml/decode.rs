//! From a file's bytes to its text.

use super::Limits;
use crate::{Report, SourceFile, Span};

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark, and turns every line ending into `\n`.
///
/// A caller need read no more than `limits.bytes + 1` bytes to have an oversized file refused.
pub fn decode(name: &str, bytes: &[u8], limits: &Limits) -> Result<SourceFile, Report> {
    let mut report = Report::new();
    if bytes.len() > limits.bytes {
        report
            .error(format!("{name} is larger than the limit of {}", size(limits.bytes)))
            .fix("check that this is the right file, or move parts of it to other files");
        return Err(report);
    }
    if bytes.starts_with(b"\x1F\x8B") || bytes.starts_with(b"PK\x03\x04") {
        report
            .error(format!("{name} is compressed, or an archive"))
            .fix("unpack it; a packed Helm chart is named as `helm: {chart: FILE}`");
        return Err(report);
    }
    // YAML starts with an ASCII character, so a zero byte beside it gives away UTF-16.
    let (encoding, (text, complete)) = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => ("UTF-16", utf16(bytes, u16::from_le_bytes)),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => ("UTF-16", utf16(bytes, u16::from_be_bytes)),
        _ => ("UTF-8", utf8(bytes)),
    };
    let mut text = tidy(text);
    let control = text.char_indices().find(|(_, c)| c.is_ascii_control() && !matches!(c, '\n' | '\t'));
    let (start, message, fix) = match control {
        None if complete => return Ok(SourceFile::new(name, text)),
        None => (text.len(), format!("{name} is not valid {encoding} text"), "save the file as UTF-8"),
        Some((start, c)) => (
            start,
            format!("{name} holds the control character U+{:04X}, which YAML does not allow", u32::from(c)),
            "remove it, or check that this is a text file saved as UTF-8",
        ),
    };
    text.truncate(start);
    text.push(char::REPLACEMENT_CHARACTER);
    let span = Span { start, end: text.len() };
    report.error(message).label(&SourceFile::new(name, text), span, "").fix(fix);
    Err(report)
}

pub(super) fn size(bytes: usize) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{} MiB", bytes >> 20) } else { format!("{bytes} bytes") }
}

/// The text up to the first fault, and whether that is all of it.
fn utf8(bytes: &[u8]) -> (String, bool) {
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    (text.to_owned(), text.len() == bytes.len())
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let (pairs, rest) = bytes.as_chunks();
    let text: String = char::decode_utf16(pairs.iter().copied().map(unit)).map_while(Result::ok).collect();
    let complete = rest.is_empty() && text.encode_utf16().count() == pairs.len();
    (text, complete)
}

fn tidy(mut text: String) -> String {
    text.drain(..text.len() - text.trim_start_matches('\u{FEFF}').len());
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    // Files that were joined end to end each bring their own mark.
    if text.contains("\n\u{FEFF}") { text.replace("\n\u{FEFF}", "\n") } else { text }
}
