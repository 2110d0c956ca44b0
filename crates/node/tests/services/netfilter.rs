//! The forward chain, with both backends of iptables, beside rules like Docker's and ufw's.

use std::time::Duration;

use keelyard_node::services::netfilter::forward_chain;

use crate::namespace::Namespace;
use crate::pod_network::{Node, connection, network, outside, plugins, source_seen};

/// What kube-proxy does for two load balancers' addresses: one leads to a pod, and one to another node's host network.
const SERVICES: &str = "nft 'table ip proxy {
    chain in { type nat hook prerouting priority -100;
        ip daddr 198.18.0.1 dnat to 10.244.1.2
        ip daddr 198.18.0.2 meta mark set 0x4000 dnat to 192.0.2.2
    }
    chain out { type nat hook postrouting priority 100; meta mark 0x4000 masquerade; }
}'
echo 0 | tee /proc/sys/net/ipv4/conf/*/send_redirects";

fn ensure(node: &Node) -> Vec<&'static str> {
    node.net.enter(|| forward_chain::ensure(network().pod_cidr).unwrap())
}

fn is_dropped(from: &Namespace, to: &Namespace, address: &str) -> bool {
    connection(from, to, address, Duration::from_millis(200)).is_none()
}

#[test]
#[ignore = "needs root, nft, iptables and the bundle's CNI plugins"]
fn the_clusters_traffic_passes_a_drop_policy_and_nothing_else_does() {
    let plugins = plugins();
    for iptables in ["iptables-nft", "iptables-legacy"] {
        let outside = outside();
        let a = Node::new(&outside, 1);
        let b = Node::new(&outside, 2);
        a.prepare(&[b.own]);
        b.prepare(&[a.own]);
        let a2 = a.add_pod(&plugins);
        let a3 = a.add_pod(&plugins);
        let b2 = b.add_pod(&plugins);
        a.net.sh(SERVICES);
        outside.sh("ip route add 198.18.0.0/24 via 192.0.2.1; ip route add 10.244.1.0/24 via 192.0.2.1");
        let assert_traffic_passes = || {
            assert_eq!(source_seen(&a2, &a3, "10.244.1.3"), "10.244.1.2");
            assert_eq!(source_seen(&a2, &b2, "10.244.2.2"), "10.244.1.2");
            assert_eq!(source_seen(&b2, &a2, "10.244.1.2"), "10.244.2.2");
            assert_eq!(source_seen(&a2, &outside, "192.0.2.254"), "192.0.2.1");
            assert_eq!(source_seen(&outside, &a2, "198.18.0.1"), "192.0.2.254");
            assert_eq!(source_seen(&outside, &b.net, "198.18.0.2"), "192.0.2.1");
        };

        a.net.sh(&format!("{iptables} -P FORWARD DROP"));
        assert!(is_dropped(&a2, &a3, "10.244.1.3"), "{iptables}");
        assert!(!ensure(&a).is_empty());
        assert_eq!(ensure(&a), [""; 0]);
        assert_traffic_passes();
        assert!(is_dropped(&outside, &a2, "10.244.1.2"), "the policy no longer holds for other traffic");

        // ufw starts later, with one rule of the administrator's.
        a.net.sh(&format!(
            "{iptables} -N ufw-after-logging-forward
             {iptables} -A FORWARD -d 192.0.2.2 -s 10.244.1.3 -j DROP
             {iptables} -A FORWARD -j ufw-after-logging-forward
             {iptables} -A FORWARD -j REJECT"
        ));
        assert_traffic_passes();
        assert!(!ensure(&a).is_empty());
        assert_eq!(ensure(&a), [""; 0]);
        assert_traffic_passes();
        assert!(is_dropped(&a3, &b.net, "192.0.2.2"), "the administrator's rule has no effect");

        for damage in ["-F KEELYARD-FORWARD", "-F"] {
            a.net.sh(&format!("{iptables} {damage}"));
            assert!(!ensure(&a).is_empty());
            assert_traffic_passes();
        }

        for _ in 0..2 {
            a.net.enter(|| forward_chain::remove().unwrap());
        }
        let left = a.net.sh("iptables-nft-save; iptables-legacy-save");
        assert!(!left.contains("KEELYARD") && left.contains(":FORWARD DROP"), "{left}");
    }
}
