//! Runs `keelyard check` on every spec in the manual. CONTRIBUTING.md lists the attributes that a YAML block can have.
//!
//! `base` holds a minimal spec for each provider, `files` the files that the manual's specs name, and `bin` a fake Helm,
//! since the manual's charts do not exist.

use std::path::{Path, PathBuf};

use keelyard_spec::yaml::{self, YamlLimits};
use keelyard_spec::{Overlay, SourceFile, SpecContext};
use serde_json::Value;

use super::page::{CodeBlock, Page, files_under};
use crate::sandbox::{CommandOutput, Sandbox};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/manual").join(name)
}

/// What the words after `yaml` on a block's opening fence say about it.
#[derive(Default)]
struct Attributes {
    not_a_spec: bool,
    overlay: bool,
    downloads: bool,
    provider: Option<String>,
}

impl Attributes {
    fn parse(words: &[String]) -> Result<Self, String> {
        let mut attributes = Self::default();
        for word in words {
            match word.split_once('=') {
                Some(("provider", provider)) => attributes.provider = Some(provider.to_owned()),
                None if word == "not-a-spec" => attributes.not_a_spec = true,
                None if word == "overlay" => attributes.overlay = true,
                None if word == "downloads" => attributes.downloads = true,
                _ => return Err(format!("`{word}` is not an attribute of a YAML block")),
            }
        }
        Ok(attributes)
    }
}

fn first_document(text: &str) -> Result<Value, String> {
    let file = SourceFile::new("block.yaml", text);
    let documents = yaml::parse(&file, &YamlLimits::SPEC).map_err(|report| report.to_string())?;
    documents.first().map(yaml::Node::to_json).ok_or_else(|| "the block is empty".to_owned())
}

fn is_kubernetes_object(document: &Value) -> bool {
    document["apiVersion"].as_str().is_some_and(|version| !version.starts_with("keelyard/"))
}

fn is_workflow(document: &Value) -> bool {
    document["jobs"].is_object()
}

fn has_remote_addon(document: &Value) -> bool {
    let addons = document["addons"].as_array().into_iter().flatten();
    let mut sources =
        addons.flat_map(|addon| [&addon["manifest"], &addon["helm"]["chart"], &addon["helm"]["repository"]]);
    sources.any(|source| source.as_str().is_some_and(|source| source.contains("://")))
}

/// The minimal spec that a fragment is merged into.
fn base_spec(fragment: &Value, attributes: &Attributes) -> Result<String, String> {
    let named_by_fragment = match &fragment["provider"] {
        Value::String(provider) => Some(provider),
        Value::Object(settings) => settings.keys().next(),
        _ => None,
    };
    let provider = attributes.provider.as_ref().or(named_by_fragment).map_or("local", String::as_str);
    fs_err::read_to_string(fixture(&format!("base/{provider}.yaml"))).map_err(|error| error.to_string())
}

/// Runs `keelyard check` with one `-f` for each file.
fn check(files: &[String]) -> Result<(), String> {
    let sandbox = Sandbox::empty();
    for path in files_under(&fixture("files")) {
        let name = path.strip_prefix(fixture("files")).unwrap().to_str().unwrap();
        sandbox.write(name, fs_err::read(&path).unwrap());
    }
    let mut args = "check".to_owned();
    for (index, text) in files.iter().enumerate() {
        sandbox.write(&format!("spec-{index}.yaml"), text);
        args += &format!(" -f spec-{index}.yaml");
    }
    let output = CommandOutput::of(sandbox.command(&args).env("PATH", fixture("bin")), b"");
    if output.code == Some(0) { Ok(()) } else { Err(output.stderr) }
}

/// Validates the spec's fields as `check` does, but does not read its add-ons, which would need a network.
fn check_without_addons(files: &[String]) -> Result<(), String> {
    let mut context = SpecContext::new("/srv/demo", "/home/demo");
    for text in &files[1..] {
        let file = SourceFile::new("overlay.yaml", text);
        context.overlays.push(Overlay { file, directory: context.directory.clone() });
    }
    let parsed = keelyard_spec::parse(&SourceFile::new("spec.yaml", &files[0]), &context, None);
    parsed.map(drop).map_err(|report| report.to_string())
}

/// Checks the YAML blocks of one page, in order.
#[derive(Default)]
struct SpecChecker {
    /// The files of the last spec, which an `overlay` block is added to.
    files: Vec<String>,
    needs_downloads: bool,
    checked: usize,
}

impl SpecChecker {
    fn check_block(&mut self, block: &CodeBlock) -> Result<(), String> {
        let attributes = Attributes::parse(&block.attributes)?;
        if attributes.not_a_spec {
            return Ok(());
        }
        let document = first_document(&block.text)?;
        if is_kubernetes_object(&document) || is_workflow(&document) {
            return Ok(());
        }
        if attributes.downloads != has_remote_addon(&document) {
            return Err("a block needs the attribute `downloads` exactly if it has a remote add-on".to_owned());
        }
        if !attributes.overlay {
            self.files.clear();
            self.needs_downloads = false;
            if document.get("name").is_none() {
                self.files.push(base_spec(&document, &attributes)?);
            }
        }
        self.files.push(block.text.clone());
        self.needs_downloads |= attributes.downloads;
        self.checked += 1;
        if self.needs_downloads { check_without_addons(&self.files) } else { check(&self.files) }
    }
}

#[test]
fn every_spec_in_the_manual_passes_check() {
    let mut checked = 0;
    let mut failures = Vec::new();
    for page in Page::all() {
        let mut checker = SpecChecker::default();
        for block in page.code_blocks.iter().filter(|block| ["yaml", "yml"].contains(&block.language.as_str())) {
            if let Err(cause) = checker.check_block(block) {
                failures.push(format!("{}: {cause}", block.position));
            }
        }
        checked += checker.checked;
    }
    assert!(failures.is_empty(), "invalid specs:\n{}", failures.join("\n"));
    assert!(checked > 30, "only {checked} specs were found");
}

#[test]
fn a_wrong_block_is_noticed() {
    let remote = "addons: [{name: web, manifest: 'https://example.com/web.yaml', namespce: web}]";
    for (attribute, text, cause) in [
        (None, "name: demo\npool: []", "pool"),
        (None, "network: {cni: weave}", "weave"),
        (Some("provider=aws"), "storage: {enabled: true}", "storage"),
        (Some("skip"), "name: demo", "not an attribute"),
        (None, remote, "needs the attribute `downloads`"),
        (Some("downloads"), remote, "namespce"),
    ] {
        let block = CodeBlock {
            position: String::new(),
            language: "yaml".to_owned(),
            attributes: attribute.into_iter().map(str::to_owned).collect(),
            text: text.to_owned(),
        };
        let error = SpecChecker::default().check_block(&block).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
