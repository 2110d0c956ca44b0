//! AWS's load balancer controller: an ALB for an Ingress, and an NLB for a Service.

mod permissions;
mod webhooks;

use keelyard_spec::ProviderSpec;
use serde_json::{Value, json};

use super::{BuiltinAddon, Component, Placement, cloud_common, k8s, only_on_aws};
use crate::cloud::{CloudNames, LOAD_BALANCER_CONTROLLER as NAME, fact};
use crate::{Blueprint, ClusterFacts, Listener, ListenerClient, ReleaseFile};

const VERSION: &str = "v3.3.0";

const WEBHOOKS: Listener = Listener::tcp(9443, "admission webhooks").reached_by(&[ListenerClient::ControlPlane]);
const METRICS: Listener = Listener::tcp(9442, "metrics");
const HEALTH: Listener = Listener::tcp(61779, "health");

const COMPONENTS: &[Component] = &[Component::new(NAME, Placement::WithCredentials, &[WEBHOOKS, METRICS, HEALTH])];

const DEFINITIONS: ReleaseFile = ReleaseFile {
    repository: "kubernetes-sigs/aws-load-balancer-controller",
    tag: VERSION,
    path: "helm/aws-load-balancer-controller/crds/crds.yaml",
    sha256: "cb00e9a8ee22cc51307bbed799faff306ab4d23a9fd201d26fcd53ab035777d9",
};

pub const ADDON: BuiltinAddon = BuiltinAddon {
    release_files: &[DEFINITIONS],
    apis: &[("elbv2.k8s.aws/v1beta1", &["IngressClassParams", "TargetGroupBinding"])],
    unsupported: only_on_aws,
    cloud_permissions: Some(permissions::iam_policy),
    has_webhook: true,
    ..BuiltinAddon::new(NAME, COMPONENTS, objects)
};

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let spec = blueprint.spec();
    let ProviderSpec::Aws(aws) = &spec.provider else { return Vec::new() };
    let mut args = vec![
        format!("--cluster-name={}", CloudNames::new(spec, &facts.cloud.id).cluster_name_for_controllers()),
        format!("--aws-region={}", aws.region),
        format!("--aws-vpc-id={}", facts.cloud.fact(fact::NETWORK)),
        format!("--webhook-bind-port={}", WEBHOOKS.port),
        format!("--metrics-bind-addr={}", METRICS.socket()),
        format!("--health-probe-bind-addr={}", HEALTH.socket()),
        "--webhook-cert-dir=/etc/webhook".to_owned(),
        "--ingress-class=alb".to_owned(),
        "--enable-waf=false".to_owned(),
        "--enable-shield=false".to_owned(),
        // The VPC knows no pod's address, and the Gateway API's definitions are not installed.
        "--feature-gates=EnableIPTargetType=false,ALBGatewayAPI=false,NLBGatewayAPI=false".to_owned(),
    ];
    let labels = cloud_common::label_list(spec);
    if !labels.is_empty() {
        args.push(format!("--default-tags={}", labels.join(",")));
    }
    let ports = [("webhooks", WEBHOOKS), ("metrics", METRICS), ("health", HEALTH)];
    let extra = json!({
        "ports": ports.map(|(name, listener)| k8s::container_port(name, listener)),
        "readinessProbe": k8s::probe(HEALTH, "/readyz", 2, 3),
        "livenessProbe": k8s::probe(HEALTH, "/healthz", 10, 9),
        "resources": {"requests": {"cpu": "50m", "memory": "200Mi"}},
        "volumeMounts": [k8s::mount_read_only("certificate", "/etc/webhook")],
    });
    let pod = json!({
        "containers": [cloud_common::container("controller", &format!("public.ecr.aws/eks/{NAME}:{VERSION}"), &args, extra)],
        "volumes": [{"name": "certificate", "secret": {"secretName": NAME}}],
    });
    let class = json!({"spec": {"controller": "ingress.k8s.aws/alb"}});

    let mut objects = k8s::account_with_rules(NAME, &permissions::rbac_rules());
    objects.extend(cloud_common::namespaced_rbac(NAME, &[]));
    objects.extend(webhooks::objects(&facts.cloud));
    objects.push(k8s::cluster_object("networking.k8s.io/v1", "IngressClass", "alb", class));
    objects.push(cloud_common::controller(blueprint, NAME, pod));
    objects
}
