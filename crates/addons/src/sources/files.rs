//! Manifest add-ons: one file, or a folder of them.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use keelyard_model::Object;
use keelyard_spec::yaml::Limits;

use super::Findings;

const FIX: &str = "name a YAML or JSON file, or a folder of them, relative to the spec's own folder";

pub(super) fn read(path: &Path, found: &mut Findings<'_>) -> Vec<Object> {
    if path.join("Chart.yaml").is_file() {
        found.error("manifest", format!("{} is a Helm chart", path.display())).fix("name it as `helm: {chart: …}`");
        return Vec::new();
    }
    let files = files(path).unwrap_or_else(|error| {
        found.error("manifest", error).fix(FIX);
        Vec::new()
    });
    let mut objects = Vec::new();
    for file in files {
        match contents(&file) {
            Ok(bytes) => objects.extend(found.parse(&file.display().to_string(), &bytes)),
            Err(error) => _ = found.error("manifest", error).fix(FIX),
        }
    }
    // More likely a download that failed than a wish to prune the whole add-on.
    if objects.is_empty() && !found.report.has_errors() {
        found
            .error("manifest", format!("{} holds no Kubernetes object", path.display()))
            .fix("to remove the add-on from the cluster, remove it from the spec");
    }
    objects
}

/// In order of name. As for `kubectl apply`, a folder's own folders are not read.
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
    fs_err::File::open(file)?.take(Limits::MANIFEST.bytes as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
