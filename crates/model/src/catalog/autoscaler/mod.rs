//! cluster-autoscaler, which sizes the pools that have a `minCount` or a `maxCount`.

use keelyard_spec::{ProviderSpec, Spec};
use serde_json::{Value, json};

use super::k8s::{self, READ};
use super::{BuiltinAddon, Component, Placement, Unsupported, cloud_common};
use crate::cloud::iam::Policy;
use crate::cloud::{AUTOSCALER as NAME, CloudNames, CloudPermissions, compute_permissions, discovery_tag, zone_share};
use crate::{Blueprint, ClusterFacts, Listener};

const HEALTH: Listener = Listener::tcp(8085, "health and metrics");

const COMPONENTS: &[Component] = &[Component::new(NAME, Placement::WithCredentials, &[HEALTH])];

pub const ADDON: BuiltinAddon =
    BuiltinAddon { unsupported, cloud_permissions: Some(permissions), ..BuiltinAddon::new(NAME, COMPONENTS, objects) };

fn unsupported(spec: &Spec) -> Option<Unsupported> {
    if spec.provider.kind().has_scaling_groups() {
        return None;
    }
    Some(Unsupported {
        cause: "only aws and gce have scaling groups",
        field: "provider",
        fix: "remove the add-on, and set each pool's `count`",
    })
}

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let spec = blueprint.spec();
    // The autoscaler embeds the scheduler, so its minor version must be the cluster's.
    let version = match spec.kubernetes.version.minor {
        ..=31 => "1.31.5",
        32 => "1.32.7",
        33 => "1.33.5",
        34 => "1.34.4",
        35 => "1.35.1",
        36 => "1.36.0",
        _ => "1.37.0",
    };
    let mut args = vec![
        format!("--cloud-provider={}", spec.provider.kind()),
        format!("--address={}", HEALTH.socket()),
        "--expander=least-waste".to_owned(),
        "--balance-similar-node-groups".to_owned(),
        "--cordon-node-before-terminating".to_owned(),
    ];
    args.extend(node_group_flags(spec, CloudNames::new(spec, &facts.cloud.id)));
    let extra = json!({
        "command": ["./cluster-autoscaler"],
        "ports": [k8s::container_port("http", HEALTH)],
        "readinessProbe": k8s::probe(HEALTH, "/health-check", 5, 3),
        "livenessProbe": k8s::probe(HEALTH, "/health-check", 10, 9),
        "resources": {"requests": {"cpu": "50m", "memory": "300Mi"}},
    });
    let image = format!("registry.k8s.io/autoscaling/{NAME}:v{version}");
    let pod = json!({"containers": [cloud_common::container(NAME, &image, &args, extra)]});

    let status = k8s::rule("", &["configmaps"], &["delete", "update"]);
    let status = k8s::merged(status, json!({"resourceNames": ["cluster-autoscaler-status"]}));
    let settings = k8s::rule("", &["configmaps"], &["create", "get", "list", "watch"]);
    let mut objects = k8s::account_with_rules(NAME, &rules());
    objects.extend(cloud_common::namespaced_rbac(NAME, &[settings, status]));
    objects.push(cloud_common::controller(blueprint, NAME, pod));
    objects
}

fn node_group_flags(spec: &Spec, names: CloudNames) -> Vec<String> {
    let ProviderSpec::Gce(gce) = &spec.provider else {
        return vec![format!("--node-group-auto-discovery=asg:tag={}", discovery_tag(names))];
    };
    // A group on GCE has no bounds of its own, and spans one zone.
    let mut flags = vec!["--regional".to_owned()];
    for pool in spec.pools.iter().filter(|pool| pool.is_autoscaled()) {
        let groups = names.zonal_groups(pool);
        for (index, (zone, name)) in groups.iter().enumerate() {
            let min = zone_share(*pool.size_range().start(), groups.len(), index);
            let max = zone_share(pool.max_nodes(), groups.len(), index);
            let group = format!("projects/{}/zones/{zone}/instanceGroups/{name}", gce.project);
            if max > 0 {
                flags.push(format!("--nodes={min}:{max}:https://www.googleapis.com/compute/v1/{group}"));
            }
        }
    }
    flags
}

fn rules() -> Vec<Value> {
    let core =
        ["namespaces", "persistentvolumeclaims", "persistentvolumes", "pods", "replicationcontrollers", "services"];
    let storage = ["csidrivers", "csinodes", "csistoragecapacities", "storageclasses", "volumeattachments"];
    vec![
        k8s::rule("", &["nodes"], &["get", "list", "watch", "update", "patch"]),
        k8s::rule("", &["pods/eviction"], &["create"]),
        k8s::rule("", &["pods/status"], &["update"]),
        k8s::rule("", &core, READ),
        k8s::rule("apps", &["daemonsets", "replicasets", "statefulsets"], READ),
        k8s::rule("batch", &["cronjobs", "jobs"], READ),
        k8s::rule("policy", &["poddisruptionbudgets"], READ),
        k8s::rule("resource.k8s.io", &["deviceclasses", "resourceclaims", "resourceslices"], READ),
        k8s::rule("storage.k8s.io", &storage, READ),
        cloud_common::events_rule(),
    ]
}

fn permissions(spec: &Spec, names: CloudNames) -> Vec<CloudPermissions> {
    if let ProviderSpec::Gce(_) = spec.provider {
        return vec![compute_permissions(&[
            ("diskTypes", "list"),
            ("instanceGroupManagers", "get list update"),
            ("instanceTemplates", "get list"),
            ("instances", "get list"),
            ("machineTypes", "get list"),
            ("regions", "get"),
            ("reservations", "list"),
            ("zoneOperations", "get"),
            ("zones", "list"),
        ])];
    }
    let read = [
        (
            "autoscaling",
            "DescribeAutoScalingGroups DescribeAutoScalingInstances DescribeLaunchConfigurations \
             DescribeScalingActivities DescribeTags",
        ),
        (
            "ec2",
            "DescribeImages DescribeInstanceTypes DescribeLaunchTemplateVersions GetInstanceTypesFromInstanceRequirements",
        ),
    ];
    let resize = [("autoscaling", "SetDesiredCapacity TerminateInstanceInAutoScalingGroup")];
    vec![Policy::new().allow(&read).allow(&resize).when_tagged(&discovery_tag(names)).into()]
}
