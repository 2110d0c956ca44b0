//! The cluster spec: types, defaults, validation and JSON Schema.

pub mod release;
mod report;
mod syntax;
mod types;
pub mod yaml;

pub use ipnet::Ipv4Net;
pub use report::{Finding, Label, Report, Severity, SourceFile, Span, Spans};
pub use syntax::{Invalid, cluster_name, format_duration, parse_duration, suggest};
pub use types::*;
