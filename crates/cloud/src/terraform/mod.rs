//! A second view of a cloud's resources: the files of a Terraform module.
//!
//! An exporter takes each resource apart with a pattern that names every field, so one that is added and not exported
//! does not compile.

mod folder;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

pub use self::folder::Folder;
pub use self::syntax::{Block, call, is_live, label, live};

const HEADER: &str = "# Written by `keelyard render terraform`. Change the cluster's spec, not this file.\n";
/// The first with `import` blocks.
const TERRAFORM_VERSIONS: &str = ">= 1.5.0";

#[derive(Default)]
pub struct Module {
    /// By subject.
    blocks: BTreeMap<&'static str, Vec<Block>>,
    /// By path.
    texts: BTreeMap<String, String>,
}

/// An attribute of a resource, as [`live`] text.
pub fn attribute(kind: &str, name: &str, attribute: &str) -> String {
    live(format!("{kind}.{}.{attribute}", label(name)))
}

/// A resource itself, as for `depends_on`.
pub fn address(kind: &str, name: &str) -> String {
    live(format!("{kind}.{}", label(name)))
}

impl Module {
    /// `settings` adds to the provider's block.
    pub fn new(source: &str, versions: &str, settings: impl FnOnce(Block) -> Block) -> Self {
        let (name, mut module) = (source.rsplit('/').next().unwrap_or(source), Self::default());
        let required = Block::new("required_providers").set(name, json!({"source": source, "version": versions}));
        module.add("providers", Block::new("terraform").set("required_version", TERRAFORM_VERSIONS).nest(required));
        module.add("providers", settings(Block::new(format!("provider \"{name}\""))));
        module
    }

    pub fn add(&mut self, subject: &'static str, block: Block) {
        self.blocks.entry(subject).or_default().push(block);
    }

    /// With `existing`, Terraform takes over what has that id, and makes nothing.
    pub fn add_resource(&mut self, subject: &'static str, block: Block, existing: Option<String>) {
        if let Some(id) = existing {
            self.add("imports", Block::new("import").set("to", live(&block.address)).set("id", id));
        }
        self.add(subject, block);
    }

    /// Gives an attribute of a data source, which may be there already.
    pub fn look_up(&mut self, source: Block, attribute: &str) -> String {
        let (value, known) = (source.attribute(attribute), self.blocks.entry("lookups").or_default());
        if known.iter().all(|other| other.address != source.address) {
            known.push(source);
        }
        value
    }

    /// Keeps the first answer of a lookup until `asked` changes, so that a newer image rolls nothing.
    pub fn pin(&mut self, name: &str, asked: &str, answer: impl Serialize) -> String {
        let pin = Block::resource("terraform_data", name).set("triggers_replace", asked).set("input", answer);
        let output = format!("{}.output", pin.address);
        self.add("lookups", pin.ignoring("A newer answer must change no machine.", &["input"]));
        output
    }

    pub fn output(&mut self, name: &str, description: &str, value: impl Serialize) {
        if ![json!({}), json!([]), json!(null)].contains(&json!(value)) {
            self.add(
                "outputs",
                Block::new(format!("output \"{name}\"")).set("description", description).set("value", value),
            );
        }
    }

    /// Puts a long text into a file of its own, verbatim, and gives the [`live`] text that reads it.
    pub fn file(&mut self, path: String, content: &str) -> String {
        let read = call("file", &[json!(format!("{}/{path}", live("path.module")))]);
        self.texts.insert(path, content.to_owned());
        read
    }

    /// Every file's content, by its path.
    pub fn into_files(self) -> Result<BTreeMap<String, String>> {
        let (mut files, mut addresses) = (self.texts, BTreeSet::new());
        for (subject, blocks) in self.blocks {
            let mut content = HEADER.to_owned();
            for block in blocks {
                content += &format!("\n{}", block.laid_out());
                let address = block.address;
                ensure!(
                    address.is_empty() || addresses.insert(address.clone()),
                    "two things would be {address}; rename one"
                );
            }
            files.insert(format!("{subject}.tf"), content);
        }
        Ok(files)
    }
}
