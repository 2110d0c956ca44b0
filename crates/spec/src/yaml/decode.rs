//! Decodes a file's bytes into text.

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::limits::{YamlLimits, format_size};
use crate::{Report, SourceFile, Span};

const BYTE_ORDER_MARK: char = '\u{FEFF}';

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark, and turns every line ending into `\n`.
///
/// A caller need read no more than `limits.bytes + 1` bytes to have an oversized file refused.
pub fn decode(name: &str, bytes: &[u8], limits: &YamlLimits) -> Result<SourceFile, Report> {
    let mut decoder = encoding_without_byte_order_mark(bytes).new_decoder();
    let capacity = match decoder.max_utf8_buffer_length_without_replacement(bytes.len()) {
        Some(capacity) if bytes.len() <= limits.bytes => capacity,
        _ => return Err(too_large(name, limits)),
    };
    // The decoder follows a byte-order mark if there is one, and stops at the first malformed byte.
    let mut text = String::with_capacity(capacity);
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    let mut text = normalize_lines(text);

    let control = text.char_indices().find(|(_, c)| c.is_ascii_control() && !matches!(c, '\n' | '\t'));
    if let Some((offset, character)) = control {
        let code = u32::from(character);
        let message = format!("{name} holds the control character U+{code:04X}, which YAML does not allow");
        let fix = "remove it, or check that this is a text file saved as UTF-8, and not an archive";
        text.truncate(offset);
        return Err(error_after(name, text, message, fix));
    }
    if result != DecoderResult::InputEmpty {
        let message = format!("{name} is not valid {} text", decoder.encoding().name());
        return Err(error_after(name, text, message, "save the file as UTF-8"));
    }
    Ok(SourceFile::new(name, text))
}

/// YAML's own rule (YAML 1.2, section 5.2): a file without a byte-order mark starts with an ASCII character, so a zero
/// byte beside that character means UTF-16.
fn encoding_without_byte_order_mark(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [1..=0x7F, 0, ..] => UTF_16LE,
        [0, 1..=0x7F, ..] => UTF_16BE,
        _ => UTF_8,
    }
}

/// Turns every line ending into `\n`, and removes the byte-order marks that concatenated files have at a line's start.
fn normalize_lines(mut text: String) -> String {
    let leading_marks = text.len() - text.trim_start_matches(BYTE_ORDER_MARK).len();
    text.drain(..leading_marks);
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    if text.contains(BYTE_ORDER_MARK) {
        text = text.replace(&format!("\n{BYTE_ORDER_MARK}"), "\n");
    }
    text
}

fn too_large(name: &str, limits: &YamlLimits) -> Report {
    let mut report = Report::new();
    report
        .error(format!("{name} is larger than the limit of {}", format_size(limits.bytes)))
        .fix("check that this is the right file, or move parts of it to other files");
    report
}

/// An error that points at the end of the valid text, where a replacement character is shown.
fn error_after(name: &str, mut valid_text: String, message: String, fix: &str) -> Report {
    let start = valid_text.len();
    valid_text.push(char::REPLACEMENT_CHARACTER);
    let span = Span { start, end: valid_text.len() };
    let mut report = Report::new();
    report.error(message).label(&SourceFile::new(name, valid_text), span, "").fix(fix);
    report
}
