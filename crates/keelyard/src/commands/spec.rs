//! `init`, `check` and `render`.

use std::path::Path;

use anyhow::Result;
use keelyard_addons::secrets::with_fields_hidden;
use keelyard_lifecycle::{ExportLookup, LoadPurpose, LoadedSpec};
use keelyard_model::{Blueprint, ClusterFacts, RenderedAddon};
use keelyard_spec::{ProviderKind, Role, yaml};
use serde_json::{Value, json};

use crate::arguments::{CommonOptions, DocumentFormat, RenderCommand};
use crate::end_of_life;
use crate::exit::refusal;
use crate::target::Target;
use crate::terminal::{self, count};

pub fn init(name: &str, provider: ProviderKind) -> Result<()> {
    terminal::print(keelyard_spec::template(name, provider).map_err(refusal)?)
}

pub async fn check(common: &CommonOptions) -> Result<()> {
    let loaded = Target::resolve(common).await?.load(LoadPurpose::Describe, common).await?;
    let spec = loaded.blueprint.spec();
    end_of_life::warn(spec);
    terminal::print_line(format_args!(
        "{} is valid: Kubernetes {} on {}, with {} and {}",
        spec.name,
        spec.kubernetes.version,
        spec.provider.kind(),
        count(spec.node_count(Role::ControlPlane) as usize, "control-plane node"),
        count(spec.node_count(Role::Worker) as usize, "worker"),
    ))
}

pub async fn describe(common: &CommonOptions) -> Result<LoadedSpec> {
    Target::resolve(common).await?.load(LoadPurpose::Describe, common).await
}

pub async fn render(what: RenderCommand, common: &CommonOptions) -> Result<()> {
    match what {
        RenderCommand::Spec { format } => {
            let loaded = Target::resolve(common).await?.load(LoadPurpose::Describe, common).await?;
            match format {
                DocumentFormat::Yaml => terminal::print(yaml::to_string(loaded.blueprint.spec())?),
                DocumentFormat::Json => terminal::print_json(loaded.blueprint.spec()),
            }
        }
        RenderCommand::Manifests { format } => manifests(&describe(common).await?.blueprint, format),
        RenderCommand::UserData { pool } => user_data(&pool, common).await,
        RenderCommand::Terraform { out, import: true, .. } => terraform(&out, ExportLookup::Import, common).await,
        RenderCommand::Terraform { out, ask_cloud: true, .. } => terraform(&out, ExportLookup::Resolve, common).await,
        RenderCommand::Terraform { out, .. } => terraform(&out, ExportLookup::Offline, common).await,
    }
}

async fn terraform(directory: &Path, lookup: ExportLookup, common: &CommonOptions) -> Result<()> {
    let loaded = Target::resolve(common).await?.load(LoadPurpose::BuildWithoutAddons, common).await?;
    let tools = crate::environment::tools(common)?;
    let names = keelyard_lifecycle::render_terraform(&tools, &loaded, directory, lookup).await?;
    names.iter().try_for_each(|name| terminal::print_line(directory.join(name).display()))
}

async fn user_data(pool: &str, common: &CommonOptions) -> Result<()> {
    let loaded = Target::resolve(common).await?.load(LoadPurpose::Describe, common).await?;
    terminal::print(keelyard_lifecycle::user_data(&loaded, pool, crate::environment::passphrase()?).await?)
}

fn manifests(blueprint: &Blueprint, format: DocumentFormat) -> Result<()> {
    let mut addons = Vec::new();
    for addon in blueprint.addons(&ClusterFacts::placeholder(blueprint.spec())) {
        for file in addon.release_files {
            terminal::warning(format_args!("{} also applies {}, which is left out here", addon.name, file.url()));
        }
        addons.push(keelyard_addons::Addon::from_model(&RenderedAddon { release_files: &[], ..addon }, &[])?);
    }
    if let DocumentFormat::Json = format {
        let items: Vec<Value> =
            addons.iter().flat_map(keelyard_addons::Addon::installed_objects).map(with_fields_hidden).collect();
        return terminal::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
    }
    let mut text = String::from("# The nodes' addresses and the image of keelyard-node are placeholders.\n");
    for addon in &addons {
        for object in addon.installed_objects() {
            text += &format!("---\n# Add-on: {}\n{}", addon.name, yaml::to_string(&with_fields_hidden(object))?);
        }
    }
    terminal::print(text)
}
