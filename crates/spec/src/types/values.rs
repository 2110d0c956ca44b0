//! Small typed values, each written as one scalar.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use ipnet::Ipv4Net;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{AddressRange, CountOrPercent, FileMode, Lifetime, Role, TaintEffect};
use crate::syntax::{self, InvalidValue};

/// Makes serde and the schema go through `Display` and `FromStr`.
macro_rules! written_as_text {
    ($($name:ident),+) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                String::json_schema(generator)
            }
        }
    )+};
}

written_as_text!(
    Version,
    Taint,
    PortRange,
    FirewallPeer,
    Location,
    Schedule,
    AddressRange,
    FileMode,
    Lifetime,
    CountOrPercent
);

/// A Kubernetes version. It is displayed without a `v`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl FromStr for Version {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match syntax::version_numbers(text).as_deref() {
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            _ => Err(InvalidValue::new(text, "is not a version", "write three numbers, such as 1.34.3")),
        }
    }
}

/// A node taint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Taint {
    pub key: String,
    /// Empty when the taint has no value.
    pub value: String,
    pub effect: TaintEffect,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

impl FromStr for Taint {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let fix = "write key=value:NoSchedule; the other effects are PreferNoSchedule and NoExecute";
        let (pair, effect) = text.rsplit_once(':').ok_or_else(|| InvalidValue::new(text, "names no effect", fix))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Self { key: syntax::label_key(key)?, value: syntax::label_value(value)?, effect: effect.parse()? })
    }
}

/// Ports from `start` to `end`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortRange {
    pub start: u16,
    pub end: u16,
}

impl PortRange {
    pub const fn new(start: u16, end: u16) -> Self {
        Self { start, end }
    }

    pub const fn single(port: u16) -> Self {
        Self::new(port, port)
    }

    pub fn contains(self, port: u16) -> bool {
        (self.start..=self.end).contains(&port)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.start == self.end { write!(f, "{}", self.start) } else { write!(f, "{}-{}", self.start, self.end) }
    }
}

impl FromStr for PortRange {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let (start, end) = text.split_once('-').unwrap_or((text, text));
        match (syntax::port(start.trim()), syntax::port(end.trim())) {
            (Ok(start), Ok(end)) if start <= end => Ok(Self { start, end }),
            (Ok(start), Ok(end)) => Err(InvalidValue::new(text, "runs backwards", format!("write {end}-{start}"))),
            _ => Err(InvalidValue::new(
                text,
                "is not a port or a range of ports",
                "write a number from 1 to 65535, or a range such as 8000-8010",
            )),
        }
    }
}

/// One end of a firewall rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FirewallPeer {
    Pool(String),
    Role(Role),
    /// An address range, which is allowed only in a rule's `from`.
    Cidr(Ipv4Net),
}

impl fmt::Display for FirewallPeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(name) => name.fmt(f),
            Self::Role(role) => role.fmt(f),
            Self::Cidr(range) => range.fmt(f),
        }
    }
}

impl FromStr for FirewallPeer {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text.contains(['.', '/', ':']) {
            return syntax::address_or_range(text).map(Self::Cidr);
        }
        Ok(text.parse().map_or_else(|_| Self::Pool(text.to_owned()), Self::Role))
    }
}

/// Where state or backups are stored. A prefix has no `/` at either end, and may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Directory(PathBuf),
    S3 { bucket: String, prefix: String },
    Gs { bucket: String, prefix: String },
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, bucket, prefix) = match self {
            Self::Directory(path) => return path.display().fmt(f),
            Self::S3 { bucket, prefix } => ("s3", bucket, prefix),
            Self::Gs { bucket, prefix } => ("gs", bucket, prefix),
        };
        write!(f, "{scheme}://{bucket}{}{prefix}", if prefix.is_empty() { "" } else { "/" })
    }
}

impl FromStr for Location {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let refuse =
            |cause| InvalidValue::new(text, cause, "write a directory, s3://bucket/prefix or gs://bucket/prefix");
        let Some((scheme, rest)) = text.split_once("://") else {
            return syntax::line(text).map(|path| Self::Directory(path.into()));
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let bucket = bucket.to_owned();
        let prefix = prefix.trim_matches('/').to_owned();
        let is_bucket = (3..=222).contains(&bucket.len()) && syntax::is_alphanumeric_with(&bucket, "-._");
        match scheme.to_ascii_lowercase().as_str() {
            "s3" | "gs" if !is_bucket || rest.contains(char::is_control) => Err(refuse("names no valid bucket")),
            "s3" => Ok(Self::S3 { bucket, prefix }),
            "gs" => Ok(Self::Gs { bucket, prefix }),
            _ => Err(refuse("is not a kind of store that keelyard knows")),
        }
    }
}

/// How often something is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    Never,
    Every(Duration),
}

impl Schedule {
    /// The time between two runs; `None` for `never`.
    pub fn interval(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::Every(interval) => Some(interval),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.interval().map_or_else(|| "never".to_owned(), syntax::format_duration))
    }
}

impl FromStr for Schedule {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text.eq_ignore_ascii_case("never") {
            return Ok(Self::Never);
        }
        let with_never =
            |invalid: InvalidValue| InvalidValue { fix: format!("{}, or `never`", invalid.fix), ..invalid };
        syntax::parse_duration(text).map(Self::Every).map_err(with_never)
    }
}

/// Whether the API server keeps an audit log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "AuditField", into = "AuditField")]
pub enum Audit {
    Off,
    /// With keelyard's policy.
    On,
    /// With the policy in this file.
    Policy(PathBuf),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum AuditField {
    Enabled(bool),
    Policy(PathBuf),
}

impl From<AuditField> for Audit {
    fn from(text: AuditField) -> Self {
        match text {
            AuditField::Enabled(false) => Self::Off,
            AuditField::Enabled(true) => Self::On,
            AuditField::Policy(path) => Self::Policy(path),
        }
    }
}

impl From<Audit> for AuditField {
    fn from(audit: Audit) -> Self {
        match audit {
            Audit::Policy(path) => Self::Policy(path),
            Audit::On => Self::Enabled(true),
            Audit::Off => Self::Enabled(false),
        }
    }
}

/// A component's extra flags: each name, without dashes, and its values. Several values repeat the flag.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Flags(pub BTreeMap<String, Vec<String>>);

impl Flags {
    /// Each flag as `--name=value`.
    pub fn to_args(&self) -> Vec<String> {
        self.0.iter().flat_map(|(name, values)| values.iter().map(move |value| format!("--{name}={value}"))).collect()
    }
}

impl std::ops::Deref for Flags {
    type Target = BTreeMap<String, Vec<String>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
