//! Kustomize add-ons. kustomize itself downloads nothing: a file that is named by URL is pinned, and put in its place.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use keelyard_model::{Object, manifest};
use keelyard_spec::yaml::{Node, YamlLimits};
use keelyard_spec::{InvalidValue, RemoteSource, SourceFile};
use serde_json::Value;

use super::files::{documents, keep_installable};
use super::findings::AddonFindings;
use super::inputs::{Downloads, Kustomize};
use super::staging::link_entries;

const FIELD: &str = "kustomize";
const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The fields in which kustomize takes a path or a URL. `*` stands for each item of a list.
const PATH_FIELDS: [&str; 17] = [
    "resources/*",
    "bases/*",
    "components/*",
    "generators/*",
    "transformers/*",
    "validators/*",
    "crds/*",
    "configurations/*",
    "patchesStrategicMerge/*",
    "patches/*/path",
    "patchesJson6902/*/path",
    "replacements/*/path",
    "openapi/path",
    "configMapGenerator/*/files/*",
    "configMapGenerator/*/envs/*",
    "secretGenerator/*/files/*",
    "secretGenerator/*/envs/*",
];

struct Kustomization {
    directory: PathBuf,
    file_name: &'static str,
    content: Value,
    /// What it names outside its own files, each with its JSON pointer in `content`.
    links: Vec<(String, Link)>,
}

enum Link {
    Download(RemoteSource),
    /// Another kustomization, by its position among all.
    Directory(usize),
}

pub(super) fn remotes(directory: &Path) -> BTreeSet<RemoteSource> {
    let links = read_all(directory).unwrap_or_default().into_iter().flat_map(|kustomization| kustomization.links);
    links.filter_map(|(_, link)| if let Link::Download(remote) = link { Some(remote) } else { None }).collect()
}

pub(super) fn build(
    directory: &Path,
    binary: &Kustomize,
    downloads: &Downloads,
    findings: &mut AddonFindings,
) -> Vec<Object> {
    let all = match read_all(directory) {
        Ok(all) => all,
        Err(InvalidValue { cause, fix }) => {
            findings.error(FIELD, cause).fix(fix);
            return Vec::new();
        }
    };
    let output = if downloads.is_empty() { run(binary, directory, &[]) } else { run_staged(binary, &all, downloads) };
    let objects = match output {
        Ok(output) => {
            let name = format!("kustomize build {}", directory.display());
            findings.value_or_report(manifest::parse(&name, &output))
        }
        Err(error) => {
            findings.error(FIELD, error).fix("correct the kustomization, or the files that it names");
            Vec::new()
        }
    };
    keep_installable(objects, FIELD, directory.display(), findings)
}

fn run(binary: &Kustomize, directory: &Path, flags: &[&str]) -> io::Result<Vec<u8>> {
    let (binary, subcommand) = match binary {
        Kustomize::Standalone(path) => (path, "build"),
        Kustomize::InKubectl(path) => (path, "kustomize"),
    };
    let output = Command::new(binary).arg(subcommand).args(flags).arg(directory).stdin(Stdio::null()).output();
    let output = output.map_err(|error| io::Error::other(format!("cannot run {}: {error}", binary.display())))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("kustomize failed ({}):\n{}", output.status, stderr.trim())))
}

/// Builds a copy of the kustomizations, in which each URL is replaced by its download.
fn run_staged(binary: &Kustomize, all: &[Kustomization], downloads: &Downloads) -> io::Result<Vec<u8>> {
    let stage = tempfile::tempdir()?;
    let staged = |position: usize| stage.path().join(format!("{position}-base"));
    for (position, kustomization) in all.iter().enumerate() {
        link_entries(&kustomization.directory, &staged(position), Some(kustomization.file_name))?;
        let mut content = kustomization.content.clone();
        for (pointer, link) in &kustomization.links {
            let path = match link {
                Link::Directory(other) => Some(format!("../{other}-base")),
                Link::Download(remote) => downloads.get(remote).map(|path| path.display().to_string()),
            };
            let (entry, path) = content.pointer_mut(pointer).zip(path).ok_or_else(|| {
                io::Error::other(format!("{} changed while it was read", kustomization.directory.display()))
            })?;
            *entry = path.into();
        }
        fs_err::write(staged(position).join(kustomization.file_name), content.to_string())?;
    }
    // The links lead out of their directories, which kustomize otherwise refuses.
    run(binary, &staged(0), &["--load-restrictor=LoadRestrictionsNone"]).map_err(|error| {
        let name_original = |message: String, (position, kustomization): (usize, &Kustomization)| {
            let original = kustomization.directory.to_string_lossy();
            let message = message.replace(&*staged(position).to_string_lossy(), &original);
            message.replace(&format!("../{position}-base"), &original)
        };
        io::Error::other(all.iter().enumerate().fold(error.to_string(), name_original))
    })
}

/// The kustomization in `root`, and then every one that it builds on.
fn read_all(root: &Path) -> Result<Vec<Kustomization>, InvalidValue> {
    let mut directories = vec![root.canonicalize().unwrap_or_else(|_| root.to_owned())];
    let mut all = Vec::new();
    while let Some(directory) = directories.get(all.len()).cloned() {
        let file_name =
            FILE_NAMES.into_iter().find(|name| directory.join(name).exists()).ok_or_else(|| InvalidValue {
                cause: format!("{} is not a directory with a kustomization.yaml", directory.display()),
                fix: "name the directory that holds one; plain files are named as `manifest`".to_owned(),
            })?;
        let (file, documents) = documents(&directory.join(file_name), &YamlLimits::SPEC)?;
        let mut links = Vec::new();
        if let Some(charts) = documents.first().and_then(|document| document.get("helmCharts")) {
            let fix = "make each chart an add-on of its own, with `helm`";
            return Err(invalid_at(&file, charts, "has `helmCharts`, which keelyard cannot pin", fix));
        }
        for (pointer, node) in documents.first().into_iter().flat_map(paths_in) {
            let text = node.as_str().unwrap_or_default();
            if let Some(other) = directory.join(text).canonicalize().ok().filter(|path| path.is_dir()) {
                let known = directories.iter().position(|known| *known == other);
                links.push((pointer, Link::Directory(known.unwrap_or(directories.len()))));
                if known.is_none() {
                    directories.push(other);
                }
            } else if pointer.starts_with("/resources/") && is_plain_download(text) {
                links.push((pointer, Link::Download(RemoteSource::File { url: text.to_owned() })));
            } else if is_remote(text) && !directory.join(text).exists() {
                let fix = "keep a copy beside it, as `kustomize localize` creates one; \
                           only the URL of a YAML or JSON file under `resources` is downloaded";
                return Err(invalid_at(&file, node, "names a remote source that keelyard cannot pin", fix));
            }
        }
        let content = documents.first().map(Node::to_json).unwrap_or_default();
        all.push(Kustomization { directory, file_name, content, links });
    }
    Ok(all)
}

/// The error names the line but does not quote it, since a URL may hold a token.
fn invalid_at(file: &SourceFile, node: &Node, cause: &str, fix: &str) -> InvalidValue {
    InvalidValue { cause: format!("{}:{} {cause}", file.name(), file.line(node.span)), fix: fix.to_owned() }
}

/// The values of [`PATH_FIELDS`], with their JSON pointers.
fn paths_in(kustomization: &Node) -> Vec<(String, &Node)> {
    let mut all = Vec::new();
    for field in PATH_FIELDS {
        let mut nodes = vec![(String::new(), kustomization)];
        for step in field.split('/') {
            let mut children = Vec::new();
            for (pointer, node) in nodes {
                if step == "*" {
                    let items = node.as_sequence().unwrap_or_default();
                    children.extend(items.iter().enumerate().map(|(index, item)| (format!("{pointer}/{index}"), item)));
                }
                children.extend(node.get(step).map(|child| (format!("{pointer}/{step}"), child)));
            }
            nodes = children;
        }
        all.extend(nodes);
    }
    // Some of these fields also take an object as text.
    all.retain(|(_, node)| node.as_str().is_some_and(|text| !text.is_empty() && !text.contains(char::is_whitespace)));
    all
}

fn is_plain_download(text: &str) -> bool {
    let Some(rest) = text.strip_prefix("https://").or(text.strip_prefix("http://")) else { return false };
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let path = path.split('?').next().unwrap_or_default();
    !host.contains('@') && [".yaml", ".yml", ".json"].iter().any(|end| path.ends_with(end))
}

/// A URL, or one of the short forms that kustomize takes for a Git repository.
fn is_remote(text: &str) -> bool {
    let is_scp_style = text.split_once(':').is_some_and(|(host, _)| host.contains('@'));
    let text = text.to_ascii_lowercase();
    text.contains("://")
        || is_scp_style
        || ["github.com/", "github.com:", "git::"].iter().any(|start| text.starts_with(start))
}
