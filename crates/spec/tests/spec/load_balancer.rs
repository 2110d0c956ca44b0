use keelyard_spec::{Spec, parse};

use crate::{AWS, assert_one_error, context, file, spec};

const POOLS: &str = "pools: {name: c, role: control-plane, hosts: 192.0.2.11}\n";

fn hosts(settings: &str) -> String {
    format!("provider: hosts\n{POOLS}network: {{loadBalancer: {{{settings}}}}}")
}

fn local(addresses: &str) -> String {
    format!("network: {{nodeCIDR: 10.3.0.0/24, loadBalancer: {{addresses: [{addresses}]}}}}")
}

fn api_vip(address: &str) -> String {
    format!("provider: {{hosts: {{apiVIP: {address}}}}}\n{POOLS}")
}

#[test]
fn load_balancers_are_on_in_new_local_clusters_and_with_addresses() {
    let is_on = |body: &str| spec(body).network.load_balancer.enabled;
    assert!(is_on("") && is_on(&hosts("addresses: 192.0.2.200")) && is_on(&local("10.3.0.6-10.3.0.9")));
    assert!(!is_on(AWS) && !is_on(&hosts("")) && !is_on(&hosts("enabled: false, addresses: 192.0.2.200")));

    let mut stored = serde_json::to_value(spec("")).unwrap();
    stored["network"].as_object_mut().unwrap().remove("loadBalancer").unwrap();
    let released: Spec = serde_json::from_value(stored).unwrap();
    let is_on_after =
        |body| parse(&file(body), &context(), Some(&released)).unwrap().spec.network.load_balancer.enabled;
    assert!(!is_on_after("") && is_on_after("network: {loadBalancer: {enabled: true}}"));
}

#[test]
fn addresses_are_ranges_cidrs_or_single() {
    let read = spec(&hosts("addresses: [192.0.2.200 - 192.0.2.220, 192.0.2.64/30, 192.0.2.9]"));
    let shown: Vec<_> = read.network.load_balancer.addresses.iter().map(ToString::to_string).collect();
    assert_eq!(shown, ["192.0.2.200-192.0.2.220", "192.0.2.64-192.0.2.67", "192.0.2.9"]);
}

#[test]
fn what_cannot_work_is_refused_at_its_line() {
    let ports = |list: &str| format!("provider: {{local: {{ports: [{list}]}}}}\n");
    for (body, expected_text) in [
        (hosts("enabled: true"), "need addresses"),
        (hosts("addresses: 192.0.2.200-220"), "both ends in full"),
        (hosts("addresses: 192.0.2.9-192.0.2.1"), "write 192.0.2.1-192.0.2.9"),
        (hosts("addresses: 192.0.2.0/28"), "overlaps the host 192.0.2.11"),
        (hosts("addresses: 10.244.3.0/24"), "overlaps network.podCIDR"),
        (hosts("addresses: 10.95.255.250-10.96.0.3"), "overlaps network.serviceCIDR"),
        (hosts("addresses: 127.0.0.9"), "loopback"),
        (hosts("addresses: [192.0.2.64/28, 192.0.2.70]"), "overlaps network.loadBalancer.addresses[0]"),
        (api_vip("192.0.2.11"), "overlaps the host 192.0.2.11"),
        (api_vip("10.96.0.7"), "overlaps network.serviceCIDR"),
        (api_vip("192.0.2.70") + "network: {loadBalancer: {addresses: 192.0.2.64/28}}", "provider.hosts.apiVIP"),
        (local("10.3.0.5-10.3.0.9"), "the nodes, 10.3.0.0-10.3.0.5"),
        (local("10.4.0.0/28"), "outside network.nodeCIDR"),
        ("network: {loadBalancer: {addresses: 10.4.0.0/28}}".to_owned(), "set `network.nodeCIDR`"),
        (format!("{AWS}network: {{loadBalancer: {{enabled: true}}}}"), "the cloud provides"),
        (ports("{host: 8080, to: 80}, {host: 8080, to: 81}"), "listed twice"),
        (ports("{host: 8080}"), "has no `to`"),
        (ports("{host: 8080, to: 80, service: a/b/c}"), "namespace/name"),
        (ports("{host: 8080, to: 80}") + "network: {loadBalancer: {enabled: false}}", "which are off"),
    ] {
        let report = assert_one_error(parse(&file(&body), &context(), None), expected_text);
        assert!(report.render(false).contains("cluster.yaml:"), "{report}");
    }
}
