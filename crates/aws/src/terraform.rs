//! The Terraform module: the exporter that the kinds write to, the module's lookups, and its outputs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use keelyard_cloud::terraform::{Block, Module, address, attribute, function_call, raw_expression};
use keelyard_cloud::{CloudDesign, Existing, Imports, Outputs, PinnedImage, ResourceKind};
use keelyard_engine::{ObservedResource, Resource as _, ResourceKey};
use keelyard_model::ports;
use serde_json::{Value, json};

use crate::kinds::{AutoScalingGroup, IamRole, SecurityGroup, Subnet, Vpc, load_balancer};
use crate::resolve::image::ImageSearch;
use crate::{Resource, design, notes, settings_of};

// The names of the module's files.
pub const NETWORK: &str = "network";
pub const FIREWALL: &str = "firewall";
pub const ROLES: &str = "roles";
pub const IRSA: &str = "irsa";
pub const BALANCERS: &str = "load-balancers";
pub const CONTROL_PLANE: &str = "control-plane";
pub const WORKERS: &str = "workers";
pub const INTERRUPTIONS: &str = "interruptions";

pub struct Exporter {
    pub module: Module,
    pre_existing: BTreeSet<ResourceKey>,
    /// The name of the resource that is being exported.
    name: String,
    /// The route table of each of the cluster's own subnets.
    route_tables: BTreeMap<String, String>,
}

pub fn module(mut design: CloudDesign, existing: &[ObservedResource<Outputs>]) -> Result<Module> {
    let region = settings_of(design.spec())?.region.clone();
    let mut module = Module::new("hashicorp/aws", ">= 6.46.0, < 7.0.0", |provider| provider.set("region", region));
    add_lookups(&mut module, &mut design)?;
    let resources = design::resources(&design)?;
    let pre_existing = resources.iter().filter(|resource| resource.is_pre_existing()).map(Resource::key).collect();
    let route_tables = resources.iter().filter_map(|resource| match resource {
        Resource::Subnet(subnet) => Some((subnet.name(), subnet.route_table.clone())),
        _ => None,
    });
    let mut exporter = Exporter { module, pre_existing, name: String::new(), route_tables: route_tables.collect() };
    let imports = Imports::new(existing);
    for resource in &resources {
        exporter.name = resource.key().name;
        resource.export(&imports, &mut exporter);
    }
    exporter.add_outputs(&design, &resources)?;
    Ok(exporter.module)
}

/// Fills what has not been resolved with expressions.
fn add_lookups(module: &mut Module, design: &mut CloudDesign) -> Result<()> {
    let CloudDesign { blueprint, choices, .. } = design;
    let account = module.look_up(Block::data("aws_caller_identity", "current"), "account_id");
    if !choices.has(&notes::ACCOUNT) {
        choices.set(&notes::ACCOUNT, account)?;
    }
    for pool in choices.pools_without_image(blueprint.spec()) {
        let ImageSearch { owner, filters } = ImageSearch::of(pool, pool.image.as_deref());
        let filters =
            filters.into_iter().map(|(name, value)| Block::new("filter").set("name", name).set("values", [value]));
        let image = Block::data("aws_ami", &pool.name).set("most_recent", owner.is_some());
        let image = image.set("owners", Vec::from_iter(owner)).nest_all(filters);
        let answer = json!({"device": image.attribute("root_device_name"), "id": module.look_up(image, "id")});
        let requested = PinnedImage::requested_by(pool);
        let pinned = module.pin(&format!("image-{}", pool.name), &requested, answer);
        let id = raw_expression(format!("{pinned}.id"));
        choices.set(&notes::BOOT_DEVICES.of(&id), raw_expression(format!("{pinned}.device")))?;
        choices.images.insert(pool.name.clone(), PinnedImage { requested, id });
    }
    Ok(())
}

pub fn json_text(value: &Value) -> String {
    function_call("jsonencode", std::slice::from_ref(value))
}

/// The route that public resources depend on, since AWS creates none in a VPC that has no internet gateway yet.
pub fn internet_route() -> String {
    address("aws_route", design::PUBLIC_ROUTES)
}

impl Exporter {
    /// A block of this type for the resource that is being exported.
    pub fn block(&self, kind: &str) -> Block {
        Block::resource(kind, &self.name)
    }

    /// Adds a block that Terraform imports by the resource's id.
    pub fn add<K: ResourceKind>(&mut self, file: &'static str, block: Block, import: Option<&Existing<K>>) {
        self.add_as(file, block, import.map(|existing| existing.id.clone()));
    }

    pub fn add_as(&mut self, file: &'static str, block: Block, import_id: Option<String>) {
        self.module.add_resource(file, block, import_id);
    }

    /// Whether the module has a block for it.
    pub fn is_own<K: ResourceKind>(&self, name: &str) -> bool {
        !self.pre_existing.contains(&K::key(name))
    }

    /// The id of a resource. The name of one that is pre-existing is its id.
    pub fn id<K: ResourceKind>(&self, kind: &str, name: &str) -> String {
        if self.is_own::<K>(name) { attribute(kind, name, "id") } else { name.to_owned() }
    }

    pub fn vpc_id(&self, name: &str) -> String {
        self.id::<Vpc>("aws_vpc", name)
    }

    pub fn subnet_id(&self, name: &str) -> String {
        self.id::<Subnet>("aws_subnet", name)
    }

    pub fn subnet_ids(&self, names: &BTreeSet<String>) -> Vec<String> {
        names.iter().map(|name| self.subnet_id(name)).collect()
    }

    /// The blocks that give these subnets their default route. A machine that boots before them cannot install its
    /// packages.
    pub fn routes_of<'s>(&self, subnets: impl IntoIterator<Item = &'s String>) -> BTreeSet<String> {
        let mut blocks = BTreeSet::new();
        for (subnet, table) in subnets.into_iter().filter_map(|name| self.route_tables.get_key_value(name)) {
            blocks.extend([address("aws_route_table_association", subnet), address("aws_route", table)]);
        }
        blocks
    }

    pub fn security_group_ids(&self, names: &BTreeSet<String>) -> Vec<String> {
        names.iter().map(|name| self.id::<SecurityGroup>("aws_security_group", name)).collect()
    }

    fn add_outputs(&mut self, design: &CloudDesign, resources: &[Resource]) -> Result<()> {
        let settings = &settings_of(design.spec())?.common;
        let balancer = attribute("aws_lb", load_balancer::for_users(settings.private_api), "dns_name");
        let host = settings.api_dns.as_ref().map_or(&balancer, |dns| &dns.name);
        let keys = Vec::from_iter(resources.iter().map(Resource::key));
        let each = |kind: &str, block: &str, field: &str| {
            let own = keys.iter().filter(|key| key.kind == kind && !self.pre_existing.contains(*key));
            json!(BTreeMap::from_iter(own.map(|key| (&key.name, attribute(block, &key.name, field)))))
        };
        let vpc = keys.iter().find(|key| key.kind == Vpc::KIND).map(|key| self.vpc_id(&key.name));
        let outputs = [
            ("cluster_id", "What every resource of the cluster is tagged with", json!(design.id)),
            ("api_endpoint", "The Kubernetes API", json!(format!("https://{host}:{}", ports::API_SERVER.port))),
            (
                "api_dns_target",
                "What the API's DNS name must lead to",
                json!(settings.api_dns.as_ref().map(|_| &balancer)),
            ),
            ("vpc_id", "The nodes' VPC", json!(vpc)),
            ("subnet_ids", "The cluster's own subnets", each(Subnet::KIND, "aws_subnet", "id")),
            (
                "security_group_ids",
                "For rules that let nodes in elsewhere",
                each(SecurityGroup::KIND, "aws_security_group", "id"),
            ),
            ("role_names", "For policies of your own", each(IamRole::KIND, "aws_iam_role", "name")),
            ("scaling_group_names", "By pool", each(AutoScalingGroup::KIND, "aws_autoscaling_group", "name")),
        ];
        for (name, description, value) in outputs {
            self.module.output(name, description, value);
        }
        Ok(())
    }
}
