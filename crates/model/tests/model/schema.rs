use keelyard_model::schema::api_versions;
use keelyard_model::{Blueprint, BlueprintOptions, manifest, upgrade_key};
use keelyard_spec::Version;

use crate::{
    accepted, assert_contains, assert_no_warnings, assert_refused, assert_warns, check, object, support, workload,
};

const NEWEST: &str = "kubernetes: {source: upstream, version: '1.37'}";

fn version(minor: u32) -> String {
    format!("kubernetes: {{version: '1.{minor}'}}")
}

fn web(pod: &str, container: &str) -> String {
    workload("Deployment", "web", "", pod, container)
}

#[test]
fn charts_are_told_what_a_version_serves_by_default() {
    let has = |minor, name: &str| api_versions(Version::new(1, minor, 0)).iter().any(|served| served == name);
    for name in ["v1", "v1/Pod", "policy/v1", "policy/v1/PodDisruptionBudget", "apiregistration.k8s.io/v1/APIService"] {
        assert!((31..=37).all(|minor| has(minor, name)), "{name}");
    }
    assert!(!has(34, "policy/v1beta1") && !has(34, "resource.k8s.io/v1beta1"));
    assert!(has(31, "flowcontrol.apiserver.k8s.io/v1beta3") && !has(32, "flowcontrol.apiserver.k8s.io/v1beta3"));
    assert!(!has(33, "resource.k8s.io/v1/DeviceClass") && has(34, "resource.k8s.io/v1/DeviceClass"));
}

#[test]
fn an_unknown_field_is_refused_at_its_line_with_the_right_name() {
    let misspelt = web("", "resource: {limits: {memory: 64Mi}}");
    let fragments = ["Deployment default/web", "containers.0.resource is an unknown field", "`resources`"];
    assert_refused(check("", &misspelt), &fragments);
    assert_contains(check("", &misspelt).unwrap_err(), &["extra.yaml:7"]);
    assert_no_warnings("", &web("", "resources: {limits: {memory: 64Mi}}"));

    let list = "kind: List\nitems:\n- apiVersion: v1\n  kind: ConfigMap\n  metadata: {name: a}\n  dta:\n    a: b\n";
    assert_contains(check("", list).unwrap_err(), &["extra.yaml:6", "`data`"]);
}

#[test]
fn a_value_of_the_wrong_type_is_refused() {
    let map = |fields| object("v1", "ConfigMap", "a", fields);
    let secret = |fields| object("v1", "Secret", "a", fields);
    for (wrong, cause, right) in [
        (web("", "env: [{name: A, value: 80}]"), "env.0.value is not text", web("", "env: [{name: A, value: '80'}]")),
        (web("", "args: [--port, 80]"), "args.1 is not text", web("", "args: [--port, '80']")),
        (web("", "args: --port"), "args is not a list", web("", "args: [--port]")),
        (web("", "tty: 'true'"), "tty is not true or false", web("", "tty: true")),
        (web("priority: '1'", ""), "not a whole number", web("priority: 1.0", "")),
        (web("priority: 3000000000", ""), "32 bits", web("activeDeadlineSeconds: 3000000000", "")),
        (web("securityContext: []", ""), "not a mapping", web("securityContext: {}", "")),
        (web("overhead: {memory: 64MB}", ""), "not a quantity", web("overhead: {memory: 64M, cpu: 0.5, a: '1e3'}", "")),
        (map("data: {debug: on}"), "data.debug is not text", map("data: {debug: 'on'}")),
        (secret("data: {key: not base64}"), "data.key is not base64", secret("data: {key: \"aGVs\\nbG8=\\n\"}")),
    ] {
        assert_refused(check("", &wrong), &[cause]);
        assert_no_warnings("", &right);
    }
}

#[test]
fn nulls_and_the_fields_that_keelyard_drops_are_accepted() {
    assert_no_warnings("", &web("securityContext: null, volumes: null", "env: null, workingDir: null"));
    let exported = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, resourceVersion: 7}, status: {any: thing}}";
    assert_no_warnings("", exported);
    assert_refused(check("", &web("", "resource: null")), &["unknown field"]);
}

#[test]
fn list_items_that_server_side_apply_cannot_tell_apart_are_refused() {
    assert_refused(check("", &web("", "env: [{name: A}, {name: A}]")), &["env.1 has the same name", "server-side"]);
    let ports =
        |protocol| web("", &format!("ports: [{{containerPort: 53}}, {{containerPort: 53, protocol: {protocol}}}]"));
    assert_refused(check("", &ports("TCP")), &["the same containerPort and protocol"]);
    assert_no_warnings("", &ports("UDP"));
    assert_refused(check("", &web("", "env: [null]")), &["env.0 is an empty item"]);
}

#[test]
fn a_removed_api_version_is_refused_with_its_replacement() {
    for (removed, kind, replacement) in [
        ("policy/v1beta1", "PodDisruptionBudget", "`apiVersion: policy/v1`"),
        ("extensions/v1beta1", "Ingress", "`apiVersion: networking.k8s.io/v1`"),
        ("autoscaling/v2beta2", "HorizontalPodAutoscaler", "`apiVersion: autoscaling/v2`"),
        ("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "`apiVersion: apiextensions.k8s.io/v1`"),
        ("policy/v1beta1", "PodSecurityPolicy", "pod-security.kubernetes.io/enforce"),
        ("v1", "ServiceAcount", "`kind: ServiceAccount`"),
    ] {
        for spec in ["", NEWEST] {
            assert_refused(check(spec, &object(removed, kind, "a", "")), &[replacement]);
        }
    }
    assert_no_warnings("", &object("policy/v1", "PodDisruptionBudget", "a", ""));
}

#[test]
fn the_schema_is_that_of_the_specs_version() {
    let flow_schema = object("flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema", "a", "");
    assert_no_warnings(&version(31), &flow_schema);
    assert_refused(check(&version(32), &flow_schema), &["Kubernetes 1.32", "flowcontrol.apiserver.k8s.io/v1`"]);

    let renamed_host = web("hostnameOverride: a", "");
    assert_refused(check(&version(33), &renamed_host), &["hostnameOverride"]);
    assert_no_warnings(&version(34), &renamed_host);
}

#[test]
fn an_api_that_is_off_by_default_needs_its_flag() {
    let policy = object("admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicy", "a", "");
    assert_refused(check("", &policy), &["by default", "runtime-config"]);
    let flag = "kubernetes: {extraArgs: {apiServer: {runtime-config: admissionregistration.k8s.io/v1beta1=true}}}";
    assert_no_warnings(flag, &policy);
}

#[test]
fn a_version_with_no_api_server_at_hand_refuses_only_what_a_real_one_does_too() {
    assert_refused(check(NEWEST, &web("", "resource: {}")), &["`resources`"]);
    let policy = |fields| object("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy", "a", fields);
    assert_no_warnings(NEWEST, &policy("spec: {mutations: []}"));
    assert_warns(NEWEST, &policy("spec: {mutation: []}"), &["unknown field", "`mutations`", "warning: schema"]);
}

#[test]
fn a_hook_that_may_never_be_sent_only_gets_a_warning() {
    let hook = |event| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, dta: 1, metadata: {{name: a, annotations: {{helm.sh/hook: {event}}}}}}}"
        )
    };
    assert_refused(check("", &hook("pre-install")), &["dta"]);
    assert_warns("", &hook("pre-delete"), &["dta"]);
}

#[test]
fn what_a_chart_renders_only_for_an_upgrade_gets_a_warning() {
    let parsed = support::parsed("addons: [{name: shop, helm: {chart: ./chart}}]").unwrap();
    let map = |fields| manifest::parse("chart", object("v1", "ConfigMap", "a", fields).as_bytes()).unwrap();
    let objects = [("shop".to_owned(), map("data: {}")), (upgrade_key("shop"), map("dta: {}"))];
    assert_contains(Blueprint::new(&parsed.spec, &parsed.spans, objects.into()).unwrap().warnings(), &["dta"]);
}

#[test]
fn a_workloads_selector_must_match_its_pods() {
    let with_selector = |selector| web("", "").replace("{matchLabels: {app: web}}", selector);
    assert_refused(check("", &with_selector("{matchLabels: {app: wbe}}")), &["spec.selector", "`app`"]);
    let expression = with_selector("{matchExpressions: [{key: tier, operator: Exists}]}");
    assert_refused(check("", &expression), &["spec.selector", "`tier`"]);
    assert_no_warnings("", &expression.replace("Exists", "DoesNotExist"));
    assert_warns("", &with_selector("null"), &["has no selector"]);
}

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1beta1, served: false, storage: false}
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [size, colour]
              properties:
                size: {type: integer, minimum: 1}
                colour: {type: string, enum: [red, blue], default: red}
                note: {type: string}
                port: {x-kubernetes-int-or-string: true}
                tags: {type: object, additionalProperties: {type: string}}
                config: {type: object, x-kubernetes-preserve-unknown-fields: true}
";

fn widget(spec: &str) -> String {
    WIDGETS.to_owned() + &object("example.com/v1", "Widget", "w", &format!("spec: {{{spec}}}"))
}

#[test]
fn a_custom_resource_is_checked_against_its_definition() {
    assert_no_warnings("", &widget("size: 1, colour: blue, port: http, tags: {a: b}, config: {any: [thing]}"));
    for (spec, fragments) in [
        ("size: 1, color: red", ["spec.color is an unknown field", "`colour`"]),
        ("size: big", ["spec.size", "whole number"]),
        ("size: 0", ["spec.size", "minimum is 1"]),
        ("", ["spec.size", "required"]),
        ("size: 1, colour: green", ["spec.colour", "\"red\", \"blue\""]),
        ("size: 1, note: null", ["spec.note", "no value"]),
        ("size: 1, tags: {a: 1}", ["spec.tags.a", "not text"]),
    ] {
        assert_refused(check("", &widget(spec)), &fragments);
    }
    let retired = widget("size: 1").replace("example.com/v1", "example.com/v1beta1");
    assert_refused(check("", &retired), &["does not serve", "`apiVersion: example.com/v1`"]);
}

#[test]
fn what_a_webhook_or_the_live_object_may_complete_only_gets_a_warning() {
    let rules = "webhooks: [{name: a, rules: [{apiGroups: [example.com]}]}]";
    let defaulter = object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "a", rules);
    assert_warns("", &(widget("") + &defaulter), &["spec.size is required"]);
    assert_refused(check("", &(widget("size: big") + &defaulter)), &["whole number"]);

    let exists = BlueprintOptions { cluster_exists: true, ..BlueprintOptions::default() };
    assert_contains(support::build("", Some(&widget("")), exists).unwrap().warnings(), &["spec.size is required"]);
}

#[test]
fn no_error_shows_a_secrets_value() {
    for fields in ["data: {key: hunter2}", "stringData: {key: [hunter2]}", "strinData: {key: hunter2}"] {
        let shown = check("", &object("v1", "Secret", "a", fields)).unwrap_err().to_string();
        assert!(shown.contains("extra.yaml:2") && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
fn warnings_do_not_crowd_out_an_error() {
    let unschedulable =
        (0..1100).map(|index| workload("Deployment", &format!("w{index}"), "", "nodeSelector: {a: b}", ""));
    let unschedulable: String = unschedulable.collect();
    assert_eq!(accepted("", &unschedulable).warnings().warnings().count(), 1000);
    assert_refused(check("", &(unschedulable + &object("v1", "ConfigMap", "a", "dta: {}"))), &["dta"]);
}
