//! Helm's hooks: which objects are hooks, in which order they run, and when they are deleted.

use std::fmt;

use anyhow::Result;
use keelyard_kube::Kind;
use keelyard_kube::object::text;
use serde_json::Value;

use crate::kinds::Scopes;
use crate::wanted::{Wanted, is_marked};

const EVENTS_ANNOTATION: &str = "helm.sh/hook";
const WEIGHT_ANNOTATION: &str = "helm.sh/hook-weight";
const POLICY_ANNOTATION: &str = "helm.sh/hook-delete-policy";

/// Helm's order among hooks of the same weight and name. Other kinds follow, in alphabetical order.
const KIND_ORDER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget \
    ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition \
    ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet Deployment \
    HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService MutatingWebhookConfiguration \
    ValidatingWebhookConfiguration";

/// A moment at which hooks run. It displays as Helm spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreDelete,
    PostDelete,
}

impl Event {
    const ALL: [Self; 6] =
        [Self::PreInstall, Self::PostInstall, Self::PreUpgrade, Self::PostUpgrade, Self::PreDelete, Self::PostDelete];

    fn name(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PostInstall => "post-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PostUpgrade => "post-upgrade",
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
        }
    }

    pub(crate) fn is_of_delete(self) -> bool {
        matches!(self, Self::PreDelete | Self::PostDelete)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What an object of a chart is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Ordinary,
    /// Never without an event.
    Hook(Vec<Event>),
    /// A hook for tests or rollbacks, which keelyard does not have.
    Unused,
    /// A hook for this event, which Helm does not know either.
    Unknown(String),
}

impl Role {
    pub(crate) fn of(object: &Value) -> Self {
        let names = listed(object, EVENTS_ANNOTATION);
        let is_named = |name: &str| names.iter().any(|listed| listed == name);
        let events: Vec<_> = Event::ALL.into_iter().filter(|event| is_named(event.name())).collect();
        if !events.is_empty() {
            return Self::Hook(events);
        }
        // Charts from the time of Helm 2 still have this annotation on the files in their `crds` directory.
        if names.is_empty() || is_named("crd-install") {
            return Self::Ordinary;
        }
        let is_unused = |name: &String| name.starts_with("test") || name.ends_with("-rollback");
        names.into_iter().find(|name| !is_unused(name)).map_or(Self::Unused, Self::Unknown)
    }

    pub(crate) fn is_hook(&self) -> bool {
        matches!(self, Self::Hook(_))
    }
}

/// The entries of an annotation that is a list, as Helm reads them.
fn listed(object: &Value, annotation: &str) -> Vec<String> {
    let entries = text(&object["metadata"]["annotations"][annotation]).split(',');
    entries.map(|entry| entry.trim().to_lowercase()).filter(|entry| !entry.is_empty()).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Clone)]
pub(crate) struct Hook {
    pub wanted: Wanted,
    pub events: Vec<Event>,
}

impl Hook {
    /// The hooks among an add-on's objects, in the order in which they run.
    pub(crate) fn all(addon: &str, objects: &[Value], scopes: &Scopes) -> Result<Vec<Self>> {
        let mut hooks = Vec::new();
        for object in objects {
            if let Role::Hook(events) = Role::of(object) {
                hooks.push(Self { wanted: Wanted::new(addon, object, scopes)?, events });
            }
        }
        hooks.sort_by_cached_key(|hook| {
            let id = &hook.wanted.id;
            let rank = KIND_ORDER.split_whitespace().position(|kind| kind == id.kind).unwrap_or(usize::MAX);
            (hook.weight(), id.name.clone(), rank, id.kind.clone())
        });
        Ok(hooks)
    }

    /// Helm takes any weight that is not a whole number for zero.
    fn weight(&self) -> i64 {
        text(&self.wanted.object["metadata"]["annotations"][WEIGHT_ANNOTATION]).parse().unwrap_or(0)
    }

    /// Whether it is awaited. A hook of any other kind has succeeded once it exists.
    pub(crate) fn runs_to_completion(&self) -> bool {
        self.wanted.id.is(&Kind::JOB) || self.wanted.id.is(&Kind::POD)
    }

    /// Whether it may count on the pod network or on cluster DNS.
    pub(crate) fn needs_cluster_network(&self) -> bool {
        let spec = &self.wanted.object["spec"];
        let pod = if self.wanted.id.is(&Kind::POD) { spec } else { &spec["template"]["spec"] };
        let is_on_the_host = pod["hostNetwork"] == true && pod["dnsPolicy"] != "ClusterFirstWithHostNet";
        self.runs_to_completion() && !is_on_the_host
    }

    /// Whether the object that has the hook's name is deleted before the hook runs. Otherwise it is updated.
    pub(crate) fn replaces(&self, live: &Value) -> bool {
        // The annotation tells one that Helm itself has left.
        let is_earlier_run = is_marked(live) || Role::of(live).is_hook();
        // Whatever the policy says, a Job or Pod that exists cannot run a second time.
        is_earlier_run && (self.runs_to_completion() || self.has_policy("before-hook-creation"))
    }

    pub(crate) fn is_deleted_after(&self, outcome: Outcome) -> bool {
        match outcome {
            Outcome::Succeeded => self.has_policy("hook-succeeded"),
            Outcome::Failed => self.has_policy("hook-failed"),
        }
    }

    fn has_policy(&self, policy: &str) -> bool {
        let id = &self.wanted.id;
        if id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) {
            return false;
        }
        let policies = listed(&self.wanted.object, POLICY_ANNOTATION);
        if !policies.is_empty() {
            return policies.iter().any(|listed| listed == policy);
        }
        // Helm's default would empty these at each upgrade, which no chart that says nothing can want.
        let holds_data = [Kind::NAMESPACE, Kind::PERSISTENT_VOLUME, Kind::PERSISTENT_VOLUME_CLAIM];
        policy == "before-hook-creation" && !holds_data.iter().any(|kind| id.is(kind))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    pub(crate) fn hook_object(kind: &str, name: &str, events: &str) -> Value {
        let known = Kind::BUILT_IN.iter().find(|known| known.kind == kind);
        let api_version = known.map_or("example.com/v1", |known| known.api_version.as_ref());
        let metadata = json!({"name": name, "annotations": {EVENTS_ANNOTATION: events}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    fn annotated(kind: &str, name: &str, annotation: &str, value: &str) -> Value {
        let mut object = hook_object(kind, name, "pre-install");
        object["metadata"]["annotations"][annotation] = json!(value);
        object
    }

    fn hooks(objects: &[Value]) -> Vec<Hook> {
        Hook::all("chart", objects, &Scopes::offline([].iter())).unwrap()
    }

    #[test]
    fn events_are_read_as_helm_reads_them() {
        let role = |events| Role::of(&hook_object("Job", "a", events));
        assert_eq!(role(" Pre-Upgrade ,pre-install,test"), Role::Hook(vec![Event::PreInstall, Event::PreUpgrade]));
        assert_eq!(role("test-success, post-rollback"), Role::Unused);
        assert_eq!(role("pre-upgade"), Role::Unknown("pre-upgade".to_owned()));
        assert_eq!(role("crd-install"), Role::Ordinary);
        assert_eq!(role(""), Role::Ordinary);
    }

    #[test]
    fn hooks_run_by_weight_then_name_then_kind() {
        let weighted = |kind, name, weight| annotated(kind, name, WEIGHT_ANNOTATION, weight);
        let objects = [
            weighted("Job", "a", "10"),
            weighted("Job", "b", "9"),
            weighted("Widget", "d", "0"),
            weighted("Job", "d", "heavy"),
            hook_object("ServiceAccount", "d", "pre-install"),
            weighted("Job", "c", "0"),
            weighted("Job", "e", "-5"),
        ];
        let order: Vec<_> =
            hooks(&objects).iter().map(|hook| format!("{} {}", hook.wanted.id.kind, hook.wanted.id.name)).collect();
        assert_eq!(order, ["Job e", "Job c", "ServiceAccount d", "Job d", "Widget d", "Job b", "Job a"]);
    }

    #[test]
    fn delete_policies_are_helms_but_spare_data_by_default() {
        let deletions = |kind, policy| {
            let object = annotated(kind, "a", POLICY_ANNOTATION, policy);
            let hook = hooks(std::slice::from_ref(&object)).remove(0);
            [hook.replaces(&object), hook.is_deleted_after(Outcome::Succeeded), hook.is_deleted_after(Outcome::Failed)]
        };
        assert_eq!(deletions("ConfigMap", ""), [true, false, false]);
        assert_eq!(deletions("ConfigMap", "hook-succeeded, Hook-Failed"), [false, true, true]);
        assert_eq!(deletions("Job", "hook-succeeded"), [true, true, false]);
        assert_eq!(deletions("CustomResourceDefinition", "before-hook-creation,hook-succeeded"), [false; 3]);
        assert_eq!(deletions("PersistentVolumeClaim", ""), [false; 3]);
        assert_eq!(deletions("PersistentVolumeClaim", "hook-succeeded"), [false, true, false]);
    }

    #[test]
    fn a_job_of_someone_else_is_not_deleted_for_its_name() {
        let hook = hooks(&[hook_object("Job", "a", "pre-install")]).remove(0);
        assert!(!hook.replaces(&json!({"metadata": {"name": "a"}})));
    }

    #[test]
    fn only_a_pod_that_uses_the_hosts_network_and_resolver_needs_no_cluster_network() {
        let needs_it = |kind, spec: Value| {
            let mut object = hook_object(kind, "a", "pre-install");
            object["spec"] = spec;
            hooks(&[object])[0].needs_cluster_network()
        };
        assert!(needs_it("Job", json!({"template": {"spec": {}}})));
        assert!(needs_it("Pod", json!({"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"})));
        assert!(!needs_it("Job", json!({"template": {"spec": {"hostNetwork": true}}})));
        assert!(!needs_it("ConfigMap", Value::Null));
    }
}
