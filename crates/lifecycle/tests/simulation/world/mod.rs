//! A cluster in memory: state, machines, etcd, the API's objects and a scaling group.
//!
//! It follows the rules of the real parts that matter to the order of steps. A static pod changes only while its
//! kubelet runs, an API server needs its own etcd member, and etcd needs a majority of its voters.

mod etcd;
mod group;
mod machine;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::Bound::{Included, Unbounded};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use keelyard_kube::Node;
use keelyard_kube::node::EXCLUSION_ANNOTATION;
use keelyard_lifecycle::record::ClusterRecord;
use keelyard_lifecycle::snapshot::CaRotationStep;
use keelyard_spec::Version;

pub use self::etcd::{Database, Etcd};
pub use self::group::{Group, Offer};
pub use self::machine::{ComponentConfig, Credentials, DesiredMachine, Machine, Power};
use crate::shape::Platform;

#[derive(Clone, Debug, PartialEq)]
pub struct World {
    pub platform: Platform,
    pub machines: BTreeMap<String, Machine>,
    /// Every etcd cluster that has existed. A member's data names its own by position.
    pub etcds: Vec<Etcd>,
    pub group: Option<Group>,
    pub keys: Option<Keys>,
    pub record: Option<Rc<ClusterRecord>>,
    /// Time passes only before a renewal of certificates, and in a wait that times out.
    pub minutes: i64,
    /// The cloud reports every machine as different from what was asked for.
    pub misreports_machines: bool,
    /// This machine dies as soon as any node is uncordoned.
    pub dies_in_the_roll: Option<String>,
    /// The cloud has withdrawn this image.
    pub missing_image: Option<String>,
    /// The CSI driver fails to detach a volume from this node.
    pub has_stuck_volume: Option<String>,
    /// No backup can be written.
    pub lacks_bucket: bool,
    /// The id of the former cluster whose volumes this one may use.
    pub adopted_volumes: Option<String>,
}

/// The CAs in state, each as a number.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keys {
    pub signer: u32,
    pub also_trusted: Option<u32>,
    pub rotation: Option<CaRotationStep>,
}

pub struct ApiServer {
    pub node: String,
    pub version: Version,
    pub credentials: Credentials,
}

/// A Node in the API.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeObject {
    /// As keelyard or the join service wrote it, without a status.
    pub written: Rc<Node>,
    pub is_cordoned: bool,
    /// keelyard has taken it out of the load balancers.
    pub is_excluded: bool,
    pub has_attached_volume: bool,
    /// `None` until a kubelet has reported.
    pub status: Option<NodeStatus>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeStatus {
    pub version: Version,
    pub address: Ipv4Addr,
    /// `True`, `False` or `Unknown`.
    pub ready: &'static str,
}

impl World {
    pub fn new(platform: Platform) -> Self {
        Self {
            platform,
            machines: BTreeMap::new(),
            etcds: Vec::new(),
            group: None,
            keys: None,
            record: None,
            minutes: 0,
            misreports_machines: false,
            dies_in_the_roll: None,
            missing_image: None,
            has_stuck_volume: None,
            lacks_bucket: false,
            adopted_volumes: None,
        }
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(1000 + self.minutes)
    }

    pub fn machine(&mut self, name: &str) -> &mut Machine {
        self.machines.get_mut(name).unwrap_or_else(|| panic!("there is no machine {name}"))
    }

    /// The control-plane machines, whose names sort before all others.
    pub fn control_plane(&self) -> impl Iterator<Item = (&String, &Machine)> {
        self.machines.iter().take_while(|(name, _)| name.starts_with("control"))
    }

    /// Whether this node's API server runs, and can reach a quorum through its own member.
    pub fn serves_api(&self, name: &str) -> bool {
        self.machines.get(name).is_some_and(|machine| machine.running_api_server.is_some()) && self.has_quorum_on(name)
    }

    /// The etcd cluster behind the API.
    pub fn serving_etcd(&self) -> Option<usize> {
        let (_, machine) = self.control_plane().find(|(name, _)| self.serves_api(name))?;
        machine.etcd_data.as_ref().map(|data| data.cluster)
    }

    pub fn database(&self) -> Option<&Database> {
        Some(&self.etcds[self.serving_etcd()?].database)
    }

    /// Lets kubelets, etcd and the scaling group do all that they do by themselves.
    pub fn reconcile(&mut self) {
        self.machines.values_mut().for_each(Machine::run_static_pods);
        self.replicate();
        self.fill_group();
        self.report_statuses(None);
    }

    /// Updates the status of one Node, or of all.
    pub fn report_statuses(&mut self, only: Option<&str>) {
        let Some(etcd) = self.serving_etcd() else { return };
        let servers = self.api_servers();
        let database = &mut self.etcds[etcd].database;
        if database.is_out_of_space {
            return;
        }
        let ready = if database.addons.is_some() { "True" } else { "False" };
        let names = only.map_or((Unbounded, Unbounded), |name| (Included(name), Included(name)));
        for (name, object) in database.nodes.range_mut::<str, _>(names) {
            let reporting = self.machines.get(name).filter(|machine| machine.reaches_any_of(&servers));
            if let Some((machine, kubelet)) = reporting.and_then(|machine| Some((machine, machine.kubelet.as_ref()?))) {
                object.status = Some(NodeStatus { version: kubelet.version, address: machine.address, ready });
            } else if let Some(status) = &mut object.status {
                status.ready = "Unknown";
            }
        }
    }

    /// The API servers that are serving.
    pub fn api_servers(&self) -> Vec<ApiServer> {
        let with_quorum: Vec<_> = (0..self.etcds.len()).filter(|cluster| self.has_quorum(*cluster)).collect();
        let serving = |(name, machine): (&String, &Machine)| {
            let ComponentConfig { version, credentials, .. } = *machine.running_api_server.as_ref()?;
            let has_etcd = with_quorum.iter().any(|cluster| self.is_running_voter(*cluster, name));
            has_etcd.then(|| ApiServer { node: name.clone(), version, credentials })
        };
        self.control_plane().filter_map(serving).collect()
    }

    pub fn reaches_api(&self, machine: &Machine) -> bool {
        machine.reaches_any_of(&self.api_servers())
    }

    /// The nodes that are Ready and take pods.
    pub fn schedulable_nodes(&self) -> BTreeSet<&str> {
        let nodes = self.database().into_iter().flat_map(|database| &database.nodes);
        nodes.filter(|(_, object)| object.is_ready() && !object.is_cordoned).map(|(name, _)| name.as_str()).collect()
    }
}

impl NodeObject {
    pub fn new(written: Node) -> Self {
        Self {
            written: Rc::new(written),
            is_cordoned: false,
            is_excluded: false,
            has_attached_volume: false,
            status: None,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready == "True")
    }

    /// The Node as the API lists it.
    pub fn to_node(&self) -> Node {
        use keelyard_kube::k8s_openapi::api::core::v1 as api;

        let mut node = Node::clone(&self.written);
        if self.is_cordoned {
            node.spec.get_or_insert_default().unschedulable = Some(true);
            node.metadata.annotations.get_or_insert_default().insert(CORDONED.to_owned(), "true".to_owned());
        }
        if self.is_excluded {
            let since = Timestamp::UNIX_EPOCH.to_string();
            node.metadata.annotations.get_or_insert_default().insert(EXCLUSION_ANNOTATION.to_owned(), since);
        }
        node.status = self.status.as_ref().map(|status| {
            let address = api::NodeAddress { type_: "InternalIP".to_owned(), address: status.address.to_string() };
            let ready = api::NodeCondition { type_: "Ready".into(), status: status.ready.into(), ..Default::default() };
            let kubelet_version = format!("v{}", status.version);
            api::NodeStatus {
                addresses: Some(vec![address]),
                conditions: Some(vec![ready]),
                volumes_attached: self.has_attached_volume.then(|| vec![Default::default()]),
                node_info: Some(api::NodeSystemInfo { kubelet_version, ..Default::default() }),
                ..Default::default()
            }
        });
        node
    }

    /// Takes what keelyard wrote over a listed Node. The cordon and the status are not its to write.
    pub fn update(&mut self, mut written: Node) {
        written.spec.get_or_insert_default().unschedulable = None;
        written.metadata.annotations.get_or_insert_default().remove(CORDONED);
        written.metadata.annotations.get_or_insert_default().remove(EXCLUSION_ANNOTATION);
        self.written = Rc::new(written);
    }
}

const CORDONED: &str = "keelyard.io/cordoned";

impl Keys {
    pub fn advance(&mut self, to: Option<CaRotationStep>) {
        assert_eq!(to, CaRotationStep::after(self.rotation), "the rotation of the CAs skips a step");
        match (to, &mut self.also_trusted) {
            (Some(CaRotationStep::TrustNew), other) => *other = Some(self.signer + 1),
            (Some(CaRotationStep::SignWithNew), Some(other)) => std::mem::swap(&mut self.signer, other),
            (_, other) => *other = None,
        }
        self.rotation = to;
    }
}
