//! Manifest add-ons: one file, a directory of them, or a download. Also the reading of other sources' YAML files.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use keelyard_model::{Object, manifest};
use keelyard_spec::yaml::{self, DuplicateKeys, Node, YamlLimits};
use keelyard_spec::{InvalidValue, Report, SourceFile, without_query};
use serde_json::Value;

use super::findings::AddonFindings;

const FIX: &str = "name a YAML or JSON file, or a directory of them, relative to the file that names it";

pub(super) fn read(path: &Path, findings: &mut AddonFindings<'_>) -> Vec<Object> {
    if path.join("Chart.yaml").is_file() {
        findings.error("manifest", format!("{} is a Helm chart", path.display())).fix("name it as `helm: {chart: …}`");
        return Vec::new();
    }
    let files = files(path).unwrap_or_else(|error| {
        findings.error("manifest", error).fix(FIX);
        Vec::new()
    });
    if files.is_empty() && !findings.report.has_errors() {
        findings
            .error("manifest", format!("{} has no .yaml, .yml or .json file", path.display()))
            .fix("name the directory that holds the files themselves: its subdirectories are not read");
    }
    let mut objects = Vec::new();
    let mut size = 0;
    let mut values = 0;
    for file in &files {
        match contents(file) {
            Ok(bytes) => {
                let more = findings.value_or_report(manifest::parse(&file.display().to_string(), &bytes));
                size += bytes.len();
                values += more.iter().map(|object| keys_and_values(&object.value)).sum::<usize>();
                objects.extend(more);
            }
            Err(error) => {
                findings.error("manifest", error).fix(fix_for(file));
            }
        }
        let YamlLimits { bytes, nodes, .. } = YamlLimits::MANIFEST;
        if files.len() > 1 && (size > bytes || values > nodes) {
            let limit = if size > bytes { format!("{} MiB", bytes >> 20) } else { format!("{nodes} keys and values") };
            findings
                .error("manifest", format!("together, the files in {} are over the limit of {limit}", path.display()))
                .fix("check that this is the right directory, or split it into several add-ons");
            break;
        }
    }
    keep_installable(objects, "manifest", path.display(), findings)
}

/// `copy` holds what was downloaded from `url`.
pub(super) fn read_download(url: &str, copy: &Path, findings: &mut AddonFindings<'_>) -> Vec<Object> {
    let name = without_query(url);
    let objects = match contents(copy) {
        Ok(bytes) => findings.value_or_report(manifest::parse(name, &bytes)),
        Err(error) => {
            findings.error("manifest", error).fix("run the command again");
            Vec::new()
        }
    };
    keep_installable(objects, "manifest", name, findings)
}

/// Refuses a source that has no object at all.
pub(super) fn keep_installable(
    mut objects: Vec<Object>,
    field: &str,
    source: impl Display,
    findings: &mut AddonFindings<'_>,
) -> Vec<Object> {
    // An empty source is more likely a download that failed than a wish to prune the whole add-on.
    if objects.is_empty() && !findings.report.has_errors() {
        findings
            .error(field, format!("{source} holds no Kubernetes object"))
            .fix("to remove the add-on from the cluster, remove it from the spec");
    }
    // Saved output of `helm template` holds the chart's tests, too.
    objects.retain(|object| findings.is_installed(field, object));
    objects
}

fn fix_for(unread: &Path) -> &'static str {
    match unread.to_string_lossy() {
        path if path.contains('\\') => "write `/` between directories, not `\\`",
        path if path.contains('*') => "`*` is not expanded; name the directory, and its YAML and JSON files are read",
        _ => FIX,
    }
}

fn keys_and_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(keys_and_values).sum(),
        Value::Object(fields) => fields.values().map(|value| 1 + keys_and_values(value)).sum(),
        _ => 0,
    }
}

/// Lists the manifest files, sorted by name. As with `kubectl apply`, subdirectories are not read.
fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs_err::read_dir(path)? {
        let file = entry?.path();
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end)) && !file.is_dir()
        {
            files.push(file);
        }
    }
    files.sort();
    Ok(files)
}

fn contents(file: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would hang, and it could not be read a second time.
    if !fs_err::metadata(file)?.is_file() {
        return Err(io::Error::other(format!("{} is not a regular file", file.display())));
    }
    let mut bytes = Vec::new();
    fs_err::File::open(file)?.take(YamlLimits::MANIFEST.bytes as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The documents of a YAML file that a program would read, in which a later key overrides an earlier one.
///
/// The error has a line's number and not its text, since values and kustomizations may hold passwords.
pub(super) fn documents(path: &Path, limits: &YamlLimits) -> Result<(SourceFile, Vec<Node>), InvalidValue> {
    let first_error = |report: &Report| {
        let error = report.errors().next();
        let line =
            error.and_then(|error| error.labels.first()).map(|label| format!(":{}", label.file.line(label.span)));
        let message = error.map_or("it cannot be read", |error| &error.message);
        let fix = error.and_then(|error| error.fix.clone()).unwrap_or_else(|| "correct the file".to_owned());
        InvalidValue { cause: format!("{}{}: {message}", path.display(), line.unwrap_or_default()), fix }
    };
    let bytes = contents(path).map_err(|error| InvalidValue {
        cause: error.to_string(),
        fix: "name a YAML file, relative to the file that names it".to_owned(),
    })?;
    let file = yaml::decode(&path.display().to_string(), &bytes, limits).map_err(|report| first_error(&report))?;
    let mut report = Report::new();
    match yaml::parse_into(&file, limits, DuplicateKeys::LastWins, &mut report) {
        Some(documents) if !report.has_errors() => Ok((file, documents)),
        _ => Err(first_error(&report)),
    }
}
