//! Decides which Service gets which address. The Services' statuses are the only record.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;

use keelyard_spec::AddressRange;

use super::objects::{Service, ours_by_age};

/// The addresses that may be given out.
pub struct AddressPool<'a> {
    pub ranges: &'a [AddressRange],
    /// The addresses in the ranges that are never allocated.
    pub reserved: BTreeSet<Ipv4Addr>,
}

impl AddressPool<'_> {
    fn contains(&self, address: Ipv4Addr) -> bool {
        self.ranges.iter().any(|range| range.contains(address)) && !self.reserved.contains(&address)
    }

    fn addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        let all = self.ranges.iter().flat_map(|range| range.first..=range.last);
        all.filter(|address| !self.reserved.contains(address))
    }
}

impl fmt::Display for AddressPool<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> = self.ranges.iter().map(ToString::to_string).collect();
        let ranges = if ranges.is_empty() { "none".to_owned() } else { ranges.join(", ") };
        write!(f, "network.loadBalancer.addresses ({ranges})")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AllocationAction {
    /// Writes the status. `None` takes away an address that the Service may not keep.
    SetAddress(Option<Ipv4Addr>),
    /// Creates an Event.
    Warn { reason: &'static str, message: String },
}

/// A Service never loses its address to another's request, nor through a request of its own that cannot be met.
pub fn decide<'a>(services: &'a [Service], pool: &AddressPool) -> Vec<(&'a Service, AllocationAction)> {
    let foreign = services.iter().filter(|service| !service.is_ours);
    let mut owners: BTreeMap<_, _> = foreign.filter_map(|service| Some((service.address?, service))).collect();
    let mut ours = Vec::new();
    for service in ours_by_age(services) {
        let kept = service.address.filter(|address| pool.contains(*address) && !owners.contains_key(address));
        if let Some(address) = kept {
            owners.insert(address, service);
        }
        ours.push((service, kept));
    }
    // Requests go first, so that no other Service is given an address that one of them names.
    ours.sort_by_key(|(service, _)| service.requested.is_none());

    let mut actions = Vec::new();
    for (service, kept) in ours {
        let outcome = match (&service.requested, kept) {
            (Some(request), _) => requested_address(request, service, pool, &owners),
            (None, Some(address)) => Ok(address),
            (None, None) => first_free(pool, &owners),
        };
        let address = outcome.as_ref().ok().copied().or(kept);
        if let Some(address) = address {
            owners.insert(address, service);
        }
        if address != service.address {
            actions.push((service, AllocationAction::SetAddress(address)));
        }
        if let Err(warning) = outcome {
            actions.push((service, warning));
        }
    }
    actions
}

type Owners<'a> = BTreeMap<Ipv4Addr, &'a Service>;

fn requested_address(
    request: &str,
    service: &Service,
    pool: &AddressPool,
    owners: &Owners,
) -> Result<Ipv4Addr, AllocationAction> {
    let refuse = |message| Err(AllocationAction::Warn { reason: "AddressUnavailable", message });
    let Ok(address) = request.trim().parse() else {
        let shown: String = request.chars().take(64).collect();
        return refuse(format!("the requested address {shown:?} is not an IPv4 address; request one of {pool}"));
    };
    if !pool.contains(address) {
        return refuse(format!("the requested address {address} is not a usable part of {pool}; request another"));
    }
    match owners.get(&address).filter(|owner| owner.uid != service.uid) {
        Some(owner) => refuse(format!(
            "the requested address {address} belongs to the Service {}; request another",
            owner.full_name()
        )),
        None => Ok(address),
    }
}

fn first_free(pool: &AddressPool, owners: &Owners) -> Result<Ipv4Addr, AllocationAction> {
    pool.addresses().find(|address| !owners.contains_key(address)).ok_or_else(|| AllocationAction::Warn {
        reason: "AddressesExhausted",
        message: format!("no address is free in {pool}; add addresses to the spec, or delete a LoadBalancer Service"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Service whose name sorts earlier is older.
    fn service(name: &str, address: Option<u8>, requested: Option<&str>) -> Service {
        Service {
            namespace: "shop".into(),
            name: name.into(),
            uid: name.into(),
            created: name.into(),
            is_ours: true,
            address: address.map(|last| [192, 0, 2, last].into()),
            requested: requested.map(str::to_owned),
            ..Service::default()
        }
    }

    /// Decides with a pool of three usable addresses, from 192.0.2.1.
    fn decided(services: &[Service]) -> Vec<String> {
        let pool = AddressPool { ranges: &["192.0.2.0/30".parse().unwrap()], reserved: [[192, 0, 2, 0].into()].into() };
        let line = |(service, action): (&Service, AllocationAction)| match action {
            AllocationAction::SetAddress(address) => {
                format!("{}={}", service.name, address.map_or(0, |one| one.octets()[3]))
            }
            AllocationAction::Warn { reason, .. } => format!("{} {reason}", service.name),
        };
        decide(services, &pool).into_iter().map(line).collect()
    }

    #[test]
    fn requests_come_first_and_then_the_oldest_until_the_range_is_exhausted() {
        let mut services = ["d", "b", "a"].map(|name| service(name, None, None)).to_vec();
        services.push(service("z", None, Some("192.0.2.1")));
        assert_eq!(decided(&services), ["z=1", "a=2", "b=3", "d AddressesExhausted"]);
    }

    #[test]
    fn a_request_that_cannot_be_met_changes_no_address() {
        for request in ["192.0.2.1", "192.0.2.0", "192.0.2.9", "fd00::1"] {
            let services = [service("a", Some(2), Some(request)), service("b", Some(1), None)];
            assert_eq!(decided(&services), ["a AddressUnavailable"], "{request}");
        }
        assert_eq!(decided(&[service("a", Some(2), Some("192.0.2.3"))]), ["a=3"]);
        assert_eq!(decided(&[service("a", Some(2), Some("192.0.2.2"))]), [""; 0]);
    }

    #[test]
    fn a_duplicate_and_an_address_outside_the_range_are_replaced_or_taken_away() {
        let services = [("a", 1), ("b", 1), ("c", 9), ("d", 8)].map(|(name, last)| service(name, Some(last), None));
        assert_eq!(decided(&services), ["b=2", "c=3", "d=0", "d AddressesExhausted"]);
    }

    #[test]
    fn another_class_is_left_alone_and_keeps_its_address() {
        let foreign = |name, address| Service { is_ours: false, ..service(name, address, None) };
        assert_eq!(decided(&[foreign("a", None), foreign("b", Some(1)), service("c", None, None)]), ["c=2"]);
    }
}
