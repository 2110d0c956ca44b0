//! What holds for every mix of provider, CNI, pools and built-in add-ons.

use keelyard_model::catalog::Placement;
use keelyard_model::{Blueprint, ListenerClient, ports};
use keelyard_spec::{Cni, Protocol, Role};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::blueprint;

const PROVIDERS: [&str; 5] = [
    "local: {}",
    "hosts: {}",
    "aws: {region: eu-west-1, zones: [eu-west-1a]}",
    "gce: {project: example-project, region: us-central1, zones: [us-central1-a]}",
    "openstack: {cloud: mine, externalNetwork: public}",
];

fn pool(provider: &str, index: usize, role: Role, count: u32, is_tainted: bool) -> String {
    let hosts: Vec<_> = (1..=count).map(|host| format!("{{address: 192.0.2.{}}}", index as u32 * 10 + host)).collect();
    let size = match provider.split(':').next() {
        Some("hosts") => format!("hosts: [{}]", hosts.join(", ")),
        Some("openstack") => format!("count: {count}, machineType: m1.large, image: debian"),
        _ => format!("count: {count}"),
    };
    let taints = if is_tainted { "['own=pool:NoSchedule']" } else { "[]" };
    format!("  - {{name: pool{index}, role: {role}, {size}, taints: {taints}}}\n")
}

prop_compose! {
    fn specs()(
        provider in prop::sample::select(&PROVIDERS[..]),
        cni in prop::sample::select(Cni::ALL),
        control in prop::sample::select(vec![vec![1], vec![3], vec![5], vec![2, 1], vec![1, 1, 1]]),
        workers in prop::collection::vec((1..5u32, any::<bool>()), 0..5),
        has_metrics in any::<bool>(),
    ) -> String {
        let control = control.into_iter().map(|count| (Role::ControlPlane, count, false));
        let all = control.chain(workers.into_iter().map(|(count, is_tainted)| (Role::Worker, count, is_tainted)));
        let pools: String = all.enumerate().map(|(index, (role, count, taint))| pool(provider, index, role, count, taint)).collect();
        let ssh = if PROVIDERS[2..].contains(&provider) { "198.51.100.0/24" } else { "" };
        let addons = if has_metrics { "{name: metrics-server}" } else { "" };
        format!(
            "provider: {{{provider}}}\nnetwork: {{cni: {cni}}}\naddons: [{addons}]\npools:\n{pools}\
             firewall: {{enabled: true, apiAccess: [203.0.113.0/24], sshAccess: [{ssh}]}}"
        )
    }
}

fn is_open(blueprint: &Blueprint, from: &str, to: &str, port: u16, protocol: Protocol) -> bool {
    blueprint.reach(from, to, port, protocol).unwrap().open
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_ledger_has_no_clash(spec in specs()) {
        let rows = blueprint(&spec).explain_ports();
        for (index, one) in rows.iter().enumerate() {
            for other in rows[index + 1..].iter().filter(|other| (&other.pool, other.protocol) == (&one.pool, one.protocol)) {
                prop_assert!(one.last_port.unwrap_or(one.port) < other.port, "{one:?} meets {other:?}");
            }
        }
    }

    #[test]
    fn each_listener_that_another_node_needs_has_a_flow(spec in specs()) {
        let blueprint = blueprint(&spec);
        let pairs = || blueprint.pools().iter().flat_map(|from| blueprint.pools().iter().map(move |to| (from, to)));
        for component in blueprint.components() {
            let runs_on = |role| component.placement != Placement::ControlPlane || role == Role::ControlPlane;
            for (from, to) in pairs() {
                let reaches = |port, protocol| is_open(&blueprint, &from.name, &to.name, port, protocol);
                if runs_on(to.role) {
                for listener in component.listeners {
                    let is_needed = listener.clients.contains(&ListenerClient::AllNodes)
                        || listener.clients.contains(&ListenerClient::ControlPlane) && from.role == Role::ControlPlane;
                    prop_assert!(!is_needed || reaches(listener.port, listener.protocol), "{listener:?} from {from:?}");
                }
                }
                if runs_on(from.role) {
                for egress in component.egress {
                    prop_assert!(reaches(egress.port.unwrap_or(0), egress.protocol), "{egress:?} from {from:?}");
                }
                }
            }
        }
    }

    #[test]
    fn nothing_else_is_open(spec in specs()) {
        let blueprint = blueprint(&spec);
        for row in blueprint.explain_ports() {
            let is_public = row.port == ports::API_SERVER.port
                || row.port == ports::NODE_PORTS.start && !blueprint.spec().provider.kind().is_cloud()
                || row.owner == "sshd" && spec.contains("hosts");
            prop_assert_eq!(is_open(&blueprint, "203.0.113.9", &row.pool, row.port, row.protocol), is_public, "{:?}", row);
            for pool in blueprint.pools().iter().filter(|pool| pool.role == Role::Worker && row.owner == "etcd") {
                prop_assert!(!is_open(&blueprint, &pool.name, &row.pool, row.port, row.protocol));
            }
        }
    }
}
