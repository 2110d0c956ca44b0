//! HorizontalPodAutoscalers that will never get the metrics that they scale by.

use std::collections::HashSet;

use keelyard_spec::ObjectWarning;
use serde_json::Value;

use crate::object::{items, text};
use crate::object_findings::ObjectFindings;
use crate::object_index::{AddonObject, ObjectIndex};

const RESOURCE_METRICS: &str = "metrics.k8s.io";

pub(super) fn check<'a>(index: &ObjectIndex<'a>, findings: &mut ObjectFindings) {
    let services = index.of_kind("apiregistration.k8s.io", "APIService");
    let served: HashSet<&str> = services.map(|item| text(&item.object.value["spec"]["group"])).collect();
    // A LimitRange may give containers the requests that they lack.
    let with_defaults: HashSet<&str> = index.of_kind("", "LimitRange").map(|item| item.namespace).collect();

    let mut unserved = Vec::new();
    for autoscaler in index.user_objects_of_kind("autoscaling", "HorizontalPodAutoscaler") {
        let metrics = items(&autoscaler.object.value["spec"]["metrics"]);
        if let Some(group) = metrics_apis(metrics).into_iter().find(|group| !served.contains(group)) {
            unserved.push((autoscaler, group));
        } else if !with_defaults.contains(autoscaler.namespace)
            && let Some(target) = target(index, autoscaler)
            && let Some(resource) = utilized_resources(metrics).into_iter().find(|name| lacks_request(target, name))
        {
            let resource = resource.escape_debug();
            let predicate =
                format!("scales by the utilization of {resource}, but a container of its target requests none");
            let fix = format!("set `resources.requests.{resource}` in every container of {}", target.object);
            findings.warn(autoscaler, ObjectWarning::NoMetrics, predicate, &fix);
        }
    }
    findings.warn_once_each(ObjectWarning::NoMetrics, unserved, |group| {
        let fix = match group {
            RESOURCE_METRICS => "add `metrics-server` to `addons`",
            _ => "add an adapter that serves it, such as prometheus-adapter",
        };
        (format!("gets no metrics, since no add-on serves the API {group}"), fix.to_owned())
    });
}

/// The workload that an autoscaler scales.
pub(super) fn target<'i, 'a>(index: &'i ObjectIndex<'a>, autoscaler: &AddonObject<'a>) -> Option<&'i AddonObject<'a>> {
    let reference = &autoscaler.object.value["spec"]["scaleTargetRef"];
    index.find("apps", text(&reference["kind"]), autoscaler.namespace, text(&reference["name"]))
}

/// An autoscaler that lists no metrics scales by CPU utilization.
fn metrics_apis(metrics: &[Value]) -> Vec<&'static str> {
    let api = |metric: &Value| match text(&metric["type"]) {
        "Pods" | "Object" => "custom.metrics.k8s.io",
        "External" => "external.metrics.k8s.io",
        _ => RESOURCE_METRICS,
    };
    if metrics.is_empty() { vec![RESOURCE_METRICS] } else { metrics.iter().map(api).collect() }
}

fn utilized_resources(metrics: &[Value]) -> Vec<&str> {
    let resources = metrics.iter().map(|metric| &metric["resource"]);
    let utilized = resources.filter(|resource| resource["target"]["type"] == "Utilization");
    if metrics.is_empty() { vec!["cpu"] } else { utilized.map(|resource| text(&resource["name"])).collect() }
}

/// A limit counts too, because a request defaults to the limit.
fn lacks_request(workload: &AddonObject, resource: &str) -> bool {
    let Some(pod) = workload.object.pod_template().map(|template| &template["spec"]) else { return false };
    let lacks = |owner: &Value| ["requests", "limits"].iter().all(|list| owner["resources"][list][resource].is_null());
    lacks(pod) && items(&pod["containers"]).iter().any(lacks)
}
