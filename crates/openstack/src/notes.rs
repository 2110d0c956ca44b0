//! What is looked up once and kept in state. The keys and their types are a stored format.

use ipnet::Ipv4Net;
use keelyard_cloud::{Note, NoteMap};
use keelyard_spec::Pool;

pub const PROJECT: Note<String> = Note::new("project");
pub const REGION: Note<String> = Note::new("region");

/// The id of the network that floating IPs come from, if the cluster has one.
pub const EXTERNAL_NETWORK: Note<Option<String>> = Note::new("externalNetwork");
/// What the spec said when [`EXTERNAL_NETWORK`] was looked up.
pub const EXTERNAL_NETWORK_REQUESTED: Note<Option<String>> = Note::new("externalNetworkAsked");

/// The id of the subnet of `networkId` that the nodes are in.
pub const SUBNET: Note<String> = Note::new("subnet");
pub const SUBNET_RANGE: Note<Ipv4Net> = Note::new("subnetRange");
/// Set if `networkId` is another project's, where Neutron chooses the nodes' addresses.
pub const SHARED_NETWORK: Note<bool> = Note::new("sharedNetwork");
/// Set if servers on the subnet may find no metadata service. The spec's `configDrive` overrides it.
pub const CONFIG_DRIVE: Note<bool> = Note::new("configDrive");

/// Octavia's provider, if the cluster has a load balancer.
pub const LOAD_BALANCER: Note<Option<String>> = Note::new("loadBalancer");
/// Set while the cluster has no load balancer for a reason that may change: the spec says `none`, or Octavia denies
/// access.
pub const LOAD_BALANCER_POSTPONED: Note<bool> = Note::new("loadBalancerPostponed");
/// Set if the API's listener lets in the address of the cluster's own router. The first release's clusters lack it.
pub const LISTENER_ALLOWS_ROUTER: Note<bool> = Note::new("listenerAllowsRouter");

/// Cinder's zones, if they included all of the cluster's when it was created.
pub const VOLUME_ZONES: Note<Vec<String>> = Note::new("volumeZones");

/// Set once the spec has named a DNS zone. It stays, since a record may outlive that setting.
pub const USED_DESIGNATE: Note<bool> = Note::new("usedDesignate");

// Each of these holds an id, under the name that the spec gives.
pub const FLAVORS: NoteMap<String> = NoteMap::new("flavor:");
pub const SECURITY_GROUPS: NoteMap<String> = NoteMap::new("securityGroup:");
pub const LOAD_BALANCER_FLAVORS: NoteMap<String> = NoteMap::new("loadBalancerFlavor:");
pub const DNS_ZONES: NoteMap<String> = NoteMap::new("dnsZone:");

pub fn flavor(pool: &Pool) -> Note<String> {
    FLAVORS.of(flavor_name(pool))
}

/// The spec's reader requires a `machineType` on OpenStack.
pub fn flavor_name(pool: &Pool) -> &str {
    pool.machine_type.as_deref().unwrap_or_default()
}
