//! The same resources, for Terraform's Google provider.

mod access;
mod machines;
mod network;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use keelyard_cloud::terraform::{Block, Module, attribute, live};
use keelyard_cloud::{Design, Image};
use keelyard_engine::{Observed, Resource as _};
use keelyard_model::ports;
use keelyard_spec::Role;

use crate::Resource;
use crate::design::{INTERNAL_API, PUBLIC_API};
use crate::home::Home;
use crate::resource::Compute;
use crate::settle::{family, image_path};

struct Exporter<'a> {
    module: Module,
    design: &'a Design,
    home: Home,
    /// By a template's name, its pool.
    pools: BTreeMap<String, String>,
    /// The resource at hand as it was found, if it is to be imported.
    existing: Option<&'a Resource>,
}

pub fn module(mut design: Design, existing: &[Observed<Resource>]) -> Result<Module> {
    for (key, value) in design.spec().pools.iter().map(Some).chain([None]).flat_map(|pool| design.labels(pool)) {
        // Each plan would replace the templates.
        anyhow::ensure!(
            !value.is_empty(),
            "Terraform's provider for Google loses labels without a value; give one to `{key}` in cloudLabels"
        );
    }
    let home = Home::new(design.spec(), &design.id)?;
    let settings = |provider: Block| {
        let provider = provider.set("project", &home.settings.project).set("region", &home.settings.region);
        // It would make another template out of one that is imported.
        provider.set("add_terraform_attribution_label", false)
    };
    let mut module = Module::new("hashicorp/google", ">= 7.33.0, < 8.0.0", settings);
    look_up_images(&mut module, &mut design, &home)?;
    let resources = crate::design::resources(&design)?;
    let groups = resources.iter().filter_map(|one| if let Resource::Group(group) = one { Some(group) } else { None });
    let pools =
        groups.flat_map(|group| group.templates.iter().map(|name| (name.clone(), group.pool.clone()))).collect();
    let mut exporter = Exporter { module, design: &design, home, pools, existing: None };
    for resource in resources.iter().filter(|one| !one.is_lent()) {
        exporter.existing = existing.iter().find(|one| one.key == resource.key()).map(|one| &one.outputs);
        exporter.export(resource);
    }
    exporter.outputs();
    Ok(exporter.module)
}

fn look_up_images(module: &mut Module, Design { blueprint, choices, .. }: &mut Design, home: &Home) -> Result<()> {
    for pool in choices.without_image(blueprint.spec()) {
        let wish = pool.image.clone().unwrap_or_else(|| family(pool.os, pool.arch));
        let path = image_path(&home.settings.project, &wish);
        let path = path.with_context(|| {
            format!("pool {}: `{wish}` is no image; use NAME, PROJECT/NAME or PROJECT/family/FAMILY", pool.name)
        })?;
        let asked = Image::asked_by(pool);
        let id = match Vec::from_iter(path.split('/'))[..] {
            [_, project, _, _, "family", family] => {
                let newest =
                    Block::data("google_compute_image", &pool.name).set("project", project).set("family", family);
                let answer = format!("projects/{project}/global/images/{}", module.look_up(newest, "name"));
                live(module.pin(&format!("image-{}", pool.name), &asked, answer))
            }
            _ => path,
        };
        choices.images.insert(pool.name.clone(), Image { asked, id });
    }
    Ok(())
}

impl Exporter<'_> {
    fn export(&mut self, resource: &Resource) {
        match resource {
            Resource::Network(one) => self.network(one),
            Resource::Subnet(one) => self.subnet(one),
            Resource::Router(one) => self.router(one),
            Resource::Address(one) => self.address(one),
            Resource::Firewall(one) => self.firewall(one),
            Resource::HealthCheck(one) => self.health_check(one),
            Resource::InstanceGroup(one) => self.instance_group(one),
            Resource::BackendService(one) => self.backend_service(one),
            Resource::ForwardingRule(one) => self.forwarding_rule(one),
            Resource::Instance(one) => self.instance(one),
            Resource::Template(one) => self.template(one),
            Resource::Group(one) => self.group(one),
            Resource::Account(one) => self.account(one),
            Resource::Role(one) => self.role(one),
            Resource::Binding(one) => self.binding(one),
        }
    }

    /// A name without what all of the cluster's share.
    fn short<'n>(&self, name: &'n str) -> &'n str {
        let own = self.home.name("");
        let (start, end) = own.split_at(own.len() - self.home.id.len() - 1);
        let name = name.strip_prefix(&self.home.role_prefix()).or(name.strip_suffix(end)).unwrap_or(name);
        if name == start { "main" } else { name.strip_prefix(&format!("{start}-")).unwrap_or(name) }
    }

    /// With its name, and the description that says whose it is.
    fn block(&self, kind: &str, name: &str) -> Block {
        Block::resource(kind, self.short(name)).set("name", name).set("description", self.home.mark())
    }

    fn refer(&self, kind: &str, name: &str, field: &str) -> String {
        attribute(kind, self.short(name), field)
    }

    fn add(&mut self, subject: &'static str, block: Block, one: &dyn Compute) {
        self.add_as(subject, block, one.path(&self.home));
    }

    fn add_as(&mut self, subject: &'static str, block: Block, id: String) {
        self.module.add_resource(subject, block, self.existing.map(|_| id));
    }

    fn outputs(&mut self) {
        let api = self.home.name(if self.home.settings.common.private_api { INTERNAL_API } else { PUBLIC_API });
        let api =
            format!("https://{}:{}", self.refer("google_compute_address", &api, "address"), ports::API_SERVER.port);
        let accounts =
            BTreeMap::from_iter(Role::ALL.iter().map(|role| (role.as_str(), self.email(&self.home.account(*role)))));
        self.module.output("cluster_id", "What every resource of the cluster is marked with", &self.design.id);
        self.module.output("api_endpoint", "The Kubernetes API", api);
        self.module.output("network", "The nodes' network", self.network_link());
        self.module.output("subnet", "The nodes' subnet", self.subnet_link());
        self.module.output("network_tag", "For rules that let nodes in elsewhere", self.home.names().for_controllers());
        self.module.output("service_accounts", "For roles of your own", accounts);
    }
}
