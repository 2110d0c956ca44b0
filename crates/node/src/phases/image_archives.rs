//! Imports the archives that the spec lists under `images`.
//!
//! Each image of an archive is labelled with the archive's digest and its number of images. So containerd itself
//! knows whether an archive has been imported, and whether all of it is still there.

use std::collections::BTreeMap;

use anyhow::Result;
use keelyard_engine::{Action, FieldChange};
use keelyard_protocol::image_archive::ImageArchive;

use super::run::PhaseRun;
use crate::machine::runtime::Containerd;

const LABEL: &str = "keelyard.io/archive";
const DIGITS_SHOWN: usize = 12;

/// The value of [`LABEL`], by the image's name.
type Labels = BTreeMap<String, String>;

/// `is_running` is false only in a dry run, on a node whose runtime is yet to be started.
pub fn import(run: &mut PhaseRun, containerd: &Containerd, is_running: bool) -> Result<()> {
    let setup = run.setup;
    if setup.image_archives.is_empty() {
        return Ok(());
    }
    let labels = if is_running { containerd.values_of_label(LABEL)? } else { Labels::new() };
    for archive in setup.image_archives.iter().filter(|archive| !is_imported(archive, &labels)) {
        let path = run.blob(&archive.sha256)?;
        if let Some(permit) = run.permit() {
            let names = containerd.import(permit, &path, "user")?;
            let label = format!("{LABEL}={}-{}", archive.sha256, names.len());
            names.iter().try_for_each(|name| containerd.ctr(permit, &["images", "label", name, &label]).map(drop))?;
        }
        let (action, fields) = describe(archive, &labels);
        run.record_change(Some(action), "image-archive", &archive.file_name, fields);
    }
    Ok(())
}

fn is_imported(archive: &ImageArchive, labels: &Labels) -> bool {
    let count_in = |value: &String| value.strip_prefix(&archive.sha256)?.strip_prefix('-')?.parse::<usize>().ok();
    let counts: Vec<_> = labels.values().filter_map(count_in).collect();
    counts.first().is_some_and(|expected| counts.len() >= *expected)
}

fn describe(archive: &ImageArchive, labels: &Labels) -> (Action, Vec<FieldChange>) {
    let short = |digest: &str| digest.chars().take(DIGITS_SHOWN).collect::<String>();
    let previous = archive.images.iter().find_map(|name| labels.get(name)).map(|value| short(value));
    let missing: Vec<_> = archive.images.iter().filter(|name| !labels.contains_key(*name)).cloned().collect();
    let action = if previous.is_some() { Action::Update } else { Action::Create };
    let mut fields = Vec::new();
    if previous.as_ref() != Some(&short(&archive.sha256)) {
        fields.push(FieldChange::new("sha256", previous, short(&archive.sha256)));
    }
    if !missing.is_empty() {
        fields.push(FieldChange::new("images", None::<String>, missing));
    }
    (action, fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive() -> ImageArchive {
        ImageArchive { sha256: "b2".into(), file_name: "shop.tar".into(), images: vec!["db".into(), "web".into()] }
    }

    fn labels(pairs: &[(&str, &str)]) -> Labels {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
    }

    #[test]
    fn an_archive_is_imported_only_while_all_its_images_carry_its_digest() {
        assert!(is_imported(&archive(), &labels(&[("db", "b2-2"), ("web", "b2-2"), ("other", "a1-1")])));
        assert!(!is_imported(&archive(), &labels(&[])));
        assert!(!is_imported(&archive(), &labels(&[("db", "b2-2")])));
        assert!(!is_imported(&archive(), &labels(&[("db", "b2-2"), ("web", "a1-2")])));
    }

    #[test]
    fn an_archive_whose_images_the_node_has_from_another_is_an_update() {
        assert_eq!(describe(&archive(), &labels(&[])).0, Action::Create);
        let (action, fields) = describe(&archive(), &labels(&[("db", "a1"), ("web", "a1")]));
        assert_eq!((action, fields), (Action::Update, vec![FieldChange::new("sha256", "a1", "b2")]));
    }
}
