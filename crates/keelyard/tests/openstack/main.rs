//! The OpenStack provider on the real Keystone, Nova, Neutron, Glance and Octavia, as a plain member of a project.
//!
//! The services are slow to start, so one test runs every chapter. `OPENSTACK_CHAPTERS=rules,quirks` picks some.
#![allow(clippy::unwrap_used)]

#[path = "../contract/cloud.rs"]
mod cloud;
#[path = "../contract/cluster.rs"]
#[allow(dead_code, reason = "this test binary uses a part of it")]
mod cluster;
#[path = "../harness/mod.rs"]
mod harness;
#[path = "../contract/proxy.rs"]
mod proxy;
#[path = "../contract/suite.rs"]
#[allow(dead_code, reason = "the run with random faults covers the one without")]
mod suite;

#[path = "../contract/terraform.rs"]
mod terraform;
#[path = "../contract/tofu.rs"]
mod tofu;

mod contract;
mod machines;
mod quirks;
mod real_cluster;
mod rules;
mod services;
mod settings;
mod shared_network;
mod user;

use std::time::Instant;

use keelyard_testbed::cloud::Region;
use serde_json::json;

use self::harness::chapters::{self, Chapters};
use self::services::Services;

fn goes_through_terraform(services: &Services) {
    let mut spec = cloud::Cloud::spec(services);
    spec["name"] = json!("exported");
    spec["provider"]["openstack"]["dnsServers"] = json!(["192.0.2.53"]);
    spec["provider"]["openstack"]["apiDNS"] = json!("api.example.com");
    spec["provider"]["openstack"]["configDrive"] = json!(true);
    let flavor = settings::add_load_balancer_flavor(services, "exported");
    spec["provider"]["openstack"]["loadBalancer"] = json!({"provider": "amphora", "flavor": flavor});
    spec["cloudLabels"] = json!({"odd": "${path.module} %{ if true } \"q\"$"});
    spec["firewall"]["allowAllInClusterTraffic"] = json!(true);
    spec["pools"][0]["os"] = json!("flatcar");
    spec["pools"][1]["cloudLabels"] = json!({"tier": "web"});
    let round_trip = terraform::RoundTrip { cloud: services, spec, override_file: String::new() };
    round_trip.starts_in_terraform();
    // This provider cannot import tags, addresses or a port's groups, so it sets them again.
    let is_harmless = |change: &str| change.contains("port_secgroup_associate") || change.ends_with("\"update\"");
    round_trip.is_handed_over(is_harmless);

    let network = settings::ProviderNetwork::add(services);
    let mut spec = cloud::Cloud::spec(services);
    spec["name"] = json!("exported");
    spec["provider"]["openstack"] = json!({"cloud": "member", "networkId": network.id, "privateAPI": true});
    terraform::RoundTrip { cloud: services, spec, override_file: String::new() }.is_handed_over(is_harmless);
    network.remove(services);
}

#[test]
#[ignore = "needs root, and OpenStack's services on PATH"]
fn on_the_real_services() {
    Region::run(&[harness::VERSION], |region| {
        let began = Instant::now();
        let services = Services::start();
        eprintln!("the services took {:.0?} to start", began.elapsed());
        let all: [(&str, &dyn Fn()); 7] = [
            ("contract", &|| suite::with_random_faults(&services)),
            ("rules", &|| rules::match_what_is_explained(&services)),
            ("quirks", &|| quirks::are_handled(&services)),
            ("settings", &|| settings::take_effect(&services)),
            ("terraform", &|| goes_through_terraform(&services)),
            // In these two, every server gets a machine.
            ("cluster", &|| real_cluster::is_created_changed_and_deleted(&services, region)),
            ("shared", &|| shared_network::carries_a_cluster(&services, region)),
        ];
        let chosen = std::env::var("OPENSTACK_CHAPTERS").unwrap_or_else(|_| all.map(|(name, _)| name).join(","));
        let chapters = Chapters::default();
        for name in chosen.split(',') {
            let (_, chapter) = all.iter().find(|(known, _)| *known == name).expect("no such chapter");
            chapters.run(name, chapter);
        }
    });
}
