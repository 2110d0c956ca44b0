//! The same resources, for Terraform's Google provider. Each kind adds its own blocks to the [`Exporter`].

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use keelyard_cloud::terraform::{Block, Module, attribute, raw_expression};
use keelyard_cloud::{CloudDesign, Existing, Imports, Outputs, PinnedImage, ResourceKind};
use keelyard_engine::ObservedResource;
use keelyard_model::ports;
use keelyard_spec::Role;

use crate::Resource;
use crate::design::api_address;
use crate::kinds::{Address, ServiceAccount};
use crate::project::{Project, is_pre_existing_account};
use crate::resolve::images::{family, image_path};

pub const NETWORK_FILE: &str = "network";
pub const BALANCERS_FILE: &str = "load-balancers";
pub const WORKERS_FILE: &str = "workers";
pub const ROLES_FILE: &str = "roles";

pub struct Exporter<'a> {
    pub module: Module,
    pub design: &'a CloudDesign,
    pub project: Project,
    /// By a template's name, its pool and its label. The label must stay the same when the name changes.
    pub templates: BTreeMap<String, (String, String)>,
}

pub fn module(mut design: CloudDesign, existing: &[ObservedResource<Outputs>]) -> Result<Module> {
    for (key, value) in design.spec().pools.iter().map(Some).chain([None]).flat_map(|pool| design.labels(pool)) {
        // Each plan would replace the templates.
        anyhow::ensure!(
            !value.is_empty(),
            "Terraform's provider for Google loses labels without a value; give one to `{key}` in cloudLabels"
        );
    }
    let project = Project::new(design.spec(), &design.id)?;
    let settings = |provider: Block| {
        let provider = provider.set("project", project.id()).set("region", &project.settings.region);
        // The attribution label would make Terraform replace an imported template.
        provider.set("add_terraform_attribution_label", false)
    };
    let mut module = Module::new("hashicorp/google", ">= 7.33.0, < 8.0.0", settings);
    look_up_images(&mut module, &mut design, &project)?;
    let resources = crate::design::resources(&design)?;
    let mut exporter = Exporter { module, design: &design, project, templates: template_labels(&resources) };
    let imports = Imports::new(existing);
    for resource in &resources {
        resource.export(&imports, &mut exporter);
    }
    exporter.add_outputs();
    Ok(exporter.module)
}

fn template_labels(resources: &[Resource]) -> BTreeMap<String, (String, String)> {
    let mut machine_types = BTreeMap::new();
    for resource in resources {
        if let Resource::InstanceTemplate(template) = resource {
            machine_types.insert(&template.name, &template.machine.machine_type);
        }
    }
    let mut labels = BTreeMap::new();
    for resource in resources {
        let Resource::ManagedGroup(group) = resource else { continue };
        for (zonal_group, template) in &group.zonal_groups {
            let pool = &group.pool;
            let label = if zonal_group.name == group.name {
                pool.clone()
            } else {
                format!("{pool} {}", machine_types[template])
            };
            labels.insert(template.clone(), (pool.clone(), label));
        }
    }
    labels
}

fn look_up_images(
    module: &mut Module,
    CloudDesign { blueprint, choices, .. }: &mut CloudDesign,
    project: &Project,
) -> Result<()> {
    for pool in choices.pools_without_image(blueprint.spec()) {
        let requested = pool.image.clone().unwrap_or_else(|| family(pool.os, pool.arch));
        let path = image_path(project.id(), &requested);
        let path = path.with_context(|| {
            format!(
                "pool {}: `{requested}` is not a valid image; use NAME, PROJECT/NAME or PROJECT/family/FAMILY",
                pool.name
            )
        })?;
        let requested = PinnedImage::requested_by(pool);
        let id = match Vec::from_iter(path.split('/'))[..] {
            [_, project, _, _, "family", family] => {
                let newest =
                    Block::data("google_compute_image", &pool.name).set("project", project).set("family", family);
                let answer = format!("projects/{project}/global/images/{}", module.look_up(newest, "name"));
                raw_expression(module.pin(&format!("image-{}", pool.name), &requested, answer))
            }
            _ => path,
        };
        choices.images.insert(pool.name.clone(), PinnedImage { requested, id });
    }
    Ok(())
}

impl Exporter<'_> {
    /// A resource's label in Terraform: its name without what all of the cluster's names share.
    pub fn label<'n>(&self, name: &'n str) -> &'n str {
        let own = self.project.name("");
        let (start, end) = own.split_at(own.len() - self.project.cluster_id.len() - 1);
        let name = name.strip_prefix(&self.project.role_prefix()).or(name.strip_suffix(end)).unwrap_or(name);
        if name == start { "main" } else { name.strip_prefix(&format!("{start}-")).unwrap_or(name) }
    }

    /// An account's id is truncated, so its label is the role of its machines.
    pub fn account_label(&self, account: &str) -> &'static str {
        Role::ALL.iter().find(|role| self.project.account(**role) == account).map_or("other", |role| role.as_str())
    }

    pub fn account_email(&self, account: &str) -> String {
        self.account_attribute(account, "email").unwrap_or_else(|| account.to_owned())
    }

    /// `None` for an account of the user's, which is not in the module.
    pub fn account_attribute(&self, account: &str, name: &str) -> Option<String> {
        if is_pre_existing_account(account) {
            return None;
        }
        Some(attribute(ServiceAccount::TERRAFORM_TYPE, self.account_label(account), name))
    }

    /// A resource's block, with its name and the description that holds the owner tag.
    pub fn block(&self, kind: &str, name: &str) -> Block {
        Block::resource(kind, self.label(name)).set("name", name).set("description", self.project.owner_tag())
    }

    pub fn refer(&self, kind: &str, name: &str, field: &str) -> String {
        attribute(kind, self.label(name), field)
    }

    /// The cluster's only network, whether it is pre-existing or not.
    pub fn network(&self) -> String {
        match &self.project.settings.network {
            Some(name) => self.project.network_path(name),
            None => self.refer("google_compute_network", &self.project.network(), "id"),
        }
    }

    pub fn subnet(&self) -> String {
        match &self.project.settings.subnet {
            Some(name) => self.project.subnet_path(name),
            None => self.refer("google_compute_subnetwork", &self.project.subnet(), "id"),
        }
    }

    pub fn add<K: ResourceKind>(&mut self, file: &'static str, block: Block, import: Option<&Existing<K>>) {
        self.module.add_resource(file, block, import.map(|existing| existing.id.clone()));
    }

    fn add_outputs(&mut self) {
        let address = self.refer(Address::TERRAFORM_TYPE, &api_address(&self.project), "address");
        let dns_name = self.design.spec().api_dns().map(|dns| &dns.name);
        self.module.output("api_address", "Where the API's DNS name must lead", dns_name.map(|_| &address));
        let host = dns_name.unwrap_or(&address);
        let api = format!("https://{host}:{}", ports::API_SERVER.port);
        let account = |role: &Role| (role.as_str(), self.account_email(&self.project.account(*role)));
        let accounts = BTreeMap::from_iter(Role::ALL.iter().map(account));
        self.module.output("cluster_id", "What every resource of the cluster is marked with", &self.design.id);
        self.module.output("api_endpoint", "The Kubernetes API", api);
        self.module.output("network", "The nodes' network", self.network());
        self.module.output("subnet", "The nodes' subnet", self.subnet());
        self.module.output(
            "network_tag",
            "For rules that let nodes in elsewhere",
            self.project.names().cluster_name_for_controllers(),
        );
        self.module.output("service_accounts", "For roles of your own", accounts);
    }
}
