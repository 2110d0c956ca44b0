//! Steps for a cluster on two hosts that have firewalls of their own.

use keelyard_testbed::Host;

use crate::Fixture;
use crate::harness::{eventually, eventually_ok};

/// Sets the FORWARD policy to DROP, as Docker does when it starts.
pub fn drop_forwarded_packets(host: &Host, iptables: &str) {
    host.run(&format!("{iptables} -N DOCKER-USER; {iptables} -I FORWARD -j DOCKER-USER; {iptables} -P FORWARD DROP"))
        .unwrap();
}

/// The part of a spec with which `verify` tests a load balancer too.
pub fn load_balancer(fixture: &Fixture) -> String {
    let [a, b, c, _] = fixture.bed[0].address().octets();
    format!("network: {{loadBalancer: {{addresses: [{a}.{b}.{c}.240/30]}}}}")
}

/// The backend is not the host's default, so the node has to notice it.
pub fn drop_with_legacy_iptables_later(host: &Host) {
    drop_forwarded_packets(host, "iptables-legacy");
    eventually("the legacy table has keelyard's chain", || {
        host.run("iptables-legacy -C FORWARD -j KEELYARD-FORWARD").map_err(|error| error.to_string())
    });
}

/// Needs the pods of `web`.
pub fn firewall_and_services_survive_nftables_service(fixture: &Fixture, host: &Host) {
    for verb in ["start", "reload", "restart", "stop"] {
        let tables = host.run(&format!("systemctl {verb} nftables; nft list tables")).unwrap();
        assert!(tables.contains("table inet keelyard\n"), "after {verb}: {tables}");
    }
    let service = fixture.cluster.get("service web")["spec"]["clusterIP"].as_str().unwrap().to_owned();
    eventually_ok("kube-proxy has its rules back", || {
        fixture.cluster.try_on(&host.name(), &format!("nft list table ip kube-proxy | grep -q {service}"))
    });
}

/// Neither CNI can run here, so this creates what they would leave behind.
pub fn add_leftovers_of_calico_and_cilium(host: &Host) {
    host.run(
        "touch /etc/cni/net.d/20-calico.conflist /etc/cni/net.d/20-cilium.conflist
         ip route add blackhole 10.244.77.0/26 proto 80; nft add table ip calico
         ip rule add fwmark 0x200/0xf00 table 2004; ip route add local default dev lo table 2004
         iptables -t raw -N CILIUM_PRE_raw; iptables -t raw -A PREROUTING -j CILIUM_PRE_raw",
    )
    .unwrap();
}

pub fn assert_only_the_hosts_own_rules_are_left(host: &Host) {
    let left = host.run("iptables-nft-save; iptables-legacy-save; ip -4 rule; ip -4 route show table all").unwrap();
    assert!(left.contains(":FORWARD DROP") && left.contains("-A FORWARD -j DOCKER-USER"), "{left}");
    for trace in ["KEELYARD", "KUBE-", "CILIUM", "blackhole", "lookup 2004", "table 2004"] {
        assert!(!left.contains(trace), "{trace} in {left}");
    }
}
