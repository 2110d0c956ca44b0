//! Which seeds are needed, and what each can grow from. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use keelyard_bundle::{Blob, Image};
use keelyard_provider::Contents;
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
pub struct Record {
    recipe: String,
    containerd: String,
    /// Each reference with the digest of its archive.
    images: BTreeSet<(String, String)>,
}

impl Record {
    pub fn holds(&self, image: &Image) -> bool {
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
    pub fn of(contents: &'a Contents, chosen: impl Fn(&Image) -> bool) -> Option<Self> {
        let images: Vec<_> = contents.images.iter().filter(|image| chosen(image)).collect();
        let (containerd, ctr) = (contents.programs.get("containerd")?, contents.programs.get("ctr")?);
        (!images.is_empty()).then_some(Self { containerd, ctr, images })
    }

    pub fn record(&self) -> Record {
        let images = self.images.iter().map(|image| identity(image)).collect();
        Record { recipe: KEY_PREFIX.to_owned(), containerd: self.containerd.sha256.clone(), images }
    }

    pub fn key(&self) -> String {
        let Record { containerd, images, .. } = self.record();
        let text = images.iter().fold(containerd, |text, (name, sha256)| format!("{text}\n{name} {sha256}"));
        format!("{KEY_PREFIX}{:.32}", hex::encode(digest(&SHA256, text.as_bytes())))
    }

    /// The seed that has the most of its images, and no other.
    pub fn best_parent<'b, T>(&self, existing: &'b [(Record, T)]) -> Option<&'b (Record, T)> {
        let own = self.record();
        let fits = |other: &Record| {
            other.recipe == own.recipe && other.containerd == own.containerd && other.images.is_subset(&own.images)
        };
        existing.iter().filter(|(other, _)| fits(other)).max_by_key(|(other, _)| other.images.len())
    }
}

/// The seeds to have, in the order in which to build them. Those of one level can be built at once.
pub fn levels<'a>(contents: &[&'a Contents]) -> Vec<Vec<Recipe<'a>>> {
    let distinct = |chosen: fn(&Image) -> bool| -> BTreeMap<String, Recipe> {
        contents.iter().filter_map(|one| Recipe::of(one, chosen)).map(|recipe| (recipe.key(), recipe)).collect()
    };
    let (bases, mut whole) = (distinct(|image| image.part.is_some()), distinct(|_| true));
    whole.retain(|key, _| !bases.contains_key(key));
    // A worker's images are among the control plane's.
    let mut levels: Vec<_> = bases.into_values().map(|base| vec![base]).collect();
    levels.sort_by_key(|level| level.iter().map(|base| base.images.len()).sum::<usize>());
    levels.push(whole.into_values().collect());
    levels
}

#[cfg(test)]
mod tests {
    use keelyard_spec::release::Part;

    use super::*;

    fn contents(containerd: &str, images: &[&str]) -> Contents {
        let blob = |name: &str| Blob { sha256: name.into(), size: 1, path: name.into() };
        let part = |name: &str| (!name.starts_with("node")).then_some(Part::Pause);
        let image = |name: &&str| Image { reference: (*name).into(), part: part(name), archive: blob(name) };
        let programs = ["containerd", "ctr"].map(|name| (name.to_owned(), blob(containerd)));
        Contents { programs: programs.into(), images: images.iter().map(image).collect() }
    }

    fn whole(contents: &Contents) -> Recipe<'_> {
        Recipe::of(contents, |_| true).unwrap()
    }

    #[test]
    fn bases_come_first_and_like_nodes_share_a_seed() {
        let (control, worker) = (contents("1", &["pause", "etcd", "node"]), contents("1", &["node", "pause"]));
        let levels = levels(&[&control, &worker, &worker, &Contents::default()])
            .iter()
            .map(|level| level.iter().map(|recipe| recipe.images.len()).collect::<BTreeSet<_>>())
            .collect::<Vec<_>>();
        assert_eq!(levels, [[1].into(), [2].into(), [2, 3].into()]);
    }

    #[test]
    fn a_key_follows_the_images_and_containerd_but_not_their_order() {
        let key = |containerd, images| whole(&contents(containerd, images)).key();
        assert_eq!(key("1", &["a", "b"]), key("1", &["b", "a"]));
        assert!(key("1", &["a", "b"]) != key("2", &["a", "b"]) && key("1", &["a", "b"]) != key("1", &["a"]));
    }

    #[test]
    fn a_new_node_image_grows_from_the_base_and_not_from_the_former_one() {
        let seeds = [("1", &["pause"][..]), ("1", &["pause", "etcd"]), ("1", &["pause", "etcd", "node-old"])];
        let seeds = seeds.into_iter().chain([("2", &["pause", "etcd", "node-new"][..])]);
        let existing: Vec<_> =
            seeds.map(|(version, images)| whole(&contents(version, images)).record()).zip(0..).collect();
        let wanted = contents("1", &["pause", "etcd", "node-new"]);
        assert_eq!(whole(&wanted).best_parent(&existing).unwrap().1, 1);
    }
}
