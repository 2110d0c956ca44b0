//! The module that the kinds add their blocks to, with its lookups and outputs.

use std::collections::BTreeMap;

use anyhow::Result;
use keelyard_cloud::terraform::{Block, Module, address, attribute};
use keelyard_cloud::{CloudChoices, CloudDesign, Existing, Imports, Note, Outputs, PinnedImage, ResourceKind};
use keelyard_engine::{ObservedResource, Resource as _, ResourceKey};
use keelyard_model::ports;
use keelyard_spec::{OpenstackProvider, Spec};

use crate::design::{self, DEFAULT_PROVIDER, absolute_name};
use crate::kinds::{API, FloatingIp, LoadBalancer, NODES, Network, Port, Resource, RouterInterface, SecurityGroup};
use crate::{is_uuid, notes, ownership, settings};

/// The names of the module's files.
pub mod file {
    pub const NETWORK: &str = "network";
    pub const FIREWALL: &str = "firewall";
    pub const MACHINES: &str = "machines";
    pub const LOAD_BALANCER: &str = "load-balancer";
}

pub struct Exporter<'a> {
    pub(crate) module: Module,
    pub(crate) cluster_id: &'a str,
}

/// A resource's block. Of all that it waits for, only the router's interface and the ports need a `depends_on`.
pub fn block(terraform_type: &str, logical_name: &str, waits_for: &[ResourceKey]) -> Block {
    let awaited = waits_for.iter().filter_map(|key| match key.kind.as_str() {
        RouterInterface::KIND => Some(address(RouterInterface::TERRAFORM_TYPE, &key.name)),
        Port::KIND => Some(address(Port::TERRAFORM_TYPE, &key.name)),
        _ => None,
    });
    Block::resource(terraform_type, logical_name).set("depends_on", Vec::from_iter(awaited))
}

impl Exporter<'_> {
    /// A [`block`] with a name, and the description that holds the owner tag.
    pub(crate) fn owned_block(
        &self,
        terraform_type: &str,
        logical_name: &str,
        name: &str,
        waits_for: &[ResourceKey],
    ) -> Block {
        let description = ownership::description(self.cluster_id, logical_name);
        block(terraform_type, logical_name, waits_for).set("name", name).set("description", description)
    }

    pub(crate) fn add<K: ResourceKind>(&mut self, file: &'static str, block: Block, import: Option<&Existing<K>>) {
        self.module.add_resource(file, block, import.map(|existing| existing.id.clone()));
    }

    fn add_outputs(&mut self, resources: &[Resource], cloud: &OpenstackProvider) {
        let each = |kind: &str, terraform_type: &str, field: &str| -> BTreeMap<String, String> {
            let keys = resources.iter().map(|resource| resource.key()).filter(|key| key.kind == kind);
            keys.map(|key| (key.name.clone(), attribute(terraform_type, &key.name, field))).collect()
        };
        let floating_ips = each(FloatingIp::KIND, FloatingIp::TERRAFORM_TYPE, "address");
        let virtual_ip = each(LoadBalancer::KIND, LoadBalancer::TERRAFORM_TYPE, "vip_address").remove(API);
        let own_name = cloud.common.api_dns.as_ref().map(|dns| dns.name.clone());
        let host = own_name.or(floating_ips.get(API).cloned()).or(virtual_ip);
        let endpoint = host.map(|host| format!("https://{host}:{}", ports::API_SERVER.port));
        let network = cloud.network_id.clone().unwrap_or_else(|| attribute(Network::TERRAFORM_TYPE, NODES, "id"));
        let groups = each(SecurityGroup::KIND, SecurityGroup::TERRAFORM_TYPE, "id");

        self.module.output("cluster_id", "What every resource of the cluster is marked with", self.cluster_id);
        self.module.output("api_endpoint", "The Kubernetes API", endpoint);
        self.module.output("floating_ips", "Of the API and the control plane", floating_ips);
        self.module.output("network_id", "The nodes' network", network);
        self.module.output("security_group_ids", "For rules that let nodes in elsewhere", groups);
    }
}

pub fn module(mut design: CloudDesign, existing: &[ObservedResource<Outputs>]) -> Result<Module> {
    let cloud = settings(design.spec())?.clone();
    // An older provider cannot set a load balancer's zone.
    let versions = if cloud.load_balancer.zone.is_some() { ">= 1.41.0, < 4.0.0" } else { ">= 1.31.0, < 4.0.0" };
    let source = "terraform-provider-openstack/openstack";
    let mut module = Module::new(source, versions, |provider| provider.set("cloud", &cloud.cloud));
    add_lookups(&mut module, design.blueprint.spec(), &mut design.choices)?;

    let resources = design::resources(&design)?;
    let imports = Imports::new(existing);
    let mut exporter = Exporter { module, cluster_id: &design.id };
    for resource in &resources {
        resource.export(&imports, &mut exporter);
    }
    exporter.add_outputs(&resources, &cloud);
    Ok(exporter.module)
}

/// Fills in an expression for whatever keelyard has not looked up.
fn add_lookups(module: &mut Module, spec: &Spec, choices: &mut CloudChoices) -> Result<()> {
    let cloud = settings(spec)?;
    for pool in choices.pools_without_image(spec) {
        let id = id_by_name(module, "openstack_images_image_v2", pool.image.as_deref().unwrap_or_default());
        choices.images.insert(pool.name.clone(), PinnedImage { requested: PinnedImage::requested_by(pool), id });
    }

    let mut named: Vec<(Note<String>, &str, String)> = Vec::new();
    for pool in &spec.pools {
        named.push((notes::flavor(pool), "openstack_compute_flavor_v2", notes::flavor_name(pool).to_owned()));
    }
    for requested in cloud.security_groups.control_plane.iter().chain(&cloud.security_groups.workers) {
        named.push((notes::SECURITY_GROUPS.of(requested), SecurityGroup::TERRAFORM_TYPE, requested.clone()));
    }
    if let Some(requested) = &cloud.load_balancer.flavor {
        named.push((notes::LOAD_BALANCER_FLAVORS.of(requested), "openstack_lb_flavor_v2", requested.clone()));
    }
    if let Some(requested) = spec.api_dns().and_then(|dns| dns.zone.as_ref()) {
        let name = if is_uuid(requested) { requested.clone() } else { absolute_name(requested) };
        named.push((notes::DNS_ZONES.of(requested), "openstack_dns_zone_v2", name));
    }
    for (note, terraform_type, requested) in named {
        if !choices.has(&note) {
            choices.set(&note, id_by_name(module, terraform_type, &requested))?;
        }
    }

    if !choices.has(&notes::EXTERNAL_NETWORK) {
        let id = match &cloud.external_network {
            Some(requested) => id_by_name(module, Network::TERRAFORM_TYPE, requested),
            None => module.look_up(Block::data(Network::TERRAFORM_TYPE, "external").set("external", true), "id"),
        };
        choices.set(&notes::EXTERNAL_NETWORK, Some(id))?;
    }
    if !choices.has(&notes::LOAD_BALANCER) {
        choices.set(&notes::LOAD_BALANCER, Some(DEFAULT_PROVIDER.to_owned()))?;
    }
    Ok(())
}

fn id_by_name(module: &mut Module, terraform_type: &str, requested: &str) -> String {
    // A flavor's id may be a number.
    if is_uuid(requested) || requested.parse::<u32>().is_ok() {
        return requested.to_owned();
    }
    module.look_up(Block::data(terraform_type, requested).set("name", requested), "id")
}
