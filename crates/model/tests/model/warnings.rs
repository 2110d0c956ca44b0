use keelyard_model::{Blueprint, UserObjects, manifest};

use crate::{AWS, GCE, OPENSTACK};
use crate::{assert_contains, assert_no_warnings, assert_warns, object, support, workload};

const NO_STORAGE: &str = "storage: {enabled: false}";

fn web(spec: &str, pod: &str) -> String {
    workload("Deployment", "web", spec, pod, "resources: {requests: {cpu: 100m}}")
}

/// The warnings of a spec that lists its add-ons itself. The add-on `extra` has these objects.
fn warnings(spec: &str, objects: &str) -> String {
    let parsed = support::parsed(spec).unwrap();
    let objects = UserObjects::from([("extra".to_owned(), manifest::parse("m.yaml", objects.as_bytes()).unwrap())]);
    Blueprint::new(&parsed.spec, &parsed.spans, objects).unwrap().warnings().to_string()
}

#[test]
fn a_kind_that_nothing_defines_gets_one_warning() {
    let issuer = |name| object("cert-manager.io/v1", "ClusterIssuer", name, "");
    assert_warns("", &(issuer("a") + &issuer("b")), &["ClusterIssuer a", "cert-manager.io", "2 of its objects"]);

    let definition =
        "spec: {group: cert-manager.io, names: {kind: ClusterIssuer}, versions: [{name: v1, served: true}]}";
    assert_no_warnings(
        "",
        &(issuer("a") + &object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "c", definition)),
    );
    let rules = "rules: [{resources: [customresourcedefinitions], verbs: [create]}, {apiGroups: [cert-manager.io]}]";
    assert_no_warnings("", &(issuer("a") + &object("rbac.authorization.k8s.io/v1", "ClusterRole", "operator", rules)));
    assert_no_warnings("network: {cni: cilium}", &object("cilium.io/v2", "CiliumNetworkPolicy", "a", ""));
}

#[test]
fn a_namespace_that_nothing_creates_gets_a_warning() {
    let in_shop =
        |api, kind| format!("---\n{{apiVersion: {api}, kind: {kind}, metadata: {{name: a, namespace: shop}}}}\n");
    assert_warns("", &in_shop("v1", "ConfigMap"), &["ConfigMap shop/a", "namespace shop"]);
    assert_no_warnings("", &(in_shop("v1", "ConfigMap") + &object("v1", "Namespace", "shop", "")));
    assert_no_warnings("", &in_shop("rbac.authorization.k8s.io/v1", "ClusterRole"));
}

#[test]
fn a_manifest_that_counts_on_another_namespace_gets_a_warning() {
    let binding = |namespace| {
        let subjects = format!("subjects: [{{kind: ServiceAccount, name: server, namespace: {namespace}}}]");
        object("v1", "ServiceAccount", "server", "")
            + &object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "a", &subjects)
    };
    assert_warns("", &binding("gitops"), &["has it in default", "`namespace: gitops`"]);
    assert_no_warnings("", &binding("default"));
}

#[test]
fn nothing_is_said_to_be_missing_while_an_add_on_is_unread() {
    let spec = "addons: [{name: extra, manifest: m.yaml}, {name: unread, manifest: other.yaml}]";
    assert_eq!(warnings(spec, &object("cert-manager.io/v1", "ClusterIssuer", "a", "")), "");
}

#[test]
fn a_workload_that_fits_no_node_gets_a_warning() {
    let on_edge = web("", "nodeSelector: {edge: 'true'}");
    assert_warns("", &on_edge, &["Deployment default/web", "fits no node"]);
    assert_no_warnings("pools: [{name: c, role: control-plane}, {name: edge, labels: {edge: 'true'}}]", &on_edge);
    assert_no_warnings("", &web("replicas: 0", "nodeSelector: {edge: 'true'}"));

    let apart = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                 [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}";
    assert_warns("", &web("replicas: 3", apart), &["3 replicas", "only 2"]);
    assert_no_warnings("", &web("replicas: 2", apart));
}

#[test]
fn a_service_that_just_misses_its_pods_gets_a_warning() {
    let service = |selector| web("", "") + &object("v1", "Service", "web", &format!("spec: {{selector: {selector}}}"));
    assert_warns("", &service("{app: wbe}"), &["Service web", "no endpoints"]);
    assert_no_warnings("", &service("{app: web}"));
    assert_no_warnings("", &service("{app: web, is-leader: 'true'}"));
}

#[test]
fn a_claim_with_no_class_gets_a_warning() {
    let claim = |spec: &str| object("v1", "PersistentVolumeClaim", "data", &format!("spec: {{{spec}}}"));
    assert_no_warnings("", &claim(""));
    assert_no_warnings(AWS, &claim(""));
    assert_warns(NO_STORAGE, &claim(""), &["no default", "storage.enabled"]);
    assert_warns("", &claim("storageClassName: fast"), &["StorageClass fast", "classes: local"]);
    assert_warns("", &claim("storageClassName: ''"), &["empty storageClassName"]);
    assert_no_warnings(
        "",
        &(claim("storageClassName: fast") + &object("storage.k8s.io/v1", "StorageClass", "fast", "")),
    );
    assert_no_warnings(NO_STORAGE, &(claim("") + &object("v1", "PersistentVolume", "disk", "")));

    let database = workload("StatefulSet", "db", "volumeClaimTemplates: [{metadata: {name: data}}]", "", "");
    assert_warns(NO_STORAGE, &database, &["StatefulSet default/db", "Pending"]);
    let monitoring = "addons: [{name: monitoring, options: {storage: {sizeGB: 1}}}]";
    assert_contains(warnings(&format!("{NO_STORAGE}\n{monitoring}"), ""), &["add-on monitoring", "cluster.yaml:3"]);
}

#[test]
fn an_autoscaler_with_no_metrics_gets_a_warning() {
    let autoscaler = |metrics: &str| {
        let spec = format!("spec: {{scaleTargetRef: {{kind: Deployment, name: web}}, metrics: [{metrics}]}}");
        object("autoscaling/v2", "HorizontalPodAutoscaler", "web", &spec)
    };
    let served = "addons: [metrics-server, {name: extra, manifest: m.yaml}]";
    assert_warns("", &(web("", "") + &autoscaler("")), &["metrics.k8s.io", "metrics-server"]);
    assert_eq!(warnings(served, &(web("", "") + &autoscaler(""))), "");
    assert_contains(warnings(served, &autoscaler("{type: External}")), &["external.metrics.k8s.io"]);
    let without_requests = workload("Deployment", "web", "", "", "");
    assert_contains(warnings(served, &(without_requests + &autoscaler(""))), &["resources.requests.cpu"]);
}

#[test]
fn a_budget_that_allows_no_drain_gets_a_warning() {
    let budget = |name, limit| {
        object(
            "policy/v1",
            "PodDisruptionBudget",
            name,
            &format!("spec: {{{limit}, selector: {{matchLabels: {{app: web}}}}}}"),
        )
    };
    let guarded = |replicas, limit| web(&format!("replicas: {replicas}"), "") + &budget("web", limit);
    for (replicas, limit) in [(1, "minAvailable: 1"), (3, "maxUnavailable: 0"), (3, "minAvailable: 70%")] {
        assert_warns("", &guarded(replicas, limit), &["PodDisruptionBudget web", "drain"]);
    }
    for (replicas, limit) in [(2, "minAvailable: 1"), (1, "maxUnavailable: 10%"), (0, "minAvailable: 1")] {
        assert_no_warnings("", &guarded(replicas, limit));
    }
    assert_no_warnings("", &(workload("DaemonSet", "web", "", "", "") + &budget("web", "maxUnavailable: 0")));
    let twice = guarded(3, "minAvailable: 1") + &budget("other", "minAvailable: 1");
    assert_warns("", &twice, &["PodDisruptionBudget other", "two budgets"]);
}

#[test]
fn a_fail_closed_webhook_over_its_own_pods_or_kube_system_gets_a_warning() {
    let guard = |resource: &str, more: &str| {
        let webhooks = format!(
            "webhooks: [{{name: guard.example.com, clientConfig: {{service: {{name: web, namespace: default}}}}, \
             rules: [{{apiGroups: [''], operations: [CREATE], resources: ['{resource}']}}], {more}}}]"
        );
        web("", "")
            + &object("v1", "Service", "web", "spec: {selector: {app: web}}")
            + &object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "guard", &webhooks)
    };
    let except = |names| {
        format!(
            "namespaceSelector: {{matchExpressions: [{{key: kubernetes.io/metadata.name, operator: NotIn, values: [{names}]}}]}}"
        )
    };
    assert_warns("", &guard("pods", ""), &["guard.example.com", "its own pods", "leave out default"]);
    assert_warns("", &guard("pods", "objectSelector: {matchLabels: {app: web}}"), &["its own pods"]);
    assert_warns("", &guard("*", &except("default")), &["no pods can be created in kube-system"]);
    assert_warns("", &guard("secrets", ""), &["no secrets can be created in kube-system"]);
    assert_no_warnings("", &guard("pods", &except("default, kube-system")));
    assert_no_warnings("", &guard("pods", "failurePolicy: Ignore"));
    assert_no_warnings("", &guard("pods", "objectSelector: {matchLabels: {inject: 'true'}}"));
    assert_no_warnings("", &guard("persistentvolumeclaims", ""));
}

#[test]
fn a_warning_is_silenced_for_one_object_by_the_spec_or_an_annotation() {
    let objects = ["one", "other"].map(|name| workload("Deployment", name, "", "nodeSelector: {a: b}", "")).concat();
    let ignoring = |entry: &str| {
        warnings(&format!("addons: [{{name: extra, manifest: m.yaml, ignoreWarnings: [{entry}]}}]"), &objects)
    };
    let offered = "{warning: unschedulable, kind: Deployment, name: one}";
    assert_contains(ignoring(""), &[offered, "default/one", "default/other"]);

    let left = ignoring(offered);
    assert!(!left.contains("default/one") && left.contains("default/other"), "{left}");
    for entry in ["closed-port", "{warning: unschedulable, kind: Job}", "{warning: unschedulable, namespace: shop}"] {
        assert_eq!(ignoring(entry).matches("fits no node").count(), 2, "{entry}");
    }
    assert_eq!(ignoring("unschedulable"), "");

    let annotation = "name: one, annotations: {keelyard.io/ignore-warnings: 'closed-port, unschedulable'},";
    assert_warns("", &objects.replace("name: one,", annotation), &["default/other"]);
    let misspelt = support::parsed("addons: [{name: ingress, ignoreWarnings: [unschedulabel]}]");
    assert_contains(misspelt.unwrap_err(), &["did you mean `unschedulable`"]);
}

#[test]
fn keelyards_own_add_ons_get_no_warning() {
    let everything = "addons: [metrics-server, ingress, {name: monitoring, options: {storage: {sizeGB: 1}}}]";
    let clouds = [format!("{AWS}{everything}"), format!("{GCE}{everything}"), format!("{OPENSTACK}{everything}")];
    let networks =
        ["builtin", "flannel", "cilium", "calico"].map(|cni| format!("network: {{cni: {cni}}}\n{everything}"));
    for spec in clouds.iter().chain(&networks) {
        assert_eq!(support::blueprint(spec).warnings().to_string(), "", "{spec}");
    }
}
