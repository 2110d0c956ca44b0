//! Addresses for Services of type LoadBalancer, and the loopback ports that are forwarded to them.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::syntax::{self, InvalidValue};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LoadBalancer {
    /// Whether keelyard gives addresses to Services of type LoadBalancer. Default: `true` if `addresses` is set, and
    /// for a new cluster on `local`.
    pub enabled: bool,
    /// The addresses to give to Services, which must be unused and on the nodes' network: ranges
    /// (`192.0.2.200-192.0.2.220`), CIDRs or single addresses. Required on `hosts`. Default on `local`: the last
    /// quarter of `nodeCIDR`.
    pub addresses: Vec<AddressRange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalPort {
    /// The TCP port to listen on, at 127.0.0.1.
    pub host: u16,
    /// The port of the LoadBalancer Service to forward to.
    pub to: u16,
    /// The Service to forward to, as `namespace/name`. Default: the oldest LoadBalancer Service that has the port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
}

/// Addresses from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AddressRange {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl AddressRange {
    pub fn contains(self, address: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn is_within(self, network: Ipv4Net) -> bool {
        network.contains(&self.first) && network.contains(&self.last)
    }
}

impl From<Ipv4Net> for AddressRange {
    fn from(network: Ipv4Net) -> Self {
        Self { first: network.network(), last: network.broadcast() }
    }
}

impl From<Ipv4Addr> for AddressRange {
    fn from(address: Ipv4Addr) -> Self {
        Self { first: address, last: address }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last { self.first.fmt(f) } else { write!(f, "{}-{}", self.first, self.last) }
    }
}

impl FromStr for AddressRange {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let Some((first, last)) = text.split_once('-') else {
            return syntax::address_or_range(text).map(Self::from);
        };
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self { first, last }),
            (Ok(first), Ok(last)) => Err(InvalidValue::new(text, "runs backwards", format!("write {last}-{first}"))),
            _ => Err(InvalidValue::new(
                text,
                "is not a range of IPv4 addresses",
                "write both ends in full, such as 192.0.2.200-192.0.2.220",
            )),
        }
    }
}
