//! The dependencies that a chart's directory declares and does not hold, which `helm dependency build` would fetch.
//!
//! A packaged chart holds all of its own.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use keelyard_spec::yaml::{Node, YamlLimits};
use keelyard_spec::{RemoteSource, VersionRange};

use super::files::documents;
use super::inputs::Downloads;
use super::staging::link_entries;

const SUBCHARTS: &str = "charts";

/// A chart's directory, and what it lacks.
pub(super) struct ChartDirectory {
    directory: PathBuf,
    remotes: BTreeSet<RemoteSource>,
    /// The dependencies from `file://` repositories.
    local_dependencies: Vec<ChartDirectory>,
}

#[derive(Debug, PartialEq)]
struct Dependency {
    name: String,
    repository: String,
    version: Option<String>,
}

pub(super) fn remotes(directory: &Path) -> BTreeSet<RemoteSource> {
    ChartDirectory::read(directory).all_remotes()
}

impl ChartDirectory {
    /// What cannot be read or fetched is skipped, and Helm then says what is wrong.
    pub fn read(directory: &Path) -> Self {
        Self::read_below(directory.canonicalize().unwrap_or_else(|_| directory.to_owned()), &[])
    }

    fn read_below(directory: PathBuf, parents: &[PathBuf]) -> Self {
        let ancestors = [parents, std::slice::from_ref(&directory)].concat();
        let declared = listed(&directory, ["Chart.yaml", "requirements.yaml"]);
        let locked = listed(&directory, ["Chart.lock", "requirements.lock"]);
        let mut remotes = BTreeSet::new();
        let mut local_dependencies = BTreeSet::new();
        for dependency in missing(&declared, &subcharts(&directory)) {
            let Dependency { name, repository, .. } = dependency;
            match repository.split_once("://") {
                Some(("file", path)) => local_dependencies.extend(directory.join(path).canonicalize().ok()),
                // A login must not reach the lock file.
                Some(("https" | "http" | "oci", rest)) if !rest.contains('@') => {
                    remotes.insert(RemoteSource::in_repository(repository, name, dependency.version_to_fetch(&locked)));
                }
                _ => {}
            }
        }
        let local_dependencies =
            local_dependencies.into_iter().filter(|path| path.is_dir() && !ancestors.contains(path));
        Self {
            directory,
            remotes,
            local_dependencies: local_dependencies.map(|path| Self::read_below(path, &ancestors)).collect(),
        }
    }

    fn all_remotes(&self) -> BTreeSet<RemoteSource> {
        self.local_dependencies.iter().flat_map(Self::all_remotes).chain(self.remotes.iter().cloned()).collect()
    }

    pub fn is_complete(&self) -> bool {
        self.remotes.is_empty() && self.local_dependencies.is_empty()
    }

    /// Creates the directory `to`, which reads as the chart with all its dependencies.
    pub fn stage(&self, to: &Path, downloads: &Downloads) -> io::Result<()> {
        link_entries(&self.directory, to, Some(SUBCHARTS))?;
        let own_subcharts = self.directory.join(SUBCHARTS);
        let subcharts = to.join(SUBCHARTS);
        fs_err::create_dir(&subcharts)?;
        if own_subcharts.is_dir() {
            link_entries(&own_subcharts, &subcharts, None)?;
        }
        // Helm knows a subchart by the name inside it, so the files need only differ.
        for (number, archive) in self.remotes.iter().filter_map(|remote| downloads.get(remote)).enumerate() {
            fs_err::os::unix::fs::symlink(archive, subcharts.join(format!("keelyard-{number}.tgz")))?;
        }
        for (number, local) in self.local_dependencies.iter().enumerate() {
            local.stage(&subcharts.join(format!("keelyard-{number}")), downloads)?;
        }
        Ok(())
    }
}

impl Dependency {
    /// The version in the chart's own lock file, unless that is out of date.
    fn version_to_fetch<'a>(&'a self, locked: &'a [Self]) -> Option<&'a str> {
        let range: Option<VersionRange> = self.version.as_deref().unwrap_or("*").parse().ok();
        let same = locked.iter().filter(|other| other.name == self.name && other.repository == self.repository);
        let mut versions = same.filter_map(|other| other.version.as_deref());
        let fitting = versions.find(|version| range.as_ref().is_some_and(|range| range.contains(version)));
        fitting.or(self.version.as_deref())
    }
}

fn first_document(file: &Path) -> Option<Node> {
    documents(file, &YamlLimits::SPEC).ok()?.1.into_iter().next()
}

/// The `dependencies` of the first of these files that has any. The second is for charts of `apiVersion: v1`.
fn listed(directory: &Path, files: [&str; 2]) -> Vec<Dependency> {
    let list = files.iter().find_map(|name| first_document(&directory.join(name))?.get("dependencies").cloned());
    let read = |item: &Node| {
        let text = |key| item.get(key).and_then(Node::as_str).filter(|text| !text.is_empty()).map(str::to_owned);
        let repository = text("repository").unwrap_or_default();
        Some(Dependency { name: text("name")?, repository, version: text("version") })
    };
    list.iter().filter_map(Node::as_sequence).flatten().filter_map(read).collect()
}

enum Subchart {
    Directory { name: String },
    Archive { file_stem: String },
}

impl Subchart {
    fn is(&self, desired: &str) -> bool {
        match self {
            Self::Directory { name } => name == desired,
            Self::Archive { file_stem } => file_stem.strip_prefix(desired).is_some_and(|rest| {
                let version = rest.strip_prefix("-v").or(rest.strip_prefix('-')).unwrap_or_default();
                version.starts_with(|c: char| c.is_ascii_digit())
            }),
        }
    }
}

fn subcharts(directory: &Path) -> Vec<Subchart> {
    let read = |path: PathBuf| match path.file_name()?.to_str()?.strip_suffix(".tgz") {
        Some(stem) => Some(Subchart::Archive { file_stem: stem.to_owned() }),
        None => {
            let chart = first_document(&path.join("Chart.yaml"))?;
            Some(Subchart::Directory { name: chart.get("name")?.as_str()?.to_owned() })
        }
    };
    let entries = std::fs::read_dir(directory.join(SUBCHARTS)).into_iter().flatten().flatten();
    entries.filter_map(|entry| read(entry.path())).collect()
}

fn missing<'a>(declared: &'a [Dependency], present: &[Subchart]) -> Vec<&'a Dependency> {
    // An archive that was renamed may be any of them, and a second copy must not take its place.
    let is_unknown_archive = |subchart: &Subchart| {
        matches!(subchart, Subchart::Archive { .. }) && !declared.iter().any(|desired| subchart.is(&desired.name))
    };
    if present.iter().any(is_unknown_archive) {
        return Vec::new();
    }
    declared.iter().filter(|desired| !present.iter().any(|subchart| subchart.is(&desired.name))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dependency(name: &str, version: &str) -> Dependency {
        Dependency { name: name.into(), repository: "https://r.test".into(), version: Some(version.into()) }
    }

    #[test]
    fn only_what_the_directory_certainly_lacks_is_fetched() {
        let declared = [dependency("redis", "1.x"), dependency("redis-ha", "1.x")];
        let archive = |stem: &str| [Subchart::Archive { file_stem: stem.into() }];
        assert_eq!(missing(&declared, &archive("redis-ha-1.0.0")), [&declared[0]]);
        assert_eq!(missing(&declared, &[Subchart::Directory { name: "redis".into() }]), [&declared[1]]);
        assert!(missing(&declared, &archive("vendored")).is_empty());
    }

    #[test]
    fn a_charts_own_lock_counts_while_it_fits() {
        let locked = [dependency("redis", "1.4.0")];
        assert_eq!(dependency("redis", "1.x").version_to_fetch(&locked), Some("1.4.0"));
        assert_eq!(dependency("redis", "2.x").version_to_fetch(&locked), Some("2.x"));
    }
}
