//! The types of flags' values, parsed as the components' Go libraries parse them.
//!
//! Where Go accepts rare spellings, these parsers accept more than Go does, so that no working value is refused.

use std::net::{IpAddr, Ipv4Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueType {
    Boolean,
    Integer {
        min: i128,
        max: i128,
    },
    Float,
    Duration,
    Address,
    Quantity,
    /// `key=value` items.
    Pairs,
    List,
    /// Anything that the tables know no rule for.
    Text,
}

impl ValueType {
    /// The type that the component's help calls by this name.
    pub fn named(name: &str) -> Self {
        let integer = |min: i128, max: i128| Self::Integer { min, max };
        match name {
            "bool" => Self::Boolean,
            "int" | "int64" => integer(i64::MIN.into(), i64::MAX.into()),
            "int32" => integer(i32::MIN.into(), i32::MAX.into()),
            "uint" | "uint64" => integer(0, u64::MAX.into()),
            "uint32" => integer(0, u32::MAX.into()),
            "float" | "float32" => Self::Float,
            "duration" => Self::Duration,
            "ip" => Self::Address,
            "quantity" => Self::Quantity,
            "stringToString" => Self::Pairs,
            "strings" => Self::List,
            _ => Self::Text,
        }
    }

    pub fn accepts(self, text: &str) -> bool {
        match self {
            Self::Boolean => boolean(text).is_some(),
            Self::Integer { min, max } => integer(text).is_some_and(|number| (min..=max).contains(&number)),
            Self::Float => is_float(text),
            Self::Duration => is_duration(text),
            Self::Address => text.trim().is_empty() || text.trim().parse::<IpAddr>().is_ok(),
            Self::Quantity => text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)),
            Self::Pairs => text.contains('='),
            Self::List | Self::Text => true,
        }
    }

    /// The type as it reads after "the flag takes".
    pub fn description(self) -> &'static str {
        match self {
            Self::Boolean => "`true` or `false`",
            Self::Integer { .. } => "a whole number",
            Self::Float => "a number",
            Self::Duration => "a duration",
            Self::Address => "an IP address",
            Self::Quantity => "a quantity",
            Self::Pairs => "`key=value` pairs",
            Self::List => "a list",
            Self::Text => "text",
        }
    }

    /// What to write in place of a value that was not accepted.
    pub fn fix(self, text: &str) -> String {
        match self {
            Self::Boolean => match text.to_ascii_lowercase().as_str() {
                "yes" | "y" | "on" | "true" => "write `true`; a flag's value is passed on as it is written".to_owned(),
                "no" | "n" | "off" | "false" => {
                    "write `false`; a flag's value is passed on as it is written".to_owned()
                }
                _ => "write `true` or `false`".to_owned(),
            },
            Self::Integer { min, max } if integer(text).is_some() => format!("write one from {min} to {max}"),
            Self::Integer { .. } => "write the number in full, with no unit or fraction".to_owned(),
            Self::Float => "write one such as `50` or `0.5`".to_owned(),
            Self::Duration => "write a number and a unit (ms, s, m or h), such as `90s` or `1h30m`".to_owned(),
            Self::Address => "write one address, with no port or prefix length".to_owned(),
            Self::Quantity => "write one such as `64Ki`".to_owned(),
            Self::Pairs | Self::List | Self::Text => "separate the items with commas".to_owned(),
        }
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Go accepts underscores and the prefixes `0x`, `0o` and `0b`, and reads a leading zero as octal.
pub(super) fn integer(text: &str) -> Option<i128> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text).replace('_', "").to_ascii_lowercase();
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0o", rest)) => (8, rest),
        Some(("0b", rest)) => (2, rest),
        _ if digits.starts_with('0') && !digits.contains(['8', '9']) => (8, digits.as_str()),
        _ => (10, digits.as_str()),
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn is_float(text: &str) -> bool {
    let is_hexadecimal = text.trim_start_matches(['+', '-']).to_ascii_lowercase().starts_with("0x");
    is_hexadecimal || text.replace('_', "").parse::<f64>().is_ok()
}

/// A Go duration is one or more numbers, each with a unit. Only `0` needs no unit.
fn is_duration(text: &str) -> bool {
    const UNITS: [&str; 8] = ["ns", "us", "µs", "μs", "ms", "s", "m", "h"];
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut numbers = text.split(|c| !is_numeric(c)).filter(|part| !part.is_empty());
    let mut units = text.split(is_numeric).filter(|part| !part.is_empty());
    let has_both_ends = text.starts_with(is_numeric) && !text.ends_with(is_numeric);
    let is_well_formed = numbers.all(|number| number.parse::<f64>().is_ok()) && units.all(|unit| UNITS.contains(&unit));
    text == "0" || (has_both_ends && is_well_formed)
}

/// Whether a server that binds this host listens on every address.
pub(super) fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_unspecified())
}

/// Whether a server that binds this host answers on 127.0.0.1.
pub(super) fn covers_loopback(host: &str) -> bool {
    is_wildcard(host) || host == "localhost" || host.parse() == Ok(Ipv4Addr::LOCALHOST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_go_reads_them() {
        let cases: [(&str, &[&str], &[&str]); 6] = [
            ("bool", &["true", "F", "0"], &["no", "on", "tRUE", ""]),
            ("int32", &["-5", "+5", "0x1F", "0644", "1_000", "0"], &["8G", "1.0", "2147483648", "", "1e3"]),
            ("uint", &["18446744073709551615"], &["-1", "18446744073709551616"]),
            ("float32", &["1", ".5", "1e3", "Inf"], &["1,5", "50%", ""]),
            ("duration", &["0", "-1.5h", "1h30m", "10µs", ".5s"], &["30", "1d", "1h30", "m", "1 s", "1.2.3s", ""]),
            ("ip", &["192.0.2.1", "::"], &["localhost", "192.0.2.1:80", "192.0.2.0/24"]),
        ];
        for (name, accepted, refused) in cases {
            let value_type = ValueType::named(name);
            for text in accepted {
                assert!(value_type.accepts(text), "{name} {text}");
            }
            for text in refused {
                assert!(!value_type.accepts(text), "{name} {text}");
            }
        }
    }
}
