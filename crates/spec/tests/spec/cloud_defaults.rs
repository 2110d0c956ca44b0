//! The defaults that a new cloud cluster gets, and that one from the first release does not.

use keelyard_spec::{Parsed, ProviderKind, Spec, parse, template};

use crate::{AWS, CONTROL, GCE, assert_one_error, context, file, read, spec, workers};

const PROVIDER: &str = "provider: {aws: {region: eu-west-1, zones: [eu-west-1a]}}\n";

/// The spec as the first release stored it.
fn released(body: &str) -> Spec {
    let mut stored = serde_json::to_value(spec(body)).unwrap();
    stored["firewall"]["nodePortAccess"] = stored["firewall"]["apiAccess"].clone();
    stored["firewall"].as_object_mut().unwrap().remove("controlPlaneNodePorts").unwrap();
    stored["kubernetes"].as_object_mut().unwrap().remove("apiShutdownSeconds");
    for settings in stored["provider"].as_object_mut().unwrap().values_mut() {
        settings.as_object_mut().unwrap().retain(|key, _| key != "ecr" && key != "artifactRegistry");
    }
    serde_json::from_value(stored).unwrap()
}

#[track_caller]
fn reapply(previous: &Spec, body: &str) -> Parsed {
    parse(&file(body), &context(), Some(previous)).unwrap_or_else(|report| panic!("{report}"))
}

fn with_firewall(fields: &str) -> String {
    format!("{PROVIDER}firewall: {{sshAccess: 192.0.2.0/24, {fields}}}")
}

fn warns_of_node_ports(parsed: &Parsed) -> bool {
    parsed.report.warnings().any(|warning| warning.message.contains("NodePort"))
}

fn disk_type(spec: &Spec) -> &str {
    spec.pools[1].disk.as_ref().unwrap().kind.as_deref().unwrap()
}

#[test]
fn a_new_cloud_cluster_keeps_its_node_ports_closed_at_every_apply() {
    let first = spec(AWS);
    assert!(first.firewall.node_port_access.is_empty() && !first.firewall.control_plane_node_ports);
    let second = reapply(&first, AWS);
    assert!(second.spec == first && !warns_of_node_ports(&second));

    // Removing the range again must not open the NodePorts to all of `apiAccess`.
    let opened = reapply(&first, &with_firewall("nodePortAccess: 203.0.113.0/24")).spec;
    assert!(!opened.firewall.control_plane_node_ports);
    assert_eq!(reapply(&opened, AWS).spec, first);

    let open_to_all = reapply(&first, &with_firewall("nodePortAccess: 0.0.0.0/0")).spec;
    let report = reapply(&open_to_all, AWS).report.to_string();
    assert!(report.contains("stay open to `apiAccess`"), "{report}");
}

#[test]
fn a_released_cluster_keeps_its_node_ports_and_is_warned() {
    let previous = released(AWS);
    let unchanged = reapply(&previous, AWS);
    assert!(unchanged.spec == previous && warns_of_node_ports(&unchanged));
    let narrowed = reapply(&previous, &with_firewall("apiAccess: 203.0.113.0/24")).spec.firewall;
    assert_eq!(narrowed.node_port_access, narrowed.api_access);

    for fields in ["controlPlaneNodePorts: false", "controlPlaneNodePorts: true", "nodePortAccess: 10.0.0.0/8"] {
        assert!(!warns_of_node_ports(&reapply(&previous, &with_firewall(fields))), "{fields}");
    }
    let closed = reapply(&previous, &with_firewall("controlPlaneNodePorts: false")).spec;
    assert!(!reapply(&closed, AWS).spec.firewall.control_plane_node_ports);
}

#[test]
fn init_writes_closed_node_ports() {
    for provider in [ProviderKind::Aws, ProviderKind::Gce, ProviderKind::Openstack] {
        let parsed = read(template("demo", provider).unwrap()).unwrap();
        assert!(parsed.spans.get("firewall.nodePortAccess").is_some());
        assert_eq!(parsed.spec.firewall.node_port_access, []);
    }
}

#[test]
fn only_a_new_cluster_pulls_from_the_clouds_registry_by_default() {
    for body in [AWS, GCE] {
        assert!(spec(body).pulls_from_cloud_registry());
        assert!(!reapply(&released(body), body).spec.pulls_from_cloud_registry());
    }
    let asked = reapply(&released(AWS), &AWS.replace("region:", "ecr: true, region:")).spec;
    assert!(reapply(&asked, AWS).spec.pulls_from_cloud_registry());
}

#[test]
fn only_new_api_servers_behind_a_load_balancer_get_a_long_shutdown_delay() {
    let three = "pools: {name: control, role: control-plane, count: 3}";
    let on_aws = format!("{AWS}{three}");
    let seconds = |spec: Spec| spec.kubernetes.api_shutdown_seconds;
    assert_eq!([spec(&on_aws), spec(AWS), spec(three)].map(seconds), [Some(20), None, None]);
    assert_eq!(seconds(read(template("demo", ProviderKind::Openstack).unwrap()).unwrap().spec), None);
    assert_eq!(seconds(reapply(&spec(&on_aws), &on_aws).spec), Some(20));
    assert_eq!(seconds(reapply(&released(&on_aws), &on_aws).spec), None);
}

#[test]
fn a_boot_disk_on_gce_follows_the_machine_series() {
    let body = |fields: &str| format!("{GCE}{}", workers(fields));
    let e2 = body("machineType: e2-medium");
    let n4 = body("machineType: n4-standard-4");
    assert_eq!([disk_type(&spec(&e2)), disk_type(&spec(&n4))], ["pd-balanced", "hyperdisk-balanced"]);

    let previous = spec(&body("disk: {type: pd-standard}"));
    assert_eq!(
        disk_type(&reapply(&previous, &format!("{GCE}pools: [{CONTROL}, {{name: workers}}]")).spec),
        "pd-standard"
    );
    assert_eq!(disk_type(&reapply(&previous, &e2).spec), "pd-standard");
    assert_eq!(disk_type(&reapply(&previous, &n4).spec), "hyperdisk-balanced");
    assert_eq!(disk_type(&reapply(&spec(&n4), &e2).spec), "pd-balanced");

    for (fields, expected_text) in [
        ("machineType: c3-standard-4, disk: {type: pd-standard}", "type: pd-balanced"),
        ("machineType: c4-standard-4, disk: {type: pd-ssd}", "type: hyperdisk-balanced"),
        ("spot: true, extraMachineTypes: c4-standard-2", "c4-standard-2 machines take no pd-balanced"),
    ] {
        assert_one_error(parse(&file(&body(fields)), &context(), None), expected_text);
    }
}
