//! The workers' scaling group, and the join service that sets up its members.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::rc::Rc;

use keelyard_kube::Node;
use keelyard_kube::k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use keelyard_provider::{NodeEndpoint, ScalingGroupMember, ScalingGroups};
use keelyard_spec::{Arch, Role};

use super::{ComponentConfig, Credentials, Machine, NodeObject, Power, World};

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub size: u32,
    pub image: String,
    /// Whether each member has been detached.
    pub members: BTreeMap<String, bool>,
    pub zones: Vec<String>,
    /// The zone of each member that the group has ever started.
    placements: BTreeMap<String, String>,
    launched: u32,
}

/// What a control-plane node gives the members that join.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub kubelet: ComponentConfig,
    pub api_servers: Rc<BTreeSet<String>>,
    /// With the pool's labels and taints.
    pub node: Rc<Node>,
}

/// Every machine's name ends in a number, which gives its address.
pub fn address_of(name: &str) -> Ipv4Addr {
    let (pool, number) = name.rsplit_once('-').unwrap();
    let network = if pool == "control" { 1 } else { 2 };
    Ipv4Addr::from(u32::from(Ipv4Addr::new(10, network, 0, 0)) + number.parse::<u32>().unwrap())
}

impl Group {
    pub fn new(size: u32, image: String) -> Self {
        Self { size, image, members: BTreeMap::new(), zones: Vec::new(), placements: BTreeMap::new(), launched: 0 }
    }

    /// How many of the members that it counts are in each of its zones.
    pub fn spread(&self) -> Vec<usize> {
        let counted = || self.members.iter().filter(|(_, is_detached)| !**is_detached);
        self.zones.iter().map(|zone| counted().filter(|(name, _)| self.placements[*name] == *zone).count()).collect()
    }

    pub fn zone_of(&self, member: &str) -> &str {
        &self.placements[member]
    }
}

impl World {
    pub fn place_of(node: keelyard_spec::DesiredNode) -> NodeEndpoint {
        NodeEndpoint { address: address_of(&node.name), node, ssh_ports: Vec::new() }
    }

    pub fn provider_id(name: &str) -> String {
        format!("sim:///{name}")
    }

    /// Lists the groups as the cloud would once the group has this image and at least this size.
    pub fn groups(&self, image: &str, size: u32) -> ScalingGroups {
        let Some(group) = &self.group else { return ScalingGroups::default() };
        let member = |(name, is_detached): (&String, &bool)| {
            let node = keelyard_spec::DesiredNode {
                name: name.clone(),
                pool: "workers".to_owned(),
                role: Role::Worker,
                arch: Arch::Amd64,
                host: None,
            };
            ScalingGroupMember {
                place: Self::place_of(node),
                provider_id: Self::provider_id(name),
                zone: Some(group.zone_of(name).to_owned()),
                is_outdated: self.machines[name].image != image,
                is_detached: *is_detached,
            }
        };
        let sizes = [("workers".to_owned(), group.size.max(size))].into();
        ScalingGroups { members: group.members.iter().map(member).collect(), sizes }
    }

    pub(super) fn fill_group(&mut self) {
        let Some(group) = &mut self.group else { return };
        let counted = group.members.values().filter(|is_detached| !**is_detached).count() as u32;
        let mut spread = if counted < group.size { group.spread() } else { Vec::new() };
        for _ in counted..group.size {
            group.launched += 1;
            let name = format!("member-{}", group.launched);
            // As on AWS, a new member starts in a zone that has the fewest.
            let emptiest = (0..spread.len()).min_by_key(|zone| spread[*zone]).unwrap();
            spread[emptiest] += 1;
            group.placements.insert(name.clone(), group.zones[emptiest].clone());
            self.machines.insert(name.clone(), Machine::new(address_of(&name), group.image.clone()));
            group.members.insert(name, false);
        }
        let is_joining =
            |name: &&String| self.machines[*name].kubelet.is_none() && self.machines[*name].power == Power::Running;
        let joining: Vec<_> = group.members.keys().filter(is_joining).cloned().collect();
        joining.iter().for_each(|name| self.join(name));
    }

    fn join(&mut self, name: &str) {
        let offering = self.control_plane().filter(|(name, _)| self.serves_api(name));
        // Any node may answer, so the worst case is the one with the newest kubelet.
        let offer = offering.filter_map(|(_, machine)| machine.offer.clone()).max_by_key(|offer| offer.kubelet.version);
        let Some((offer, etcd)) = offer.zip(self.serving_etcd()) else { return };
        if self.etcds[etcd].database.is_out_of_space {
            return;
        }
        let credentials = Credentials { issued: self.now(), ..offer.kubelet.credentials };
        let machine = self.machine(name);
        machine.blobs.insert(offer.kubelet.version);
        machine.installed = Some(offer.kubelet.version);
        machine.api_servers = offer.api_servers;
        machine.has_runtime = true;
        machine.credentials = Some(credentials);
        machine.kubelet = Some(ComponentConfig { credentials, ..offer.kubelet });

        let [_, _, high, low] = machine.address.octets();
        let mut node = Node::clone(&offer.node);
        node.metadata.name = Some(name.to_owned());
        node.metadata.creation_timestamp = Some(Time(self.now()));
        let spec = node.spec.get_or_insert_default();
        spec.pod_cidr = Some(format!("100.{}.{low}.0/24", 64 + high));
        spec.provider_id = Some(Self::provider_id(name));
        self.etcds[etcd].database.nodes.insert(name.to_owned(), NodeObject::new(node));
    }
}
