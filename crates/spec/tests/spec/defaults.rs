use std::time::Duration;

use keelyard_spec::release::{CoreImage, Release};
use keelyard_spec::*;
use serde_json::json;

use crate::{AWS, GCE, assert_one_error, context, file, read, spec, workers};

#[test]
fn a_spec_with_only_a_name_gets_every_default() {
    let pool = |name, role, count| json!({"name": name, "role": role, "count": count, "arch": "amd64", "os": "debian", "labels": {}, "taints": []});
    let expected = json!({
        "apiVersion": "keelyard/v1", "kind": "Cluster", "name": "demo", "state": "/home/ada/.local/state/keelyard",
        "provider": {"local": {"uplink": true, "mtu": 1500}}, "cloudLabels": {}, "deletionProtection": false,
        "kubernetes": {
            "version": "1.34.3", "source": "packages", "mirrors": {}, "aggregation": true, "apiSANs": [],
            "extraArgs": {"apiServer": {}, "controllerManager": {}, "scheduler": {}, "kubelet": {}, "etcd": {}},
            "extraFiles": [], "audit": false, "registries": {}, "hardening": true, "reserveResources": true,
        },
        "network": {
            "cni": "builtin", "podCIDR": "10.244.0.0/16", "serviceCIDR": "10.96.0.0/12", "policies": true,
            "loadBalancer": {"enabled": true, "addresses": []},
        },
        "firewall": {
            "enabled": true, "apiAccess": ["0.0.0.0/0"], "nodePortAccess": ["0.0.0.0/0"], "sshAccess": [],
            "controlPlaneNodePorts": true, "allowAllInClusterTraffic": false, "rules": [],
        },
        "storage": {"enabled": true}, "nodeAgent": "service",
        "pools": [pool("control", "control-plane", 1), pool("workers", "worker", 2)],
        "addons": [], "backups": {"every": "15m", "keep": 96, "to": "/var/backups/keelyard"},
        "certificates": {"autoRenew": true, "lifetime": "365d"}, "etcd": {"autoDefragment": true},
    });
    assert_eq!(serde_json::to_value(spec("")).unwrap(), expected);
    assert_eq!(names(&spec("")), ["control-1", "workers-1", "workers-2"]);
    assert_eq!(spec("").network.dns_address().to_string(), "10.96.0.10");
}

fn names(spec: &Spec) -> Vec<String> {
    spec.nodes().into_iter().map(|node| node.name).collect()
}

#[test]
fn hosts_are_named_from_their_addresses() {
    let spec = spec(
        "provider: hosts\npools:\n- {name: c, role: control-plane, hosts: {address: 192.0.2.1, name: VM}}\n\
         - {name: w, hosts: [192.0.2.2, Node.Example.com., my_alias, '2001:db8::1']}",
    );
    assert_eq!(names(&spec), ["vm", "host-192-0-2-2", "node.example.com", "my-alias", "host-2001-db8--1"]);
    assert_eq!((spec.firewall.enabled, spec.network.node_cidr), (false, None));
    assert_eq!((spec.kubernetes.source, spec.kubernetes.version), (BundleSource::Upstream, Version::new(1, 37, 3)));
}

#[test]
fn clouds_have_machine_defaults() {
    let aws = spec(&format!("{AWS}{}", workers("arch: arm64, minCount: 4, maxCount: 9")));
    let pool = &aws.pools[1];
    assert_eq!((pool.count, pool.machine_type.as_deref()), (4, Some("t4g.medium")));
    assert_eq!(pool.disk, Some(BootDiskSpec { kind: Some("gp3".into()), size_gb: 30, iops: Some(3000) }));
    assert_eq!(aws.network.node_cidr.unwrap().to_string(), "10.0.0.0/16");
    assert_eq!(spec(GCE).pools[1].metadata_concealment, Some(true));
}

#[test]
fn some_defaults_follow_other_fields() {
    let narrow = spec("firewall: {apiAccess: 192.0.2.7}").firewall;
    assert_eq!(narrow.node_port_access, ["192.0.2.7/32".parse().unwrap()]);
    assert_eq!(spec("state: s3://bucket/a/").backups.to.to_string(), "s3://bucket/a/_backups");
    assert_eq!(spec("backups: {every: 1h30m}").backups.every.interval(), Some(Duration::from_secs(5400)));
    assert_eq!(spec("backups: {every: never}").backups.every, Schedule::Never);
}

#[test]
fn paths_start_from_the_right_directory() {
    let context = SpecContext { working_dir: "/cwd".into(), state_variable: Some("st".into()), ..context() };
    let state = |body| identify(&file(body), &context).unwrap().state.to_string();
    assert_eq!(state("pools: wrong"), "/cwd/st");
    assert_eq!(state("state: ./a/"), "/specs/a");
    assert_eq!(state("state: ~/a"), "/home/ada/a");
    assert_eq!(identify(&file("state: ftp://a\npools: wrong"), &context).unwrap_err().errors().count(), 2);
    assert_one_error(parse(&file(""), &SpecContext { home: None, ..crate::context() }, None), "KEELYARD_STATE");
}

#[test]
fn every_template_is_a_valid_spec() {
    for &provider in ProviderKind::ALL {
        for name in ["demo", "no", "1.30", "payments-staging-blue.platform.eu-west-1.internal.example.com"] {
            let Parsed { spec, report, .. } = read(template(name, provider).unwrap()).unwrap();
            assert_eq!((spec.name.as_str(), spec.provider.kind()), (name, provider));
            assert!(provider.is_cloud() || report.is_empty(), "{report}");
        }
    }
    assert!(template("a\nkind: b", ProviderKind::Local).is_err());
}

#[test]
fn a_resolved_spec_reads_back_the_same() {
    let examples = [
        include_str!("../../../../examples/local.yaml"),
        include_str!("../../../../examples/hosts.yaml"),
        include_str!("every-field.yaml"),
    ];
    let templates = ProviderKind::ALL.iter().map(|&provider| template("demo", provider).unwrap());
    for text in templates.chain(examples.map(String::from)) {
        let spec = read(&text).unwrap_or_else(|report| panic!("{report}")).spec;
        let json = serde_json::to_string(&spec).unwrap();
        assert_eq!(serde_json::from_str::<Spec>(&json).unwrap(), spec);
        let elsewhere = SpecContext { arch: Arch::Amd64, ..SpecContext::new("/other", "/home/bob") };
        for written in [json, yaml::to_string(&spec).unwrap()] {
            assert_eq!(parse(&SourceFile::new("again", written), &elsewhere, Some(&spec)).unwrap().spec, spec);
        }
    }
}

#[test]
fn images_follow_the_source_and_version() {
    let packages = spec("").release();
    assert_eq!(packages.image(CoreImage::ApiServer), "localhost/keelyard/kube-apiserver:v1.34.3");
    assert_eq!(packages.image(CoreImage::Etcd), "localhost/keelyard/etcd:3.5");
    let etcd = |minor| Release::new(BundleSource::Upstream, Version::new(1, minor, 0)).image(CoreImage::Etcd);
    assert_eq!([etcd(33), etcd(34)], ["registry.k8s.io/etcd:v3.5.31", "registry.k8s.io/etcd:v3.6.12"]);
}
