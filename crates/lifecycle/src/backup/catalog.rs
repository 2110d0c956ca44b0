//! Lists the backups under `backups.to`, and finds the one that the user names.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use keelyard_protocol::backup::created_at;
use keelyard_spec::{Location, Spec};

use super::info::{BackupInfo, directory_and_name};
use super::sources::BackupLocations;
use crate::{CommandContext, Refused, refuse};

const SEE_THE_LIST: &str = "`keelyard backup list` shows the backups that exist";

/// The backups of a cluster, oldest first. With its spec, they are found even after the cluster was deleted.
///
/// A location that cannot be read causes a warning, or an error if none can be read.
pub async fn list(
    tools: &CommandContext,
    state: &Location,
    name: &str,
    spec: Option<&Spec>,
) -> Result<Vec<BackupInfo>> {
    let listing = BackupLocations::find(tools, state, name, spec).await?.list().await;
    if listing.locations_read == 0 && !listing.failures.is_empty() {
        bail!("cannot list the backups of {name}:\n{}", listing.failures.join("\n"));
    }
    listing.failures.iter().for_each(|failure| tools.warn(failure));
    Ok(listing.backups)
}

/// Returns a file on this machine for any name, path or URL that keelyard prints for a backup.
///
/// A backup that is stored elsewhere is downloaded into the directory `scratch`.
pub async fn fetch(tools: &CommandContext, spec: &Spec, given: &Path, scratch: &Path) -> Result<PathBuf> {
    let unreadable = match given.metadata() {
        Ok(found) if found.is_dir() => refuse!("{} is a directory; name a file. {SEE_THE_LIST}", given.display()),
        Ok(_) => return Ok(given.to_owned()),
        Err(error) => error,
    };
    let text = given.to_string_lossy();
    let (_, name) = directory_and_name(&text);
    let is_url = text.contains("://");
    if !is_url && created_at(name).is_none() {
        refuse!("cannot read {text}: {unreadable}; {SEE_THE_LIST}");
    }

    let mut sources = BackupLocations::find(tools, &spec.state, &spec.name, Some(spec)).await?;
    let download = scratch.join("download.kybackup");
    let mut failures = Vec::new();
    if is_url {
        tools.step(format!("downloading {text}"));
        match sources.download_object(&text, &download).await {
            Ok(()) => return Ok(download),
            Err(error) => refuse!("{error:#}\n{SEE_THE_LIST}"),
        }
    }
    // `backups.to` may have changed since the path was printed.
    sources.add_destination(destination_of(&text));
    let listing = sources.list().await;
    for backup in matching(&listing.backups, &text)? {
        tools.step(format!("reading {}", backup.place()));
        match sources.download(backup, &download).await {
            Ok(file) => return Ok(file),
            Err(error) => failures.push(format!("\n{error:#}")),
        }
    }
    failures.extend(listing.failures.iter().map(|failure| format!("\n{failure}")));
    refuse!(
        "{text} is no file here, and no backup of {} that can be read; {SEE_THE_LIST}{}",
        spec.name,
        failures.concat()
    )
}

/// Every copy of the backup that `given` names.
///
/// Only the last two parts of a path count, because a local cluster's nodes see its directory under another path.
fn matching<'a>(backups: &'a [BackupInfo], given: &str) -> Result<Vec<&'a BackupInfo>, Refused> {
    let (directory, name) = directory_and_name(given);
    let directory_of = |backup: &'a BackupInfo| directory_and_name(&backup.location).0;
    let is_meant =
        |backup: &&'a BackupInfo| backup.name == name && (directory.is_none() || directory == directory_of(backup));
    let copies: Vec<_> = backups.iter().filter(is_meant).collect();
    if copies.windows(2).any(|pair| directory_of(pair[0]) != directory_of(pair[1])) {
        let places: Vec<_> = copies.iter().map(|backup| backup.place()).collect();
        return Err(Refused(format!("several backups are called {name}; give one of {}", places.join(", "))));
    }
    Ok(copies)
}

/// The `backups.to` of a node's path, which may start with `NODE:`.
fn destination_of(given: &str) -> Option<Location> {
    let path = if given.starts_with('/') { given } else { given.split_once(':')?.1 };
    let directory = Path::new(path).parent()?.parent()?;
    directory.is_absolute().then(|| Location::Directory(directory.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "20260102T030405Z.kybackup";

    fn backup(directory: &str, node: Option<&str>) -> Option<BackupInfo> {
        BackupInfo::at(&format!("/var/lib/keelyard/backups/demo/{directory}/{NAME}"), 7, node, "demo")
    }

    #[test]
    fn only_this_clusters_backups_are_listed() {
        assert_eq!(backup("demo-0123456789ab", None).unwrap().created.to_string(), "2026-01-02T03:04:05Z");
        assert_eq!(backup("demo-two-0123456789ab", None), None);
        assert_eq!(backup("demo-two", None), None);
        assert_eq!(BackupInfo::at("/to/demo-0123456789ab/notes.kybackup", 7, None, "demo"), None);
    }

    #[test]
    fn every_form_that_keelyard_prints_names_the_backup() {
        let backups = [backup("demo-0123456789ab", Some("control-1")).unwrap()];
        let on_node = format!("/var/backups/keelyard/demo-0123456789ab/{NAME}");
        for given in [NAME, &backups[0].location, &backups[0].place(), &on_node] {
            assert_eq!(matching(&backups, given).unwrap(), [&backups[0]], "{given}");
        }
        for given in ["20270102T030405Z.kybackup", &format!("/to/demo-ffffffffffff/{NAME}"), &format!("./{NAME}")] {
            assert!(matching(&backups, given).unwrap().is_empty(), "{given}");
        }
    }

    #[test]
    fn copies_are_alternatives_but_namesakes_are_refused() {
        let copies = ["control-1", "control-2"].map(|node| backup("demo-0123456789ab", Some(node)).unwrap());
        assert_eq!(matching(&copies, NAME).unwrap().len(), 2);
        let namesakes = ["demo-0123456789ab", "demo-ffffffffffff"].map(|directory| backup(directory, None).unwrap());
        assert!(matching(&namesakes, NAME).unwrap_err().0.contains("demo-ffffffffffff"));
        assert_eq!(matching(&namesakes, &namesakes[1].location).unwrap(), [&namesakes[1]]);
    }

    #[test]
    fn a_nodes_path_says_where_else_to_look() {
        let former = Some(Location::Directory("/srv/old".into()));
        assert_eq!(destination_of(&format!("/srv/old/demo-0123456789ab/{NAME}")), former);
        assert_eq!(destination_of(&format!("control-1:/srv/old/demo-0123456789ab/{NAME}")), former);
        assert_eq!(destination_of(NAME), None);
    }
}
