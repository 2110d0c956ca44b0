//! The grammar of single values: names, addresses, labels, durations.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::Ipv4Net;

/// Why a value was refused, and what to write instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidValue {
    pub cause: String,
    pub fix: String,
}

impl InvalidValue {
    pub(crate) fn new(text: &str, cause: impl fmt::Display, fix: impl Into<String>) -> Self {
        Self { cause: format!("{} {cause}", quoted(text)), fix: fix.into() }
    }

    pub(crate) fn not_one_of(text: &str, choices: &[&str]) -> Self {
        Self::new(text, "is not a known value", choose(text, choices))
    }
}

impl fmt::Display for InvalidValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cause, self.fix)
    }
}

impl std::error::Error for InvalidValue {}

/// Shows a user's text in a message: short, and with invisible characters spelt out.
pub fn quoted(text: &str) -> String {
    const MAX_LENGTH: usize = 80;
    let visible = |c: char| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().to_string() };
    let shown: String = crate::mask_passwords(text).chars().take(MAX_LENGTH).map(visible).collect();
    match text.chars().nth(MAX_LENGTH) {
        _ if text.is_empty() => "an empty value".to_owned(),
        Some(_) => format!("`{shown}...`"),
        None => format!("`{shown}`"),
    }
}

/// Soft hyphens, zero-width spaces and direction marks, which often come with copied text.
pub(crate) fn is_invisible(c: char) -> bool {
    matches!(c, '\u{AD}' | '\u{200B}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2060}' | '\u{FEFF}')
}

/// The choice that `text` is most likely a misspelling of.
pub fn suggest<'a>(text: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let text = normalize(text);
    choices
        .into_iter()
        .map(|choice| (strsim::jaro_winkler(&text, &normalize(choice)), choice))
        .filter(|(similarity, _)| *similarity > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, choice)| choice)
}

/// The choice that differs from `text` only in case, punctuation or a typo.
///
/// This is stricter than [`suggest`], which also matches `rollout` with `role`, and `destroy` with `restore`.
pub fn misspelling_of<'a>(text: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let text = normalize(text);
    let max_edits = match text.len() {
        0..=2 => 0,
        3..=7 => 1,
        _ => 2,
    };
    let edits = choices.into_iter().map(|choice| (strsim::osa_distance(&text, &normalize(choice)), choice));
    edits.filter(|(edits, _)| *edits <= max_edits).min_by_key(|(edits, _)| *edits).map(|(_, choice)| choice)
}

fn normalize(word: &str) -> String {
    word.chars().take(80).filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase()
}

/// The fix for a word that is none of `choices`.
pub(crate) fn choose(text: &str, choices: &[&str]) -> String {
    match suggest(text, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None if choices.len() > 20 => format!("use one of: {}, ...", choices[..20].join(", ")),
        None => format!("use one of: {}", choices.join(", ")),
    }
}

/// Whether `text` is ASCII letters and digits, with any of `inner` between them.
pub(crate) fn is_alphanumeric_with(text: &str, inner: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || inner.contains(c))
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_alphanumeric_with(text, "-") && !text.contains(char::is_uppercase)
}

pub(crate) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// Returns `text` if it is `valid`, and otherwise an error that says that it is not `what`.
pub(crate) fn require(valid: bool, text: &str, what: &str, fix: &str) -> Result<String, InvalidValue> {
    if valid { Ok(text.to_owned()) } else { Err(InvalidValue::new(text, format_args!("is not {what}"), fix)) }
}

/// Checks a cluster's name, such as one given on the command line.
pub fn cluster_name(text: &str) -> Result<String, InvalidValue> {
    let fix = "use lower-case letters, digits, `-` and `.`, with a letter or digit at each end of each part; \
               at most 63 characters per part and 253 in all";
    require(is_dns_name(text), text, "a valid DNS name", fix)
}

pub(crate) fn short_name(text: &str) -> Result<String, InvalidValue> {
    let fix = "use up to 63 lower-case letters, digits and `-`, with a letter or digit at each end";
    require(is_dns_label(text), text, "a valid name", fix)
}

/// Refuses unquoted text that a word processor or a web page has changed.
pub(crate) fn reject_pasted_characters(text: &str) -> Result<(), InvalidValue> {
    if text.starts_with(['“', '”', '„', '‘', '’']) {
        return Err(InvalidValue::new(
            text,
            "is in curly quotes, which YAML takes for part of it",
            "use straight quotes",
        ));
    }
    if text.contains(is_invisible) {
        return Err(InvalidValue::new(text, "holds an invisible character", "type the value again"));
    }
    Ok(())
}

/// Any text on one line.
pub(crate) fn line(text: &str) -> Result<String, InvalidValue> {
    if text.is_empty() {
        return Err(InvalidValue::new(text, "is not allowed here", "give a value, or leave the field out"));
    }
    require(!text.contains(char::is_control), text, "one line of text", "remove line breaks and control characters")
}

pub(crate) fn label_key(text: &str) -> Result<String, InvalidValue> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    let valid = prefix.is_none_or(is_dns_name) && name.len() <= 63 && is_alphanumeric_with(name, "-_.");
    let fix = "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end; \
               a prefix such as `example.com/` may come first";
    require(valid, text, "a valid label or taint key", fix)
}

pub(crate) fn label_value(text: &str) -> Result<String, InvalidValue> {
    let fix = "use up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
    require(
        text.is_empty() || (text.len() <= 63 && is_alphanumeric_with(text, "-_.")),
        text,
        "a valid label or taint value",
        fix,
    )
}

pub(crate) fn port(text: &str) -> Result<u16, InvalidValue> {
    match text.parse() {
        Ok(port) if !text.starts_with(['0', '+']) => Ok(port),
        _ => Err(InvalidValue::new(text, "is not a port", "write a number from 1 to 65535")),
    }
}

pub(crate) fn version_numbers(text: &str) -> Option<Vec<u32>> {
    let number = |part: &str| if part.starts_with('+') { None } else { part.parse().ok() };
    text.strip_prefix(['v', 'V']).unwrap_or(text).split('.').map(number).collect()
}

pub(crate) fn ipv4(text: &str) -> Result<Ipv4Addr, InvalidValue> {
    text.parse().map_err(|_| InvalidValue::new(text, "is not an IPv4 address", "write one such as 192.0.2.11"))
}

pub(crate) fn range(text: &str) -> Result<Ipv4Net, InvalidValue> {
    let fix = "write an IPv4 address and a prefix length, such as 10.244.0.0/16";
    let (address, length) = text.split_once('/').unwrap_or((text, ""));
    let parsed = match address.parse() {
        Ok(IpAddr::V6(_)) => {
            return Err(InvalidValue::new(text, "is IPv6, and keelyard's networks are IPv4 only", fix));
        }
        Ok(IpAddr::V4(address)) => length.parse().ok().and_then(|length| Ipv4Net::new(address, length).ok()),
        Err(_) => None,
    };
    match parsed {
        None => Err(InvalidValue::new(text, "is not an address range", fix)),
        Some(range) if range == range.trunc() => Ok(range),
        Some(range) => Err(InvalidValue::new(
            text,
            "has bits set after its prefix",
            format!("write {} for the range, or {}/32 for the one address", range.trunc(), range.addr()),
        )),
    }
}

/// A range, where a lone address stands for its /32.
pub(crate) fn address_or_range(text: &str) -> Result<Ipv4Net, InvalidValue> {
    text.parse::<Ipv4Addr>().map(Ipv4Net::from).or_else(|_| range(text))
}

const UNITS: [(char, u64); 4] = [('d', 86_400), ('h', 3_600), ('m', 60), ('s', 1)];

/// Parses a positive duration, such as `90s`, `15m`, `1h30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidValue> {
    let seconds = text.split_inclusive(char::is_alphabetic).try_fold(0u64, |sum, part| {
        let (number, unit) = UNITS.iter().find_map(|(name, unit)| Some((part.strip_suffix(*name)?, unit)))?;
        sum.checked_add(u64::from(number.trim().parse::<u32>().ok()?) * unit)
    });
    let fix = "write a whole number above zero and a unit (s, m, h, d), such as 15m or 1h30m";
    let seconds = seconds.filter(|seconds| (1..=u64::from(u32::MAX)).contains(seconds));
    seconds.map(Duration::from_secs).ok_or_else(|| InvalidValue::new(text, "is not a duration", fix))
}

/// Writes whole seconds as [`parse_duration`] reads them.
pub fn format_duration(duration: Duration) -> String {
    let mut left = duration.as_secs();
    let mut text = String::new();
    for (name, unit) in UNITS {
        if left >= unit || (unit == 1 && text.is_empty()) {
            text += &format!("{}{name}", left / unit);
            left %= unit;
        }
    }
    text
}
