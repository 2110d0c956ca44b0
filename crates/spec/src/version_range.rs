//! Charts' versions and ranges of them, in the syntax that Helm's `--version` takes.

use std::fmt;
use std::str::FromStr;

use semver::{BuildMetadata, Prerelease, Version};

use crate::syntax::InvalidValue;

/// Such as `1.2.0`, `1.2.x`, `^1.2`, `~1.2.3`, `>=1.2 <2` or `1.2 - 1.4 || 2.x`.
#[derive(Clone, Debug)]
pub struct VersionRange {
    text: String,
    /// A version must pass every comparison of at least one alternative.
    alternatives: Vec<Vec<Comparison>>,
}

#[derive(Clone, Debug)]
struct Comparison {
    operator: Operator,
    bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Equal,
    NotEqual,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    Tilde,
    Caret,
}

/// Longer spellings come before those that they start with.
const OPERATORS: [(&str, Operator); 11] = [
    ("!=", Operator::NotEqual),
    (">=", Operator::GreaterOrEqual),
    ("=>", Operator::GreaterOrEqual),
    ("<=", Operator::LessOrEqual),
    ("=<", Operator::LessOrEqual),
    ("~>", Operator::Tilde),
    ("=", Operator::Equal),
    (">", Operator::Greater),
    ("<", Operator::Less),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
];

/// A version whose last numbers may be left out or be wildcards.
#[derive(Clone, Debug)]
struct Bound {
    /// With zeros for the numbers that are not given.
    version: Version,
    numbers_given: usize,
}

impl VersionRange {
    /// Whether the range is one whole version with no operator, which can be asked for by name.
    pub fn is_exact(&self) -> bool {
        Bound::parse(&self.text).is_some_and(|bound| bound.numbers_given == 3)
    }

    /// The version that is spelt exactly as the range is, or else the newest in the range.
    pub fn choose<'a>(&self, versions: &[&'a str]) -> Option<&'a str> {
        let same = versions.iter().copied().find(|version| *version == self.text);
        same.or_else(|| newest_first(versions).into_iter().find(|version| self.contains(version)))
    }

    /// A pre-release is in the range only if the range itself names a pre-release, as `>=1.0.0-0` does.
    pub fn contains(&self, version: &str) -> bool {
        let Some(Bound { version, .. }) = Bound::parse(version) else { return false };
        self.alternatives.iter().any(|comparisons| {
            let takes_prereleases = comparisons.iter().any(|comparison| !comparison.bound.version.pre.is_empty());
            (version.pre.is_empty() || takes_prereleases)
                && comparisons.iter().all(|comparison| comparison.accepts(&version))
        })
    }
}

/// Sorts versions, and leaves out text that is not a version, such as the tag `latest`.
pub fn newest_first<'a>(versions: &[&'a str]) -> Vec<&'a str> {
    let parse = |text: &&'a str| Some((Bound::parse(text).filter(|bound| bound.numbers_given > 0)?.version, *text));
    let mut parsed: Vec<_> = versions.iter().filter_map(parse).collect();
    parsed.sort();
    parsed.into_iter().rev().map(|(_, text)| text).collect()
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for VersionRange {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let alternatives: Option<Vec<_>> = text.split("||").map(comparisons).collect();
        let fix = match text {
            "latest" => "leave `version` out for the newest release",
            _ => "write a version such as 1.2.0, or a range such as ^1.2 or \">=1.2 <2\"",
        };
        let alternatives =
            alternatives.ok_or_else(|| InvalidValue::new(text, "is not a chart's version or a range", fix))?;
        Ok(Self { text: text.to_owned(), alternatives })
    }
}

fn comparisons(text: &str) -> Option<Vec<Comparison>> {
    let mut tokens = text.split([' ', ',']).filter(|token| !token.is_empty());
    let mut found: Vec<Comparison> = Vec::new();
    while let Some(token) = tokens.next() {
        let (operator, rest) = if token == "-" {
            let lower = found.last_mut().filter(|lower| lower.operator == Operator::Equal)?;
            lower.operator = Operator::GreaterOrEqual;
            (Operator::LessOrEqual, "")
        } else {
            let split = |(sign, operator): &(&str, Operator)| Some((*operator, token.strip_prefix(*sign)?));
            OPERATORS.iter().find_map(split).unwrap_or((Operator::Equal, token))
        };
        let bound = Bound::parse(if rest.is_empty() { tokens.next()? } else { rest })?;
        found.push(Comparison { operator, bound });
    }
    (!found.is_empty()).then_some(found)
}

impl Bound {
    fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, build) = text.split_once('+').unwrap_or((text, ""));
        let (text, pre) = text.split_once('-').unwrap_or((text, ""));
        let mut numbers = [0; 3];
        let mut numbers_given = 0;
        for (position, part) in text.split('.').enumerate() {
            let number = numbers.get_mut(position)?;
            if !matches!(part, "x" | "X" | "*") {
                let parsed = part.parse().ok()?;
                // Every number after a wildcard counts as a wildcard too.
                if numbers_given == position {
                    *number = parsed;
                    numbers_given += 1;
                }
            }
        }
        let [major, minor, patch] = numbers;
        let pre = Prerelease::new(pre).ok()?;
        let build = BuildMetadata::new(build).ok()?;
        Some(Self { version: Version { major, minor, patch, pre, build }, numbers_given })
    }
}

impl Comparison {
    fn accepts(&self, version: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let bound = numbers(&self.bound.version);
        let given = self.bound.numbers_given;
        let shares = |count: usize| numbers(version)[..count.min(given)] == bound[..count.min(given)];
        let order = version.cmp_precedence(&self.bound.version);
        let is_equal = if given == 3 { order.is_eq() } else { shares(given) };
        match self.operator {
            Operator::Equal => is_equal,
            Operator::NotEqual => !is_equal,
            Operator::Greater => order.is_gt() && !is_equal,
            Operator::GreaterOrEqual => order.is_ge(),
            Operator::Less => order.is_lt(),
            Operator::LessOrEqual => order.is_lt() || is_equal,
            Operator::Tilde => order.is_ge() && shares(2),
            Operator::Caret => {
                let leading_zeros = bound.iter().take_while(|number| **number == 0).count();
                order.is_ge() && shares(leading_zeros + 1)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_version_in_a_range_is_chosen() {
        let versions =
            ["0.2.3", "0.2.9", "0.3.0", "1.2.0", "v1.2.7", "1.9.0", "1.10.0+b1", "2.0.0", "2.1.0-rc.1", "latest"];
        for (range, expected) in [
            ("*", Some("2.0.0")),
            ("1.2.0", Some("1.2.0")),
            ("1.2.7", Some("v1.2.7")),
            ("1.10.0", Some("1.10.0+b1")),
            ("1.2", Some("v1.2.7")),
            ("1.x", Some("1.10.0+b1")),
            ("~1.2.1", Some("v1.2.7")),
            ("^1.2", Some("1.10.0+b1")),
            ("^0.2.3", Some("0.2.9")),
            ("^0", Some("0.3.0")),
            (">= 1.2, < 1.10", Some("1.9.0")),
            ("<=1.2", Some("v1.2.7")),
            (">1 <2", None),
            ("^1 !=1.10.0", Some("1.9.0")),
            ("0.2 - 1.2", Some("v1.2.7")),
            ("3.x || 0.2.x", Some("0.2.9")),
            (">=1.0.0-0", Some("2.1.0-rc.1")),
            ("2.1.0", None),
        ] {
            assert_eq!(range.parse::<VersionRange>().unwrap().choose(&versions), expected, "{range}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "latest", ">=", "1.2.3.4", "1 -", "- 1", "1 ||", "1.2.3/../x", "1.0.0-a?b"] {
            assert!(text.parse::<VersionRange>().is_err(), "{text}");
        }
    }
}
