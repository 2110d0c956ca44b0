//! Strings that the API server parses while it decodes an object.

const QUANTITY_SUFFIXES: &[&str] =
    &["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// Whether the text is a Kubernetes quantity, such as `500m`, `1.5Gi` or `1e3`.
pub(super) fn is_quantity(text: &str) -> bool {
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_exponent = suffix.strip_prefix(['e', 'E']).is_some_and(|power| power.parse::<i64>().is_ok());
    !text.is_empty() && unsigned.matches('.').count() <= 1 && (QUANTITY_SUFFIXES.contains(&suffix) || is_exponent)
}

/// Go's decoder wants the padding, and skips line breaks.
pub(super) fn is_base64(text: &str) -> bool {
    let is_line_break = |c: char| c == '\r' || c == '\n';
    let unpadded = text.trim_end_matches(|c: char| c == '=' || is_line_break(c));
    let padding = text[unpadded.len()..].matches('=').count();
    let mut length = padding;
    for character in unpadded.chars().filter(|c| !is_line_break(*c)) {
        if !character.is_ascii_alphanumeric() && character != '+' && character != '/' {
            return false;
        }
        length += 1;
    }
    padding <= 2 && length.is_multiple_of(4)
}
