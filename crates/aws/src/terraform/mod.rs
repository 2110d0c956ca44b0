//! The same resources, for Terraform's AWS provider.

mod access;
mod balancers;
mod machines;
mod network;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use keelyard_cloud::terraform::{Block, Module, attribute, call, live};
use keelyard_cloud::{Design, Image};
use keelyard_engine::{Key, Observed, Resource as _};
use keelyard_model::ports;
use serde_json::{Value, json};

use crate::kinds::balancer::{INTERNAL, PUBLIC};
use crate::kinds::{LoadBalancer, Vpc};
use crate::layout::note;
use crate::resource::Kind;
use crate::settle::image::Search;
use crate::{Handle, Resource};

struct Exporter<'a> {
    module: Module,
    design: &'a Design,
    lent: BTreeSet<Key>,
    /// The resource at hand: its name, and its handle if it is to be imported.
    name: String,
    existing: Option<&'a Handle>,
}

pub fn module(mut design: Design, region: &str, existing: &[Observed<Handle>]) -> Result<Module> {
    let mut module = Module::new("hashicorp/aws", ">= 6.46.0, < 7.0.0", |provider| provider.set("region", region));
    look_up_the_rest(&mut module, &mut design);
    let resources = crate::design::resources(&design)?;
    let lent = resources.iter().filter(|one| one.is_lent()).map(Resource::key).collect();
    let mut exporter = Exporter { module, design: &design, lent, name: String::new(), existing: None };
    for resource in &resources {
        let key = resource.key();
        exporter.existing = existing.iter().find(|one| one.key == key).map(|one| &one.outputs);
        exporter.name = key.name;
        exporter.export(resource);
    }
    exporter.outputs(&resources);
    Ok(exporter.module)
}

/// Fills what has not been settled with expressions.
fn look_up_the_rest(module: &mut Module, design: &mut Design) {
    let Design { blueprint, choices, .. } = design;
    let account = module.look_up(Block::data("aws_caller_identity", "current"), "account_id");
    choices.notes.entry(note::ACCOUNT.to_owned()).or_insert(account);
    for pool in choices.without_image(blueprint.spec()) {
        let Search { owner, filters } = Search::of(pool, pool.image.as_deref());
        let filters =
            filters.into_iter().map(|(name, value)| Block::new("filter").set("name", name).set("values", [value]));
        let image = Block::data("aws_ami", &pool.name).set("most_recent", owner.is_some());
        let image = image.set("owners", Vec::from_iter(owner)).nest_all(filters);
        let answer = json!({"device": image.attribute("root_device_name"), "id": module.look_up(image, "id")});
        let asked = Image::asked_by(pool);
        let pinned = module.pin(&format!("image-{}", pool.name), &asked, answer);
        let id = live(format!("{pinned}.id"));
        choices.notes.insert(note::boot_device(&id), live(format!("{pinned}.device")));
        choices.images.insert(pool.name.clone(), Image { asked, id });
    }
}

fn json_text(value: &Value) -> String {
    call("jsonencode", std::slice::from_ref(value))
}

impl Exporter<'_> {
    fn export(&mut self, resource: &Resource) {
        match resource {
            Resource::Lent(_) => {}
            Resource::Vpc(one) => self.vpc(one),
            Resource::InternetGateway(one) => self.internet_gateway(one),
            Resource::Subnet(one) => self.subnet(one),
            Resource::SubnetTag(one) => self.subnet_tag(one),
            Resource::RouteTable(one) => self.route_table(one),
            Resource::Address(one) => self.address(one),
            Resource::NatGateway(one) => self.nat_gateway(one),
            Resource::SecurityGroup(one) => self.security_group(one),
            Resource::Rule(one) => self.rule(one),
            Resource::LoadBalancer(one) => self.balancer(one),
            Resource::Listener(one) => self.listener(one),
            Resource::TargetGroup(one) => self.target_group(one),
            Resource::Target(one) => self.target(one),
            Resource::Role(one) => self.role(one),
            Resource::Policy(one) => self.policy(one),
            Resource::Profile(one) => self.profile(one),
            Resource::OidcProvider(one) => self.oidc_provider(one),
            Resource::Bucket(one) => self.bucket(one),
            Resource::Object(one) => self.object(one),
            Resource::Instance(one) => self.instance(one),
            Resource::Template(one) => self.template(one),
            Resource::Group(one) => self.group(one),
            Resource::Hook(one) => self.hook(one),
            Resource::Queue(one) => self.queue(one),
            Resource::EventRule(one) => self.event_rule(one),
        }
    }

    fn block(&self, kind: &str) -> Block {
        Block::resource(kind, &self.name)
    }

    /// An attribute of another block of the resource at hand.
    fn own(&self, kind: &str, name: &str) -> String {
        attribute(kind, &self.name, name)
    }

    fn add(&mut self, subject: &'static str, block: Block) {
        self.add_as(subject, block, |handle| handle.id.clone());
    }

    /// `id` gives what Terraform imports it by.
    fn add_as(&mut self, subject: &'static str, block: Block, id: impl FnOnce(&Handle) -> String) {
        self.module.add_resource(subject, block, self.existing.map(id));
    }

    /// The id of something that may be lent.
    fn id<K: Kind>(&self, kind: &str, name: &str) -> String {
        if self.lent.contains(&K::named(name)) { name.to_owned() } else { attribute(kind, name, "id") }
    }

    fn outputs(&mut self, resources: &[Resource]) {
        let has_public = resources.iter().any(|one| one.key() == LoadBalancer::named(PUBLIC));
        let host = attribute("aws_lb", if has_public { PUBLIC } else { INTERNAL }, "dns_name");
        let each = |kind: &str, of: &str, field: &str| {
            let names = resources.iter().map(Resource::key).filter(|key| key.kind == kind).map(|key| key.name);
            BTreeMap::from_iter(
                names
                    .filter(|name| !self.lent.contains(&Key::new(kind, name)))
                    .map(|name| (name.clone(), attribute(of, &name, field))),
            )
        };
        let vpc = resources.iter().map(Resource::key).find(|key| key.kind == Vpc::KIND);
        let outputs = [
            ("cluster_id", "What every resource of the cluster is tagged with", json!(self.design.id)),
            ("api_endpoint", "The Kubernetes API", json!(format!("https://{host}:{}", ports::API_SERVER.port))),
            ("vpc_id", "The nodes' VPC", json!(vpc.map(|key| self.id::<Vpc>("aws_vpc", &key.name)))),
            ("subnet_ids", "The cluster's own subnets", json!(each("subnet", "aws_subnet", "id"))),
            (
                "security_group_ids",
                "For rules that let nodes in elsewhere",
                json!(each("security-group", "aws_security_group", "id")),
            ),
            ("role_names", "For policies of your own", json!(each("role", "aws_iam_role", "name"))),
            ("scaling_group_names", "By pool", json!(each("scaling-group", "aws_autoscaling_group", "name"))),
        ];
        outputs.into_iter().for_each(|(name, description, value)| self.module.output(name, description, value));
    }
}
