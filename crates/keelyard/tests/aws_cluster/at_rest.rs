//! The checks of the cluster in its steady state.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use keelyard_kube::object::{items, name, text};
use keelyard_testbed::cloud::METADATA;

use crate::harness::eventually_ok;
use crate::{CONTROL_PLANE, Fixture, WORKERS, ZONES};

pub fn nodes_are_spread_and_known_to_the_cloud(fixture: &Fixture) {
    let control_plane = fixture.nodes(CONTROL_PLANE);
    let workers = fixture.nodes(WORKERS);
    let zones = control_plane.iter().map(|node| text(&node["metadata"]["labels"]["topology.kubernetes.io/zone"]));
    assert_eq!(BTreeSet::from_iter(zones), ZONES.into());
    assert_eq!((control_plane.len(), workers.len(), fixture.region.view().instances.len()), (3, 2, 5));
    let mut names = Vec::new();
    for node in control_plane.iter().chain(&workers) {
        assert_eq!(node["spec"]["providerID"], fixture.instance(name(node)).provider_id);
        // Only the cloud controller sets this label, so it has initialised every node.
        assert!(node["metadata"]["labels"]["topology.kubernetes.io/zone"].is_string(), "{node:#}");
        names.push(name(node));
    }
    names.sort_unstable();
    fixture.cluster.assert_ready(&names);
    for node in [&control_plane[2], &workers[0]].map(name) {
        assert_eq!(fixture.cluster.on(node, "cat /var/lib/cloud/data/instance-id").trim(), fixture.instance(node).id);
    }
    assert_eq!(fixture.instance(name(&workers[0])).public_address, None);
}

pub fn controllers_run_on_the_control_plane(fixture: &Fixture) {
    let pods = fixture.cluster.get("pods --namespace kube-system");
    let control_plane = fixture.ready(CONTROL_PLANE);
    for controller in ["cloud-controller", "ebs-csi", "cluster-autoscaler", "termination-handler"] {
        let controller_pods: Vec<_> = items(&pods["items"])
            .iter()
            .filter(|pod| name(pod).contains(controller) && !name(pod).contains("csi-node"))
            .collect();
        assert!(!controller_pods.is_empty(), "{controller} has no pod");
        for pod in controller_pods {
            let is_placed = control_plane.iter().any(|node| pod["spec"]["nodeName"] == *node);
            assert!(is_placed && pod["spec"]["hostNetwork"] == true && pod["status"]["phase"] == "Running", "{pod:#}");
        }
    }
}

pub fn pods_talk_across_nodes(fixture: &Fixture) {
    let cluster = &fixture.cluster;
    let pods = cluster.start_web();
    let one = name(&pods[0]);
    let other = name(&pods[1]);
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
    let sum =
        cluster.in_pod(one, &format!("wget -T 20 -qO- {}:8080/large | md5sum", text(&pods[1]["status"]["podIP"])));
    assert_eq!(sum.ok().out, cluster.in_pod(other, "md5sum < /tmp/www/large").ok().out);
    eventually_ok("the Service answers", || cluster.in_pod(one, "wget -T 5 -qO- web.default.svc.cluster.local"));
    assert_eq!(cluster.kubectl(&format!("logs {one}")), "serving\n");
}

pub fn pods_cannot_get_a_nodes_credentials(fixture: &Fixture) {
    let request = r"PUT /latest/api/token HTTP/1.0\r\nX-aws-ec2-metadata-token-ttl-seconds: 60\r\n\r\n";
    let ask = format!("(printf '{request}'; sleep 2) | busybox timeout 3 busybox nc {METADATA} 80 || true");
    let worker = fixture.region.machine(&fixture.ready(WORKERS)[0]).unwrap();
    assert!(worker.run(&ask).unwrap().contains("200 OK"));
    let output = fixture.cluster.in_pod("deployment/web", &ask).ok();
    assert!(output.out.is_empty() && !output.err.contains("not found"), "{}{}", output.out, output.err);
    let without_token = format!("curl --silent --write-out '%{{http_code}}' {METADATA}/latest/meta-data/instance-id");
    assert_eq!(worker.run(&without_token).unwrap(), "401");
}

pub fn only_the_flows_are_open(fixture: &Fixture) {
    let [control, other_control] = [0, 1].map(|index| fixture.instance(&fixture.ready(CONTROL_PLANE)[index]));
    let worker = fixture.instance(&fixture.ready(WORKERS)[0]);
    let reaches = |from: &str, to: Ipv4Addr, port: u16| {
        fixture.region.machine(from).unwrap().run(&format!("timeout 2 bash -c ': </dev/tcp/{to}/{port}'")).is_ok()
    };
    // Each closed port has a listener, which another machine reaches.
    for port in [2379, 10250] {
        assert!(reaches(&other_control.id, control.address, port) && !reaches(&worker.id, control.address, port));
    }
    assert!(reaches(&worker.id, control.address, 6443));

    let public = control.public_address.unwrap();
    let user_reaches = |port| TcpStream::connect_timeout(&(public, port).into(), Duration::from_secs(2)).is_ok();
    assert!(user_reaches(22) && !user_reaches(10250));
    // A worker comes from the NAT gateway's address, which `apiAccess` does not have.
    let view = fixture.region.view();
    let api = view.balancers.iter().find(|balancer| balancer.is_public).unwrap();
    assert!(!reaches(&worker.id, *api.address.ip(), api.address.port()));
}
