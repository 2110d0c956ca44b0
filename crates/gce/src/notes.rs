//! What state keeps for a cluster on GCE besides its slots and images.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use keelyard_cloud::Note;

use crate::kinds::dns_record::DnsName;

/// The address of the internal load balancer. A cluster has it from its first `apply` on.
pub const INTERNAL_ADDRESS: Note<Ipv4Addr> = Note::new("internalAddress");

/// Present if a NAT gateway of the user's covers the subnet. Google allows no second one.
pub const HAS_PRE_EXISTING_NAT: Note<bool> = Note::new("natIsLent");

/// The zones in which the cluster has or may have managed groups. State from the first release lacks it.
pub const GROUP_ZONES: Note<BTreeSet<String>> = Note::new("groupZones");

/// The user's service accounts whose policies may hold a binding of the cluster's.
pub const PRE_EXISTING_ACCOUNTS: Note<BTreeSet<String>> = Note::new("usersAccounts");

/// Where the cluster may have a DNS record.
pub const DNS_NAMES: Note<BTreeSet<DnsName>> = Note::new("dnsNames");
