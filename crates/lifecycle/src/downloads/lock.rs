//! `keelyard.lock`: the pins of every spec in a directory.
//!
//! Each spec has a section of its own, so that updating one environment leaves the others alone.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use keelyard_engine::write_atomically;
use keelyard_spec::yaml::{self, YamlLimits};
use keelyard_spec::{Pin, RemoteSource, SourceFile, SpecContext};
use serde::{Deserialize, Serialize};

use crate::{local_file, refuse};

const FILE_NAME: &str = "keelyard.lock";
const VERSION: u64 = 1;
const HEADING: &str = "# Written by keelyard. Commit it beside the spec; `keelyard addons update` moves the pins.\n";

/// Identifies one spec among those in a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SpecId {
    cluster: String,
    files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinEntry {
    pub addon: String,
    #[serde(flatten)]
    pub pin: Pin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SpecSection {
    #[serde(flatten)]
    spec: SpecId,
    pins: Vec<PinEntry>,
}

#[derive(Serialize, Deserialize)]
struct LockFileContent {
    version: u64,
    specs: Vec<SpecSection>,
}

/// The lock file as one spec sees it.
pub struct LockFile {
    path: PathBuf,
    spec: SpecId,
    sections: Vec<SpecSection>,
}

impl LockFile {
    /// The lock file beside the first of the spec's files. It is empty until [`Self::read`] is called.
    pub fn beside(first: &SourceFile, context: &SpecContext, cluster: &str) -> Self {
        let later = context.overlays.iter().map(|overlay| (&overlay.file, &overlay.directory));
        let name = |(file, directory): (&SourceFile, &PathBuf)| relative_name(file, directory, &context.directory);
        let files = [(first, &context.directory)].into_iter().chain(later).map(name).collect();
        let spec = SpecId { cluster: cluster.to_owned(), files };
        Self { path: context.directory.join(FILE_NAME), spec, sections: Vec::new() }
    }

    pub fn read(&mut self) -> Result<()> {
        self.sections = read_sections(&self.path)?;
        Ok(())
    }

    /// The entries of this spec.
    pub fn entries(&self) -> &[PinEntry] {
        entries_of(&self.sections, &self.spec)
    }

    /// Returns the add-on's own pin or else any other pin for the same request, so that a new environment starts with
    /// known versions.
    pub fn find(&self, addon: &str, remote: &RemoteSource) -> Option<&Pin> {
        let matching = self.all_entries().filter(|(_, entry)| entry.pin.matches(remote));
        let distance = |(spec, entry): &(&SpecId, &PinEntry)| {
            (**spec != self.spec, spec.cluster != self.spec.cluster, entry.addon != addon)
        };
        matching.min_by_key(distance).map(|(_, entry)| &entry.pin)
    }

    /// A pin of the very same version, which must then have the same digest.
    pub fn same_version(&self, pin: &Pin) -> Option<&Pin> {
        let all = self.all_entries().map(|(_, entry)| &entry.pin);
        let same = all.filter(|other| other.source == pin.source && other.version == pin.version);
        same.min_by_key(|other| other.digest != pin.digest)
    }

    fn all_entries(&self) -> impl Iterator<Item = (&SpecId, &PinEntry)> {
        self.sections.iter().flat_map(|section| section.pins.iter().map(move |entry| (&section.spec, entry)))
    }

    /// Replaces this spec's entries. A newly created file is owned by `owner`.
    pub fn save(&self, entries: &[PinEntry], owner: Option<(u32, u32)>) -> Result<()> {
        if entries == self.entries() {
            return Ok(());
        }
        // Environments in several directories may share one file through links.
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        // The file itself is replaced, so writers take turns by a lock on its directory.
        let directory = fs_err::File::open(path.parent().unwrap_or(&path))?;
        directory.file().lock().with_context(|| format!("cannot lock {}", directory.path().display()))?;

        let mut sections = read_sections(&path)?;
        let present = entries_of(&sections, &self.spec);
        if present != self.entries() && present != entries {
            refuse!("another command changed {} while this one read the spec; run it again", path.display());
        }
        sections.retain(|section| section.spec != self.spec);
        if !entries.is_empty() {
            sections.push(SpecSection { spec: self.spec.clone(), pins: entries.to_vec() });
        }
        sections.sort_by(|a, b| a.spec.cmp(&b.spec));
        let text = yaml::to_string(&LockFileContent { version: VERSION, specs: sections })?;

        let former = path.metadata().ok();
        let mode = former.as_ref().map_or(0o644, |former| former.mode() & 0o777);
        if let Err(error) = write_atomically(&path, format!("{HEADING}{text}"), mode) {
            refuse!(
                "{error:#}; run `keelyard check` where the spec's directory can be written, and commit {FILE_NAME}"
            );
        }
        if let Some((user, group)) = former.map(|former| (former.uid(), former.gid())).or(owner) {
            // Only root may change a file's owner, and some file systems have no owners. The pins are valid either way.
            let _ = lchown(&path, Some(user), Some(group));
        }
        Ok(())
    }
}

fn entries_of<'a>(sections: &'a [SpecSection], spec: &SpecId) -> &'a [PinEntry] {
    sections.iter().find(|section| section.spec == *spec).map_or(&[], |section| &section.pins)
}

/// The file's path relative to the lock file, which is the same on every machine and from every working directory.
fn relative_name(file: &SourceFile, directory: &Path, lock_directory: &Path) -> String {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let directory = real(directory);
    let lock_directory = real(lock_directory);
    let shared = directory.components().zip(lock_directory.components()).take_while(|(a, b)| a == b).count();
    let mut path: PathBuf = lock_directory.components().skip(shared).map(|_| "..").collect();
    path.extend(directory.components().skip(shared));
    path.extend(Path::new(file.name()).file_name());
    path.to_string_lossy().into_owned()
}

fn read_sections(path: &Path) -> Result<Vec<SpecSection>> {
    if !path.try_exists().with_context(|| format!("cannot read {}", path.display()))? {
        return Ok(Vec::new());
    }
    parse(&SourceFile::new(path.display().to_string(), local_file::read_text(path)?))
}

fn parse(file: &SourceFile) -> Result<Vec<SpecSection>> {
    let damaged = |cause: &dyn std::fmt::Display| {
        let fix = "restore it from version control, or delete it to pin whatever the servers have now";
        anyhow!("{} is damaged ({cause}); {fix}", file.name())
    };
    let documents = yaml::parse(file, &YamlLimits::SPEC).map_err(|report| {
        let line = report.errors().find_map(|error| error.labels.first()).map_or(1, |label| file.line(label.span));
        damaged(&format_args!("line {line} is not valid YAML; a merge conflict may be left in it"))
    })?;
    let [document] = documents.as_slice() else { return Err(damaged(&"it is not one YAML document")) };
    let content = document.to_json();
    let version = content["version"].as_u64().ok_or_else(|| damaged(&"it has no `version`"))?;
    ensure!(
        version <= VERSION,
        "{} was written by a newer keelyard (format {version}; this one reads {VERSION}): upgrade keelyard",
        file.name()
    );
    let LockFileContent { specs, .. } = serde_json::from_value(content).map_err(|error| damaged(&error))?;
    if let Some(entry) = specs.iter().flat_map(|spec| &spec.pins).find(|entry| !Pin::is_digest(&entry.pin.digest)) {
        return Err(damaged(&format_args!("the add-on {} has no valid digest", entry.addon.escape_debug())));
    }
    Ok(specs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(directory: &Path, file: &str) -> LockFile {
        let mut lock = LockFile::beside(&SourceFile::new(file, ""), &SpecContext::new(directory, "/home/ada"), "demo");
        lock.read().unwrap();
        lock
    }

    fn shop(requested: &str) -> RemoteSource {
        RemoteSource::in_repository("https://r.test", "shop", Some(requested))
    }

    fn entries(version: &str) -> [PinEntry; 1] {
        let digest = format!("sha256:{}", "0".repeat(64));
        let pin =
            Pin { source: shop("1").source(), requested: Some("1".into()), version: Some(version.into()), digest };
        [PinEntry { addon: "shop".into(), pin }]
    }

    #[test]
    fn a_spec_starts_from_the_pins_of_another_and_then_keeps_its_own() {
        let directory = tempfile::tempdir().unwrap();
        let version = |file, requested| open(directory.path(), file).find("shop", &shop(requested))?.version.clone();
        open(directory.path(), "staging.yaml").save(&entries("1.10"), None).unwrap();
        assert_eq!(version("prod.yaml", "1").unwrap(), "1.10");
        assert_eq!(version("prod.yaml", "2"), None);

        open(directory.path(), "prod.yaml").save(&entries("1.10"), None).unwrap();
        open(directory.path(), "staging.yaml").save(&entries("1.11"), None).unwrap();
        assert_eq!(version("prod.yaml", "1").unwrap(), "1.10");
        assert_eq!(version("./staging.yaml", "1").unwrap(), "1.11");
    }

    #[test]
    fn specs_that_write_at_once_lose_no_pin() {
        let directory = tempfile::tempdir().unwrap();
        let names: Vec<_> = (0..8).map(|number| format!("{number}.yaml")).collect();
        let locks: Vec<_> = names.iter().map(|name| open(directory.path(), name)).collect();
        std::thread::scope(|scope| {
            for lock in &locks {
                scope.spawn(move || lock.save(&entries("1.0.0"), None).unwrap());
            }
        });
        assert!(names.iter().all(|name| open(directory.path(), name).entries() == entries("1.0.0")));
        let stale = locks[0].save(&entries("1.1.0"), None).unwrap_err();
        assert!(stale.to_string().contains("another command changed"), "{stale}");
    }

    #[test]
    fn a_damaged_or_newer_file_is_refused() {
        for (text, words) in [
            ("version: 2\nother: []", "newer keelyard"),
            ("version: 1\n<<<<<<< HEAD\nspecs: []\n=======\n", "merge conflict"),
            ("", "damaged"),
            ("version: 1\nspecs: [{cluster: a, files: [], pins: [{addon: b, source: c, digest: d}]}]", "valid digest"),
        ] {
            let error = parse(&SourceFile::new(FILE_NAME, text)).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
