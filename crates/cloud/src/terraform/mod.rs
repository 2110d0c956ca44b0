//! Builds the files of a Terraform module from a cloud's resources.
//!
//! An exporter destructures each resource with a pattern that names every field, so that a new field does not compile
//! until it is exported.

mod directory;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;

pub use self::directory::ExportDirectory;
pub use self::syntax::{Block, contains_expression, function_call, label, raw_expression};

const HEADER: &str = "# Written by `keelyard render terraform`. Change the cluster's spec, not this file.\n";
/// Terraform 1.5 is the first version with `import` blocks.
const TERRAFORM_VERSIONS: &str = ">= 1.5.0";

#[derive(Default)]
pub struct Module {
    /// By the name of their file, without `.tf`.
    blocks: BTreeMap<&'static str, Vec<Block>>,
    /// The other files' contents, by path.
    texts: BTreeMap<String, String>,
}

/// An attribute of a resource, as a [`raw_expression`].
pub fn attribute(kind: &str, name: &str, attribute: &str) -> String {
    raw_expression(format!("{kind}.{}.{attribute}", label(name)))
}

/// A resource itself, as for `depends_on`.
pub fn address(kind: &str, name: &str) -> String {
    raw_expression(format!("{kind}.{}", label(name)))
}

impl Module {
    /// `settings` adds to the provider's block.
    pub fn new(source: &str, versions: &str, settings: impl FnOnce(Block) -> Block) -> Self {
        let name = source.rsplit('/').next().unwrap_or(source);
        let mut module = Self::default();
        let required = Block::new("required_providers").set(name, json!({"source": source, "version": versions}));
        module.add("providers", Block::new("terraform").set("required_version", TERRAFORM_VERSIONS).nest(required));
        module.add("providers", settings(Block::new(format!("provider \"{name}\""))));
        module
    }

    pub fn add(&mut self, file_stem: &'static str, block: Block) {
        self.blocks.entry(file_stem).or_default().push(block);
    }

    /// With `existing`, Terraform imports the resource with that id instead of creating one.
    pub fn add_resource(&mut self, file_stem: &'static str, block: Block, existing: Option<String>) {
        if let Some(id) = existing {
            self.add("imports", Block::new("import").set("to", raw_expression(&block.address)).set("id", id));
        }
        self.add(file_stem, block);
    }

    /// Adds a data source unless the module has it already, and returns one of its attributes.
    pub fn look_up(&mut self, source: Block, attribute: &str) -> String {
        let value = source.attribute(attribute);
        let known = self.blocks.entry("lookups").or_default();
        if known.iter().all(|other| other.address != source.address) {
            known.push(source);
        }
        value
    }

    /// Keeps the first result of a lookup until `trigger` changes, so that a newer image rolls no pool.
    pub fn pin(&mut self, name: &str, trigger: &str, result: impl Serialize) -> String {
        let pin = Block::resource("terraform_data", name).set("triggers_replace", trigger).set("input", result);
        let output = format!("{}.output", pin.address);
        self.add("lookups", pin.ignore_changes("A newer answer must change no machine.", &["input"]));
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

    /// Puts a long text into a file of its own, verbatim, and returns the [`raw_expression`] that reads it.
    pub fn file(&mut self, path: String, content: &str) -> String {
        let read = function_call("file", &[json!(format!("{}/{path}", raw_expression("path.module")))]);
        self.texts.insert(path, content.to_owned());
        read
    }

    /// Every file's content, by its path.
    pub fn into_files(self) -> Result<BTreeMap<String, String>> {
        let mut files = self.texts;
        let mut addresses = BTreeSet::new();
        for (file_stem, blocks) in self.blocks {
            let mut content = HEADER.to_owned();
            for block in blocks {
                content += &format!("\n{}", block.render());
                let address = block.address;
                ensure!(
                    address.is_empty() || addresses.insert(address.clone()),
                    "two resources would have the Terraform address {address}; rename one of them"
                );
            }
            files.insert(format!("{file_stem}.tf"), content);
        }
        Ok(files)
    }
}
