//! Reads a cluster's YAML files into a [`Spec`]: its types, defaults, validation and JSON Schema. Nothing here reads a
//! file, the clock or the environment.
//!
//! Start reading at [`parse_allowing_errors`]. `yaml` turns text into a tree with source positions, `read` turns that
//! tree into the types in `types`, and `check` applies the rules that span several fields.
//!
//! ```
//! use keelyard_spec::{SpecContext, parse, yaml};
//!
//! let file = yaml::decode("cluster.yaml", b"name: demo", &yaml::YamlLimits::SPEC)?;
//! let context = SpecContext::new("/srv/demo", "/home/ada");
//! let spec = parse(&file, &context, None)?.spec;
//! assert_eq!(spec.nodes()[0].name, "control-1");
//! # Ok::<(), keelyard_spec::Report>(())
//! ```

mod check;
mod context;
pub mod gce_disks;
pub mod helm_values;
pub mod kubelet;
mod passwords;
mod read;
pub mod release;
mod report;
mod schema;
mod source_file;
mod spans;
mod syntax;
mod template;
mod types;
mod version_range;
pub mod yaml;

pub use context::{Overlay, SpecContext};
pub use ipnet::Ipv4Net;
pub use passwords::mask_passwords;
pub use report::{Finding, Label, Report, Severity};
pub use schema::{FieldInfo, fields, json_schema};
pub use source_file::{SourceFile, Span};
pub use spans::Spans;
pub use syntax::{InvalidValue, cluster_name, format_duration, misspelling_of, parse_duration, quoted, suggest};
pub use template::template;
pub use types::*;
pub use version_range::{VersionRange, newest_first};

/// A spec, with the source position of each field.
#[derive(Clone, Debug)]
pub struct Parsed {
    pub spec: Spec,
    pub spans: Spans,
    /// The warnings, and from [`parse_allowing_errors`] also the errors.
    pub report: Report,
}

/// Reads and checks a spec, and fills in its defaults. The error holds everything that is wrong with it.
///
/// The context's overlays are merged into `file` first. `previous` is the spec that was last applied. Defaults that a
/// later keelyard might change are taken from it, and changes to its immutable fields are refused.
pub fn parse(file: &SourceFile, context: &SpecContext, previous: Option<&Spec>) -> Result<Parsed, Report> {
    let parsed = parse_allowing_errors(file, context, previous)?;
    if parsed.report.has_errors() { Err(parsed.report) } else { Ok(parsed) }
}

/// Like [`parse`], but fails only if the file cannot be read as a spec at all, so that the caller can add errors of its
/// own to the report. If the report has errors, the spec holds placeholders and must not be acted on.
pub fn parse_allowing_errors(
    file: &SourceFile,
    context: &SpecContext,
    previous: Option<&Spec>,
) -> Result<Parsed, Report> {
    let mut report = Report::new();
    let spans = Spans::new(file, context);
    let Some(document) = read::merged_document(&spans, &mut report) else { return Err(report) };
    let reader = read::Reader::new(spans, context, report);
    let spec = read::spec(&reader.root(&document), previous);
    let mut read_state = reader.finish();
    check::all(&spec, previous, context, &mut read_state);
    Ok(Parsed { spec, spans: read_state.spans, report: read_state.report })
}

/// The fields that locate a cluster's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpecIdentity {
    pub name: String,
    pub state: Location,
}

/// Reads only `name` and `state`, to find the previous spec for [`parse`]. Errors in other fields do not matter, but if
/// these two cannot be read, the error holds everything that is wrong with the file.
pub fn identify(file: &SourceFile, context: &SpecContext) -> Result<SpecIdentity, Report> {
    let spans = Spans::new(file, context);
    let identity = read::merged_document(&spans, &mut Report::new()).and_then(|document| {
        let reader = read::Reader::new(spans, context, Report::new());
        let (name, state) = reader.root(&document).object(read::name_and_state);
        Some(SpecIdentity { name: name?, state: state? })
    });
    match identity {
        Some(identity) => Ok(identity),
        None => {
            parse(file, context, None).map(|Parsed { spec, .. }| SpecIdentity { name: spec.name, state: spec.state })
        }
    }
}
