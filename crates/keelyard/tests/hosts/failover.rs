//! The API's address and a Service's address, when the host that holds both loses its power.

use std::net::Ipv4Addr;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::Fixture;
use crate::harness::load::Caller;
use crate::harness::{eventually, http_get, run};

/// Twice the target, for a busy machine. It is still less than it takes Kubernetes to notice a dead node, or a client
/// to give up an ARP entry.
const LONGEST_GAP: Duration = Duration::from_secs(10);

fn free_address(fixture: &Fixture, last: u8) -> Ipv4Addr {
    let [a, b, c, _] = fixture.bed[0].address().octets();
    Ipv4Addr::new(a, b, c, last)
}

fn api_vip(fixture: &Fixture) -> Ipv4Addr {
    free_address(fixture, 250)
}

/// Three control-plane hosts and a worker, behind the firewall.
pub fn apply_with_shared_addresses(fixture: &Fixture) {
    let mut provider = fixture.bed.provider();
    provider["apiVIP"] = json!(api_vip(fixture));
    let spec = json!({
        "provider": {"hosts": provider},
        "pools": fixture.bed.pools(&[0, 1, 2], &[3]),
        "kubernetes": {"source": "packages", "version": "1.34.3"},
        "network": {"loadBalancer": {"addresses": [format!("{}/30", free_address(fixture, 240))]}},
        "firewall": {"enabled": true},
    });
    let lines: Vec<_> = spec.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}")).collect();
    fixture.cluster.change_to(&lines.join("\n"));
}

/// Returns the index of the host that it has powered off.
pub fn cut_the_holder_of_both_addresses(fixture: &Fixture) -> usize {
    let cluster = &fixture.cluster;
    cluster.start_web();
    let service = cluster.expose_web();
    let api_caller = Caller::of_api(cluster, api_vip(fixture));
    let web_caller = Caller::of_web(service);
    // On a busy machine the API's address may move meanwhile, and then the Service's must follow it again.
    let victim = eventually("one host holds both addresses", || {
        let holder = holder_of(fixture, api_vip(fixture))?;
        let others = format!("-l kubernetes.io/hostname!={}", fixture.bed[holder].name());
        cluster.kubectl(&format!("cordon {others}"));
        eventually("the Service's address leaves the cordoned nodes", || {
            http_get((service, 80), Duration::from_secs(2))?;
            let current = holder_of(fixture, service)?;
            if current == holder { Ok(()) } else { Err(format!("it is on {current}")) }
        });
        cluster.kubectl(&format!("uncordon {others}"));
        if holder_of(fixture, api_vip(fixture))? == holder {
            Ok(holder)
        } else {
            Err("the API's address has moved".to_owned())
        }
    });
    fixture.bed[victim].power_off().unwrap();
    api_caller.assert_gap_within("the API's address", LONGEST_GAP);
    web_caller.assert_gap_within("the Service's address", LONGEST_GAP);
    victim
}

/// The index of the host that holds the address, according to this machine's ARP cache.
fn holder_of(fixture: &Fixture, address: Ipv4Addr) -> Result<usize, String> {
    let entry = run(Command::new("ip").args(["neighbour", "show", &address.to_string()]), "").ok().out;
    let is_holder =
        |host: &keelyard_testbed::Host| entry.contains(host.run("cat /sys/class/net/eth0/address").unwrap().trim());
    fixture.bed.iter().position(is_holder).ok_or(format!("no host is in `{entry}`"))
}
