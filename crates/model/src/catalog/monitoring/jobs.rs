//! Scrape jobs: one for each component that declares metrics, and four for what users annotate.

use keelyard_spec::BundleSource;
use serde_json::{Value, json};

use super::exporters::PROBE_MODULE;
use super::{BLACKBOX_EXPORTER, NAMESPACE, PROBES, k8s};
use crate::catalog::{Component, Metrics, Placement};
use crate::ports::KUBELET;
use crate::{Blueprint, CONTROL_PLANE_LABEL};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const ADDRESS: &str = "__address__";
const TRUE: &str = "(?i)true";
/// How many parameters one annotation can hold, with `&` between them.
const PARAMETERS: usize = 4;

pub fn all(blueprint: &Blueprint) -> Vec<Value> {
    let mut jobs = Vec::new();
    for (component, metrics) in blueprint.scraped() {
        let job = of_component(blueprint, component, metrics);
        jobs.push(job.clone());
        if metrics.listener == KUBELET {
            jobs.push(k8s::merged(job, json!({"job_name": "cadvisor", "metrics_path": "/metrics/cadvisor"})));
        }
    }
    let source = blueprint.spec().kubernetes.source;
    jobs.extend([service_endpoints(), pods()].map(|job| with_fallback_protocol(job, source)));
    jobs.extend([service_probes(), ingress_probes()]);
    jobs
}

/// Prometheus 3 fails a target that sends no valid Content-Type, unless its job names a protocol to assume.
/// Prometheus 2, which source `packages` has, assumes this one and refuses the field.
fn with_fallback_protocol(job: Value, source: BundleSource) -> Value {
    match source {
        BundleSource::Packages => job,
        BundleSource::Upstream => k8s::merged(job, json!({"fallback_scrape_protocol": "PrometheusText0.0.4"})),
    }
}

pub fn job_names(blueprint: &Blueprint) -> Vec<Value> {
    all(blueprint).into_iter().map(|mut job| job["job_name"].take()).collect()
}

fn meta(name: &str) -> String {
    format!("__meta_kubernetes_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

fn annotation(on: &str, name: &str) -> String {
    meta(&format!("{on}_annotation_prometheus_io_{name}"))
}

fn keep(label: String, pattern: &str) -> Value {
    json!({"action": "keep", "source_labels": [label], "regex": pattern})
}

/// A relabeling step that sets `target` where the labels, joined by `;`, match the pattern.
fn set(target: &str, labels: &[&str], pattern: &str, replacement: &str) -> Value {
    json!({"source_labels": labels, "regex": pattern, "target_label": target, "replacement": replacement})
}

fn copy(from: &str, to: &str) -> Value {
    set(to, &[&meta(from)], "(.+)", "$1")
}

fn job(name: &str, role: &str, steps: Vec<Value>) -> Value {
    json!({"job_name": name, "kubernetes_sd_configs": [{"role": role}], "relabel_configs": steps})
}

fn running_pods() -> [Value; 4] {
    let running = keep(meta("pod_phase"), "Running");
    [running, copy("namespace", "namespace"), copy("pod_name", "pod"), copy("pod_node_name", "node")]
}

fn of_component(blueprint: &Blueprint, component: &Component, metrics: Metrics) -> Value {
    let at = |address: &str| set(ADDRESS, &[&meta(address)], "(.+)", &format!("$1:{}", metrics.listener.port));
    let job = match metrics.pods {
        Some(app) => {
            let mut steps = vec![
                keep(meta("namespace"), &format!("{}|{NAMESPACE}", k8s::NAMESPACE)),
                keep(meta("pod_label_k8s_app"), app),
            ];
            steps.extend(running_pods());
            steps.push(at("pod_ip"));
            job(component.name, "pod", steps)
        }
        // The component is discovered through its nodes, so that a missing pod shows as a target that is down.
        None => {
            let mut steps = Vec::new();
            if blueprint.placement(component) == Placement::ControlPlane {
                steps.push(keep(meta(&format!("node_labelpresent_{CONTROL_PLANE_LABEL}")), "true"));
            }
            steps.extend([at("node_address_InternalIP"), copy("node_name", "node")]);
            job(component.name, "node", steps)
        }
    };
    let secure = json!({
        "scheme": "https",
        "tls_config": {"ca_file": format!("{ACCOUNT}/ca.crt")},
        "authorization": {"credentials_file": format!("{ACCOUNT}/token")},
    });
    if metrics.scheme == "https" { k8s::merged(job, secure) } else { job }
}

/// The relabeling steps for the annotations `scrape`, `port`, `path`, `scheme` and `param`. Such a target gets no
/// token.
fn annotation_steps(on: &str) -> Vec<Value> {
    let mut steps = vec![
        keep(annotation(on, "scrape"), TRUE),
        set(ADDRESS, &[ADDRESS, &annotation(on, "port")], r"([^:;]+)(?::\d+)?;\s*(\d+)\s*", "$1:$2"),
        set("__metrics_path__", &[&annotation(on, "path")], "/?(.+)", "/$1"),
        set("__scheme__", &[&annotation(on, "scheme")], "(?i)https", "https"),
    ];
    for preceding in 0..PARAMETERS {
        let pattern = format!("(?:[^&]*&){{{preceding}}}([^=&]+)=([^&]*)(?:&.*)?");
        steps.push(set("__param_$1", &[&annotation(on, "param")], &pattern, "$2"));
    }
    steps
}

fn service_endpoints() -> Value {
    let mut steps = annotation_steps("service");
    // Discovery also lists pod ports that the Service does not have, which this step drops.
    steps.push(keep(meta("endpointslice_port"), ".+"));
    steps.extend([copy("namespace", "namespace"), copy("service_name", "service"), copy("pod_name", "pod")]);
    job("annotated-services", "endpointslice", steps)
}

fn pods() -> Value {
    let mut steps = annotation_steps("pod");
    steps.push(keep(meta("pod_container_init"), "false|"));
    steps.extend(running_pods());
    job("annotated-pods", "pod", steps)
}

fn probes(name: &str, on: &str, target: Vec<Value>) -> Value {
    let exporter = format!("{BLACKBOX_EXPORTER}.{NAMESPACE}.svc:{}", PROBES.port);
    let mut steps = vec![keep(annotation(on, "probe"), TRUE)];
    steps.extend(target);
    steps.extend([
        set("instance", &["__param_target"], "(.+)", "$1"),
        json!({"target_label": ADDRESS, "replacement": exporter}),
        copy("namespace", "namespace"),
        copy(&format!("{on}_name"), on),
    ]);
    k8s::merged(job(name, on, steps), json!({"metrics_path": "/probe", "params": {"module": [PROBE_MODULE]}}))
}

fn service_probes() -> Value {
    let target = vec![keep(meta("service_port_protocol"), "TCP"), set("__param_target", &[ADDRESS], "(.+)", "$1")];
    probes("probed-services", "service", target)
}

fn ingress_probes() -> Value {
    // A rule with a wildcard host is dropped, since it names no host to probe.
    let parts = [&meta("ingress_scheme"), ADDRESS, &meta("ingress_path")];
    let target =
        vec![keep(ADDRESS.to_owned(), "[^*]+"), set("__param_target", &parts, "([^;]+);([^;]+);(.*)", "$1://$2$3")];
    probes("probed-ingresses", "ingress", target)
}

#[cfg(test)]
mod tests {
    use keelyard_spec::{SourceFile, SpecContext};

    use super::*;
    use crate::UserObjects;

    fn jobs_with_a_fallback(source: BundleSource) -> Vec<Value> {
        let text = format!("{{name: demo, kubernetes: {{source: {source}}}, addons: [monitoring]}}");
        let parsed = keelyard_spec::parse(&SourceFile::new("spec", text), &SpecContext::new("/", "/"), None).unwrap();
        let blueprint = Blueprint::new(&parsed.spec, &parsed.spans, UserObjects::new()).unwrap();
        let jobs = all(&blueprint).into_iter().filter(|job| job["fallback_scrape_protocol"] == "PrometheusText0.0.4");
        jobs.map(|job| job["job_name"].clone()).collect()
    }

    #[test]
    fn only_prometheus_3_is_told_what_to_assume_of_annotated_targets() {
        assert_eq!(jobs_with_a_fallback(BundleSource::Upstream), ["annotated-services", "annotated-pods"]);
        assert!(jobs_with_a_fallback(BundleSource::Packages).is_empty());
    }
}
