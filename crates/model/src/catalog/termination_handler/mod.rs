//! AWS's node termination handler, which drains a node when its queue says that the machine will end.

use keelyard_spec::Spec;
use serde_json::{Value, json};

use super::{Component, Entry, Placement, cloud_kit, kit, only_on_aws};
use crate::cloud::iam::{self, Policy};
use crate::cloud::{Names, Rights, TERMINATION_HANDLER as NAME, fact};
use crate::{Blueprint, Listener, Site};

const IMAGE: &str = "public.ecr.aws/aws-ec2/aws-node-termination-handler:v1.25.5";

/// Its makers' 8080 is too common a port to take on a host.
const HEALTH: Listener = Listener::tcp(8086, "health");

const COMPONENTS: &[Component] = &[Component::new(NAME, Placement::WithCredentials, &[HEALTH])];

pub const ENTRY: Entry = Entry { unfit: only_on_aws, rights: Some(rights), ..Entry::new(NAME, COMPONENTS, objects) };

fn objects(blueprint: &Blueprint, site: &Site) -> Vec<Value> {
    let switched_on = [
        "ENABLE_SQS_TERMINATION_DRAINING",
        "CHECK_TAG_BEFORE_DRAINING",
        "USE_PROVIDER_ID",
        "DELETE_SQS_MSG_IF_NODE_NOT_FOUND",
        "EXCLUDE_FROM_LOAD_BALANCERS",
        "EMIT_KUBERNETES_EVENTS",
        "ENABLE_PROBES_SERVER",
    ];
    let settings = switched_on.into_iter().map(|name| (name, true.to_string())).chain([
        ("QUEUE_URL", site.cloud.fact(fact::QUEUE)),
        ("MANAGED_TAG", Names::new(blueprint.spec(), &site.cloud.id).controllers_tag()),
        ("PROBES_SERVER_PORT", HEALTH.port.to_string()),
        ("LOG_FORMAT_VERSION", 2.to_string()),
    ]);
    let fields = [("NODE_NAME", "spec.nodeName"), ("POD_NAME", "metadata.name"), ("NAMESPACE", "metadata.namespace")];
    let mut variables = Vec::from(fields.map(|(name, path)| kit::field_env(name, path)));
    variables.extend(settings.map(|(name, value)| json!({"name": name, "value": value})));
    let more = json!({
        "env": variables,
        "ports": [kit::container_port("health", HEALTH)],
        "readinessProbe": kit::probe(HEALTH, "/healthz", 5, 3),
        "livenessProbe": kit::probe(HEALTH, "/healthz", 10, 9),
    });
    let pod = json!({"containers": [cloud_kit::container("handler", IMAGE, &[], more)]});
    let rules = [
        kit::allow("", &["nodes"], &["get", "list", "patch", "update"]),
        kit::allow("", &["pods"], &["get", "list"]),
        kit::allow("", &["pods/eviction"], &["create"]),
        kit::allow("apps", &["daemonsets"], &["get"]),
        cloud_kit::record_events(),
    ];
    let mut objects = kit::account_with(NAME, &rules);
    objects.push(cloud_kit::controller(blueprint, NAME, pod));
    objects
}

fn rights(spec: &Spec, names: Names) -> Vec<Rights> {
    let policy = Policy::new()
        .allow(&[("autoscaling", "DescribeAutoScalingInstances DescribeTags"), ("ec2", "DescribeInstances")])
        .allow_on("sqs", "DeleteMessage ReceiveMessage", iam::arn(spec, "sqs", &names.queue()))
        .allow(&[("autoscaling", "CompleteLifecycleAction")])
        .when_tagged(&names.controllers_tag());
    vec![policy.into()]
}
