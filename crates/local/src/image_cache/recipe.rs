//! Decides which cache entries are needed, and which existing entry each can be built on, without I/O.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use keelyard_bundle::{Blob, Image};
use keelyard_provider::NodePreload;
use serde::{Deserialize, Serialize};

/// Raise the number when the way of unpacking changes.
const KEY_PREFIX: &str = "seed1-";

/// A set of images, and the containerd that unpacks them: another version may not read its databases.
pub struct Recipe<'a> {
    pub containerd: &'a Blob,
    pub ctr: &'a Blob,
    pub images: Vec<&'a Image>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryRecord {
    recipe: String,
    containerd: String,
    /// Each reference with the digest of its archive.
    images: BTreeSet<(String, String)>,
}

impl EntryRecord {
    pub fn contains(&self, image: &Image) -> bool {
        self.images.contains(&identity(image))
    }
}

fn identity(image: &Image) -> (String, String) {
    (image.reference.clone(), image.archive.sha256.clone())
}

pub fn is_key(name: &str) -> bool {
    name.starts_with("seed")
}

impl<'a> Recipe<'a> {
    /// `None` if there is nothing to unpack, or nothing to unpack it with.
    pub fn of(contents: &'a NodePreload, include: impl Fn(&Image) -> bool) -> Option<Self> {
        let images: Vec<_> = contents.images.iter().filter(|image| include(image)).collect();
        if images.is_empty() {
            return None;
        }
        let containerd = contents.binaries.get("containerd")?;
        let ctr = contents.binaries.get("ctr")?;
        Some(Self { containerd, ctr, images })
    }

    pub fn record(&self) -> EntryRecord {
        let images = self.images.iter().map(|image| identity(image)).collect();
        EntryRecord { recipe: KEY_PREFIX.to_owned(), containerd: self.containerd.sha256.clone(), images }
    }

    pub fn key(&self) -> String {
        let EntryRecord { containerd, images, .. } = self.record();
        let text = images.iter().fold(containerd, |text, (name, sha256)| format!("{text}\n{name} {sha256}"));
        format!("{KEY_PREFIX}{:.32}", hex::encode(digest(&SHA256, text.as_bytes())))
    }

    /// The largest existing entry whose images are a subset of this recipe's.
    pub fn best_parent<'b, T>(&self, existing: &'b [(EntryRecord, T)]) -> Option<&'b (EntryRecord, T)> {
        let own = self.record();
        let is_usable = |other: &EntryRecord| {
            other.recipe == own.recipe && other.containerd == own.containerd && other.images.is_subset(&own.images)
        };
        existing.iter().filter(|(other, _)| is_usable(other)).max_by_key(|(other, _)| other.images.len())
    }
}

/// The needed entries, in build order. The entries of one level can be built in parallel.
pub fn levels<'a>(contents: &[&'a NodePreload]) -> Vec<Vec<Recipe<'a>>> {
    let distinct = |include: fn(&Image) -> bool| -> BTreeMap<String, Recipe> {
        contents.iter().filter_map(|one| Recipe::of(one, include)).map(|recipe| (recipe.key(), recipe)).collect()
    };
    let bases = distinct(|image| image.part.is_some());
    let mut complete = distinct(|_| true);
    complete.retain(|key, _| !bases.contains_key(key));
    // A worker's images are a subset of the control plane's, so the smaller base is built first.
    let mut levels: Vec<_> = bases.into_values().map(|base| vec![base]).collect();
    levels.sort_by_key(|level| level.iter().map(|base| base.images.len()).sum::<usize>());
    levels.push(complete.into_values().collect());
    levels
}

#[cfg(test)]
mod tests {
    use keelyard_spec::release::CoreImage;

    use super::*;

    fn contents(containerd: &str, images: &[&str]) -> NodePreload {
        let blob = |name: &str| Blob { sha256: name.into(), size: 1, path: name.into() };
        let part = |name: &str| (!name.starts_with("node")).then_some(CoreImage::Pause);
        let image = |name: &&str| Image { reference: (*name).into(), part: part(name), archive: blob(name) };
        let programs = ["containerd", "ctr"].map(|name| (name.to_owned(), blob(containerd)));
        NodePreload { binaries: programs.into(), images: images.iter().map(image).collect() }
    }

    fn complete(contents: &NodePreload) -> Recipe<'_> {
        Recipe::of(contents, |_| true).unwrap()
    }

    #[test]
    fn bases_come_first_and_identical_nodes_share_an_entry() {
        let control = contents("1", &["pause", "etcd", "node"]);
        let worker = contents("1", &["node", "pause"]);
        let levels = levels(&[&control, &worker, &worker, &NodePreload::default()])
            .iter()
            .map(|level| level.iter().map(|recipe| recipe.images.len()).collect::<BTreeSet<_>>())
            .collect::<Vec<_>>();
        assert_eq!(levels, [[1].into(), [2].into(), [2, 3].into()]);
    }

    #[test]
    fn a_key_depends_on_the_images_and_containerd_but_not_on_their_order() {
        let key = |containerd, images| complete(&contents(containerd, images)).key();
        assert_eq!(key("1", &["a", "b"]), key("1", &["b", "a"]));
        assert!(key("1", &["a", "b"]) != key("2", &["a", "b"]) && key("1", &["a", "b"]) != key("1", &["a"]));
    }

    #[test]
    fn a_new_node_image_builds_on_the_base_and_not_on_the_previous_node_image() {
        let entries = [("1", &["pause"][..]), ("1", &["pause", "etcd"]), ("1", &["pause", "etcd", "node-old"])];
        let entries = entries.into_iter().chain([("2", &["pause", "etcd", "node-new"][..])]);
        let existing: Vec<_> =
            entries.map(|(version, images)| complete(&contents(version, images)).record()).zip(0..).collect();
        let wanted = contents("1", &["pause", "etcd", "node-new"]);
        assert_eq!(complete(&wanted).best_parent(&existing).unwrap().1, 1);
    }
}
