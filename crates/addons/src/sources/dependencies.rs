//! The dependencies that a chart's folder declares and does not hold, which `helm dependency build` would fetch.
//!
//! A packaged chart holds all of its own.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use keelyard_spec::yaml::{Limits, Node};
use keelyard_spec::{Remote, VersionRange};

use super::Downloads;
use super::files::documents;
use super::staging::link_entries;

const SUBCHARTS: &str = "charts";

/// A chart's folder, and what it lacks.
pub(super) struct Chart {
    folder: PathBuf,
    remotes: BTreeSet<Remote>,
    /// From `file://` repositories.
    neighbours: Vec<Chart>,
}

#[derive(Debug, PartialEq)]
struct Dependency {
    name: String,
    repository: String,
    version: Option<String>,
}

pub(super) fn remotes(folder: &Path) -> BTreeSet<Remote> {
    Chart::read(folder).all_remotes()
}

impl Chart {
    /// What cannot be read or fetched is passed over, and Helm then says what is wrong.
    pub fn read(folder: &Path) -> Self {
        Self::read_below(folder.canonicalize().unwrap_or_else(|_| folder.to_owned()), &[])
    }

    fn read_below(folder: PathBuf, parents: &[PathBuf]) -> Self {
        let lineage = [parents, std::slice::from_ref(&folder)].concat();
        let declared = listed(&folder, ["Chart.yaml", "requirements.yaml"]);
        let locked = listed(&folder, ["Chart.lock", "requirements.lock"]);
        let mut remotes = BTreeSet::new();
        let mut neighbours = BTreeSet::new();
        for dependency in missing(&declared, &subcharts(&folder)) {
            let Dependency { name, repository, .. } = dependency;
            match repository.split_once("://") {
                Some(("file", path)) => neighbours.extend(folder.join(path).canonicalize().ok()),
                // A login must not reach the lock file.
                Some(("https" | "http" | "oci", rest)) if !rest.contains('@') => {
                    remotes.insert(Remote::in_repository(repository, name, dependency.version_to_fetch(&locked)));
                }
                _ => {}
            }
        }
        let neighbours = neighbours.into_iter().filter(|path| path.is_dir() && !lineage.contains(path));
        Self { folder, remotes, neighbours: neighbours.map(|path| Self::read_below(path, &lineage)).collect() }
    }

    fn all_remotes(&self) -> BTreeSet<Remote> {
        self.neighbours.iter().flat_map(Self::all_remotes).chain(self.remotes.iter().cloned()).collect()
    }

    pub fn is_complete(&self) -> bool {
        self.remotes.is_empty() && self.neighbours.is_empty()
    }

    /// Makes the folder `to`, which reads as the chart with all its dependencies.
    pub fn stage(&self, to: &Path, downloads: &Downloads) -> io::Result<()> {
        link_entries(&self.folder, to, Some(SUBCHARTS))?;
        let (own_subcharts, subcharts) = (self.folder.join(SUBCHARTS), to.join(SUBCHARTS));
        fs_err::create_dir(&subcharts)?;
        if own_subcharts.is_dir() {
            link_entries(&own_subcharts, &subcharts, None)?;
        }
        // Helm knows a subchart by the name inside it, so the files need only differ.
        for (number, archive) in self.remotes.iter().filter_map(|remote| downloads.get(remote)).enumerate() {
            fs_err::os::unix::fs::symlink(archive, subcharts.join(format!("keelyard-{number}.tgz")))?;
        }
        for (number, neighbour) in self.neighbours.iter().enumerate() {
            neighbour.stage(&subcharts.join(format!("keelyard-{number}")), downloads)?;
        }
        Ok(())
    }
}

impl Dependency {
    /// The one in the chart's own lock file, unless that is out of date.
    fn version_to_fetch<'a>(&'a self, locked: &'a [Self]) -> Option<&'a str> {
        let range: Option<VersionRange> = self.version.as_deref().unwrap_or("*").parse().ok();
        let same = locked.iter().filter(|other| other.name == self.name && other.repository == self.repository);
        let mut versions = same.filter_map(|other| other.version.as_deref());
        let fitting = versions.find(|version| range.as_ref().is_some_and(|range| range.contains(version)));
        fitting.or(self.version.as_deref())
    }
}

fn first_document(file: &Path) -> Option<Node> {
    documents(file, &Limits::SPEC).ok()?.1.into_iter().next()
}

/// The `dependencies` of the first of these files that has any. The second is for charts of `apiVersion: v1`.
fn listed(folder: &Path, files: [&str; 2]) -> Vec<Dependency> {
    let list = files.iter().find_map(|name| first_document(&folder.join(name))?.get("dependencies").cloned());
    let read = |item: &Node| {
        let text = |key| item.get(key).and_then(Node::as_str).filter(|text| !text.is_empty()).map(str::to_owned);
        let repository = text("repository").unwrap_or_default();
        Some(Dependency { name: text("name")?, repository, version: text("version") })
    };
    list.iter().filter_map(Node::as_sequence).flatten().filter_map(read).collect()
}

enum Subchart {
    Folder { name: String },
    Archive { file_stem: String },
}

impl Subchart {
    fn is(&self, wanted: &str) -> bool {
        match self {
            Self::Folder { name } => name == wanted,
            Self::Archive { file_stem } => file_stem.strip_prefix(wanted).is_some_and(|rest| {
                let version = rest.strip_prefix("-v").or(rest.strip_prefix('-')).unwrap_or_default();
                version.starts_with(|c: char| c.is_ascii_digit())
            }),
        }
    }
}

fn subcharts(folder: &Path) -> Vec<Subchart> {
    let read = |path: PathBuf| match path.file_name()?.to_str()?.strip_suffix(".tgz") {
        Some(stem) => Some(Subchart::Archive { file_stem: stem.to_owned() }),
        None => {
            let chart = first_document(&path.join("Chart.yaml"))?;
            Some(Subchart::Folder { name: chart.get("name")?.as_str()?.to_owned() })
        }
    };
    let entries = std::fs::read_dir(folder.join(SUBCHARTS)).into_iter().flatten().flatten();
    entries.filter_map(|entry| read(entry.path())).collect()
}

fn missing<'a>(declared: &'a [Dependency], present: &[Subchart]) -> Vec<&'a Dependency> {
    // An archive that was renamed may be any of them, and a second copy must not take its place.
    let is_unknown_archive = |subchart: &Subchart| {
        matches!(subchart, Subchart::Archive { .. }) && !declared.iter().any(|wanted| subchart.is(&wanted.name))
    };
    if present.iter().any(is_unknown_archive) {
        return Vec::new();
    }
    declared.iter().filter(|wanted| !present.iter().any(|subchart| subchart.is(&wanted.name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dependency(name: &str, version: &str) -> Dependency {
        Dependency { name: name.into(), repository: "https://r.test".into(), version: Some(version.into()) }
    }

    #[test]
    fn only_what_the_folder_surely_lacks_is_fetched() {
        let declared = [dependency("redis", "1.x"), dependency("redis-ha", "1.x")];
        let archive = |stem: &str| [Subchart::Archive { file_stem: stem.into() }];
        assert_eq!(missing(&declared, &archive("redis-ha-1.0.0")), [&declared[0]]);
        assert_eq!(missing(&declared, &[Subchart::Folder { name: "redis".into() }]), [&declared[1]]);
        assert!(missing(&declared, &archive("vendored")).is_empty());
    }

    #[test]
    fn a_charts_own_lock_counts_while_it_fits() {
        let locked = [dependency("redis", "1.4.0")];
        assert_eq!(dependency("redis", "1.x").version_to_fetch(&locked), Some("1.4.0"));
        assert_eq!(dependency("redis", "2.x").version_to_fetch(&locked), Some("2.x"));
    }
}
