//! Keeps the ranges of clusters apart from each other and from the machine's routes.

use std::net::Ipv4Addr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use keelyard_spec::Network;
use serde::{Deserialize, Serialize};

use super::addresses::{self, POOL, overlap};
use super::{namespace, uplink};
use crate::host::lock::FileLock;
use crate::host::{files, tool};
use crate::layout::{CLAIM, Layout, RUN};

#[derive(Serialize, Deserialize)]
struct RangeClaim {
    range: Ipv4Net,
}

/// A range that something else on this machine uses.
pub struct UsedRange {
    range: Ipv4Net,
    by: String,
    /// A wider route only loses these addresses to the cluster, which the user may have meant.
    is_route: bool,
}

/// Keeps other runs from picking a range before it is claimed. It is an abstract socket, so it leaves no trace.
pub struct Reservation {
    pub range: Ipv4Net,
    _socket: UnixDatagram,
}

pub fn claimed(layout: &Layout) -> Result<Option<Ipv4Net>> {
    Ok(files::load::<RangeClaim>(&layout.claim())?.map(|claim| claim.range))
}

/// Creates the cluster's directory and records the range in it, so that the range stays reserved while the cluster is
/// stopped.
pub fn claim(layout: &Layout, range: Ipv4Net) -> Result<()> {
    if claimed(layout)? != Some(range) {
        let _lock = FileLock::exclusive(&Path::new(RUN).join("ranges.lock"))?;
        check(range, &taken(layout)?)?;
        files::create_dir(&layout.directory, files::PUBLIC_DIR)?;
        files::save(&layout.claim(), &RangeClaim { range })?;
    }
    Ok(())
}

pub fn taken(layout: &Layout) -> Result<Vec<UsedRange>> {
    let clusters = layout.data.clusters();
    let others = files::names(&clusters).into_iter().filter(|name| !name.ends_with(&layout.id));
    // Another cluster's damaged file must not block this one.
    let claims = others.filter_map(|name| {
        let RangeClaim { range } = files::load_volatile(&clusters.join(&name).join(CLAIM))?;
        Some(UsedRange { range, by: format!("the cluster in {}", clusters.join(name).display()), is_route: false })
    });
    let output = tool::command("ip").args(["-json", "-4", "route", "show", "table", "all"]).output();
    let output = output.context("cannot run ip")?;
    ensure!(output.status.success(), "cannot list the routes: {}", files::last_lines(&output.stderr, 3));
    Ok(claims.chain(routes(&output.stdout, &layout.link(), &namespace::current_links()?)?).collect())
}

fn routes(json: &[u8], own_link: &str, links: &[String]) -> Result<Vec<UsedRange>> {
    #[derive(Deserialize)]
    struct Route {
        dst: String,
        dev: Option<String>,
    }
    let routes: Vec<Route> = serde_json::from_slice(json).context("cannot parse the output of `ip -json route`")?;
    // A link that is being removed loses its name before its last route, and `ip` then calls it by its number.
    let is_being_removed = |link: &String| {
        link.strip_prefix("if").is_some_and(|number| number.parse::<u32>().is_ok()) && !links.contains(link)
    };
    let taken = |Route { dst, dev }| {
        let range = dst.parse::<Ipv4Net>().ok().or_else(|| Some(dst.parse::<Ipv4Addr>().ok()?.into()))?;
        // VPNs write their default route as a few very wide ones.
        let is_default_route = range.prefix_len() < 8;
        if is_default_route || dev.as_deref() == Some(own_link) {
            return None;
        }
        let by = dev.as_ref().map_or("a route".to_owned(), |link| format!("a route over {link}"));
        Some(UsedRange { range, by, is_route: true })
    };
    Ok(routes.into_iter().filter(|route| !route.dev.as_ref().is_some_and(is_being_removed)).filter_map(taken).collect())
}

/// Fails if the cluster cannot have this range. Returns a warning if it hides a part of a wider route.
pub fn check(range: Ipv4Net, taken: &[UsedRange]) -> Result<Option<String>> {
    let mut warning = None;
    for UsedRange { range: other, by, is_route } in taken.iter().filter(|taken| overlap(range, taken.range)) {
        if !is_route || other.prefix_len() >= range.prefix_len() {
            bail!(
                "the nodes' range {range} overlaps {other} of {by}: \
                 remove that, or recreate the cluster with another network.nodeCIDR"
            );
        }
        warning = Some(format!("the nodes' range {range} hides a part of {other} of {by}"));
    }
    Ok(warning)
}

pub fn pick(id: &str, network: &Network, taken: &[UsedRange]) -> Result<Reservation> {
    let resolvers = uplink::host_resolvers().into_iter().map(Ipv4Net::from);
    let own = [network.pod_cidr, network.service_cidr];
    let avoided: Vec<_> = taken.iter().map(|taken| taken.range).chain(own).chain(resolvers).collect();
    let reserve = |range| {
        let name = SocketAddr::from_abstract_name(format!("keelyard-range-{range}")).ok()?;
        Some(Reservation { range, _socket: UnixDatagram::bind_addr(&name).ok()? })
    };
    addresses::candidates(id, &avoided).into_iter().find_map(reserve).with_context(|| {
        format!(
            "routes, other clusters, podCIDR and serviceCIDR leave no free /24 in {POOL}: \
             set network.nodeCIDR to a free range, such as 172.29.0.0/24"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUTES: &str = r#"[{"dst": "default", "dev": "eth0"}, {"dst": "0.0.0.0/1", "dev": "tun0"},
        {"dst": "10.8.0.0/16", "dev": "tun0"}, {"type": "local", "dst": "10.9.0.7", "dev": "eth0"},
        {"type": "blackhole", "dst": "10.10.0.0/24"}, {"dst": "10.11.0.0/24", "dev": "kyown"}]"#;

    #[test]
    fn a_route_conflicts_with_a_range_unless_it_is_wider_or_the_clusters_own() {
        let taken = routes(ROUTES.as_bytes(), "kyown", &[]).unwrap();
        let check = |range: &str| check(range.parse().unwrap(), &taken);
        assert_eq!(check("10.11.0.0/24").unwrap(), None);
        assert!(check("10.8.1.0/24").unwrap().unwrap().contains("tun0"));
        assert!(check("10.9.0.0/24").unwrap_err().to_string().contains("10.9.0.7/32 of a route over eth0"));
        assert!(check("10.10.0.0/24").is_err());
    }

    #[test]
    fn the_last_route_of_a_link_that_is_being_removed_is_ignored() {
        let json = br#"[{"type": "local", "dst": "10.9.0.1", "dev": "if68"}]"#;
        assert_eq!(routes(json, "kyown", &["eth0".into()]).unwrap().len(), 0);
        assert_eq!(routes(json, "kyown", &["if68".into()]).unwrap().len(), 1);
    }

    #[test]
    fn two_picks_at_the_same_moment_differ_and_avoid_the_clusters_other_ranges() {
        let mut network = crate::testing::spec("").network;
        network.pod_cidr = "10.200.0.0/15".parse().unwrap();
        let [first, second] = [(); 2].map(|()| pick("000000000000", &network, &[]).unwrap());
        assert!(first.range != second.range && !overlap(first.range, network.pod_cidr));

        network.service_cidr = "10.202.0.0/15".parse().unwrap();
        assert!(pick("000000000000", &network, &[]).err().unwrap().to_string().contains("set network.nodeCIDR"));
    }
}
