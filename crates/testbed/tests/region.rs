//! Tests of `Region` itself, with a hard-coded cloud.
#![allow(clippy::unwrap_used)]

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::{Extension, Router};
use keelyard_testbed::cloud::{
    CloudView, HealthCheck, IngressPeer, IngressRule, Instance, LoadBalancer, METADATA, NAT, Region, USER,
};

const PUBLIC: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);
/// Each machine answers with its name and the caller's address.
const USER_DATA: &str = r##"#cloud-config
write_files:
- path: /srv/cgi-bin/index.cgi
  permissions: "0755"
  content: "#!/bin/sh\nprintf '\\r\\n%s %s' $(hostname) $REMOTE_ADDR"
runcmd: ["busybox httpd -h /srv -p 0.0.0.0:80", "busybox httpd -h /srv -p 0.0.0.0:81"]
"##;

fn tcp(port: u16, from: IngressPeer) -> IngressRule {
    IngressRule { protocol: Some(6), ports: Some((port, port)), from }
}

fn range(text: &str) -> IngressPeer {
    IngressPeer::Range(text.parse().unwrap())
}

fn instance(name: &str, last: u8, ingress: Vec<IngressRule>) -> Instance {
    Instance {
        id: name.into(),
        hostname: name.into(),
        node_names: Vec::new(),
        provider_id: String::new(),
        zone: None,
        address: Ipv4Addr::new(10, 0, 0, last),
        public_address: None,
        user_data: USER_DATA.into(),
        groups: vec![name.into()],
        ingress,
    }
}

fn balancer(name: &str, address: Ipv4Addr, target: &Instance) -> LoadBalancer {
    LoadBalancer {
        name: Some(format!("{name}.test")),
        address: SocketAddrV4::new(address, 80),
        is_public: !address.is_private(),
        groups: vec!["balancers".into()],
        ingress: None,
        // Nothing listens at the second target.
        targets: vec![SocketAddrV4::new(target.address, 81), "10.0.0.99:81".parse().unwrap()],
        own_address: Ipv4Addr::new(10, 0, 0, 200),
        keeps_client_address: true,
        check: HealthCheck { port: None, page: Some(("http".into(), "/".into())) },
    }
}

#[test]
#[ignore = "needs root, runc and Debian's packages"]
fn machines_follow_the_cloud_and_are_held_to_its_rules() {
    let rules = vec![tcp(80, range("0.0.0.0/0")), tcp(81, IngressPeer::Group("balancers".into()))];
    let front = Instance { public_address: Some(PUBLIC), ..instance("front", 5, rules) };
    let back = instance("back", 6, vec![tcp(80, IngressPeer::Group("front".into()))]);
    let only_user = Some(vec![tcp(80, range(&format!("{USER}/32")))]);
    let balancers = vec![
        LoadBalancer { ingress: only_user, ..balancer("outer", Ipv4Addr::new(198, 51, 100, 8), &front) },
        LoadBalancer { keeps_client_address: false, ..balancer("inner", Ipv4Addr::new(10, 0, 0, 201), &front) },
    ];
    let cloud = Arc::new(Mutex::new(CloudView { instances: vec![front, back], balancers }));

    Region::run(&[], |region| {
        let source = cloud.clone();
        let whoami = Router::new().fallback(async |Extension(caller): Extension<Instance>| caller.id);
        region.serve(METADATA, 80, whoami).unwrap();
        region.watch(move || Ok(source.lock().unwrap().clone()));
        region.sync().unwrap();
        for name in ["front", "back"] {
            region
                .machine(name)
                .unwrap()
                .run("timeout 120 sh -c 'until [ -e /run/cloud-init/result.json ]; do sleep 0.1; done'")
                .unwrap();
        }
        let get = |from: &str, to: &str| {
            let mut curl = region.machine(from).map_or(Command::new("curl"), |machine| machine.command(&["curl"]));
            let options = ["--silent", "--noproxy", "*", "--connect-timeout", "1", to];
            String::from_utf8(curl.args(options).output().unwrap().stdout).unwrap()
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        while get("user", "outer.test").is_empty() {
            assert!(Instant::now() < deadline, "the balancer finds no healthy target");
        }

        let public = PUBLIC.to_string();
        for (from, to, answer) in [
            ("user", "outer.test", format!("front {USER}")),
            ("user", "outer.test", format!("front {USER}")),
            ("user", &public, format!("front {USER}")),
            ("back", &public, format!("front {NAT}")),
            ("front", "inner.test", "front 10.0.0.200".into()),
            ("front", "10.0.0.6", "back 10.0.0.5".into()),
            ("back", &METADATA.to_string(), "back".into()),
        ] {
            assert_eq!(get(from, to), answer, "from {from} to {to}");
        }
        let closed = [("user", "10.0.0.5"), ("user", "inner.test"), ("back", "outer.test"), ("back", "10.0.0.5:81")];
        for (from, to) in closed {
            assert_eq!(get(from, to), "", "from {from} to {to}");
        }

        cloud.lock().unwrap().instances[1].ingress.clear();
        region.sync().unwrap();
        assert_eq!(get("front", "10.0.0.6"), "");
        let disk = region.machine("back").unwrap().path("");
        cloud.lock().unwrap().instances.pop();
        region.sync().unwrap();
        assert!(region.machine("back").is_err() && !disk.exists());
    });
}
