//! AWS's node termination handler, which drains a node when its queue announces that the instance will be terminated.

use keelyard_spec::Spec;
use serde_json::{Value, json};

use super::{BuiltinAddon, Component, Placement, cloud_common, k8s, only_on_aws};
use crate::cloud::iam::{self, Policy};
use crate::cloud::{CloudNames, CloudPermissions, TERMINATION_HANDLER as NAME, fact};
use crate::{Blueprint, ClusterFacts, Listener};

const IMAGE: &str = "public.ecr.aws/aws-ec2/aws-node-termination-handler:v1.25.5";

/// The upstream default, 8080, is too common a port to take on a host.
const HEALTH: Listener = Listener::tcp(8086, "health");

const COMPONENTS: &[Component] = &[Component::new(NAME, Placement::WithCredentials, &[HEALTH])];

pub const ADDON: BuiltinAddon = BuiltinAddon {
    unsupported: only_on_aws,
    cloud_permissions: Some(permissions),
    ..BuiltinAddon::new(NAME, COMPONENTS, objects)
};

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let enabled = [
        "ENABLE_SQS_TERMINATION_DRAINING",
        "CHECK_TAG_BEFORE_DRAINING",
        "USE_PROVIDER_ID",
        "DELETE_SQS_MSG_IF_NODE_NOT_FOUND",
        "EXCLUDE_FROM_LOAD_BALANCERS",
        "EMIT_KUBERNETES_EVENTS",
        "ENABLE_PROBES_SERVER",
    ];
    let settings = enabled.into_iter().map(|name| (name, true.to_string())).chain([
        ("QUEUE_URL", facts.cloud.fact(fact::QUEUE)),
        ("MANAGED_TAG", CloudNames::new(blueprint.spec(), &facts.cloud.id).controllers_tag()),
        ("PROBES_SERVER_PORT", HEALTH.port.to_string()),
        ("LOG_FORMAT_VERSION", 2.to_string()),
    ]);
    let fields = [("NODE_NAME", "spec.nodeName"), ("POD_NAME", "metadata.name"), ("NAMESPACE", "metadata.namespace")];
    let mut variables = Vec::from(fields.map(|(name, path)| k8s::field_env(name, path)));
    variables.extend(settings.map(|(name, value)| json!({"name": name, "value": value})));
    let extra = json!({
        "env": variables,
        "ports": [k8s::container_port("health", HEALTH)],
        "readinessProbe": k8s::probe(HEALTH, "/healthz", 5, 3),
        "livenessProbe": k8s::probe(HEALTH, "/healthz", 10, 9),
    });
    let pod = json!({"containers": [cloud_common::container("handler", IMAGE, &[], extra)]});
    let rules = [
        k8s::rule("", &["nodes"], &["get", "list", "patch", "update"]),
        k8s::rule("", &["pods"], &["get", "list"]),
        k8s::rule("", &["pods/eviction"], &["create"]),
        k8s::rule("apps", &["daemonsets"], &["get"]),
        cloud_common::events_rule(),
    ];
    let mut objects = k8s::account_with_rules(NAME, &rules);
    objects.push(cloud_common::controller(blueprint, NAME, pod));
    objects
}

fn permissions(spec: &Spec, names: CloudNames) -> Vec<CloudPermissions> {
    let policy = Policy::new()
        .allow(&[("autoscaling", "DescribeAutoScalingInstances DescribeTags"), ("ec2", "DescribeInstances")])
        .allow_on("sqs", "DeleteMessage ReceiveMessage", iam::arn(spec, "sqs", &names.queue()))
        .allow(&[("autoscaling", "CompleteLifecycleAction")])
        .when_tagged(&names.controllers_tag());
    vec![policy.into()]
}
