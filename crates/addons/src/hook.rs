//! Helm's hooks: in which order they run, and when they are deleted.

use anyhow::Result;
use keelyard_kube::Kind;
use keelyard_kube::object::text;
use serde_json::Value;

use crate::desired::{DesiredObject, is_managed};
use crate::kinds::KindScopes;
use crate::role::{HookEvent, ObjectRole, annotation_list};

const WEIGHT_ANNOTATION: &str = "helm.sh/hook-weight";
const POLICY_ANNOTATION: &str = "helm.sh/hook-delete-policy";

/// Helm's order among hooks of the same weight and name. Other kinds follow, in alphabetical order.
const KIND_ORDER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget \
    ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition \
    ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet Deployment \
    HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService MutatingWebhookConfiguration \
    ValidatingWebhookConfiguration";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookOutcome {
    Succeeded,
    Failed,
}

#[derive(Clone)]
pub(crate) struct Hook {
    pub desired: DesiredObject,
    pub events: Vec<HookEvent>,
}

impl Hook {
    /// The hooks among an add-on's objects, in the order in which they run.
    pub(crate) fn all(addon: &str, objects: &[Value], scopes: &KindScopes) -> Result<Vec<Self>> {
        let mut hooks = Vec::new();
        for object in objects {
            if let ObjectRole::Hook(events) = ObjectRole::of(object) {
                hooks.push(Self { desired: DesiredObject::new(addon, object, scopes)?, events });
            }
        }
        hooks.sort_by_cached_key(|hook| {
            let id = &hook.desired.id;
            let rank = KIND_ORDER.split_whitespace().position(|kind| kind == id.kind).unwrap_or(usize::MAX);
            (hook.weight(), id.name.clone(), rank, id.kind.clone())
        });
        Ok(hooks)
    }

    /// Helm takes any weight that is not a whole number for zero.
    fn weight(&self) -> i64 {
        text(&self.desired.object["metadata"]["annotations"][WEIGHT_ANNOTATION]).parse().unwrap_or(0)
    }

    /// Whether it is awaited. A hook of any other kind has succeeded once it exists.
    pub(crate) fn runs_to_completion(&self) -> bool {
        self.desired.id.is(&Kind::JOB) || self.desired.id.is(&Kind::POD)
    }

    /// Whether it may count on the pod network or on cluster DNS.
    pub(crate) fn needs_cluster_network(&self) -> bool {
        let spec = &self.desired.object["spec"];
        let pod = if self.desired.id.is(&Kind::POD) { spec } else { &spec["template"]["spec"] };
        let is_on_the_host = pod["hostNetwork"] == true && pod["dnsPolicy"] != "ClusterFirstWithHostNet";
        self.runs_to_completion() && !is_on_the_host
    }

    /// Whether the object that has the hook's name is deleted before the hook runs. Otherwise it is updated.
    pub(crate) fn replaces(&self, live: &Value) -> bool {
        // The hook annotation identifies an object that Helm itself has left.
        let is_earlier_run = is_managed(live) || ObjectRole::of(live).is_hook();
        // Whatever the policy says, a Job or Pod that exists cannot run a second time.
        is_earlier_run && (self.runs_to_completion() || self.has_policy("before-hook-creation"))
    }

    pub(crate) fn is_deleted_after(&self, outcome: HookOutcome) -> bool {
        match outcome {
            HookOutcome::Succeeded => self.has_policy("hook-succeeded"),
            HookOutcome::Failed => self.has_policy("hook-failed"),
        }
    }

    fn has_policy(&self, policy: &str) -> bool {
        let id = &self.desired.id;
        if id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) {
            return false;
        }
        let policies = annotation_list(&self.desired.object, POLICY_ANNOTATION);
        if !policies.is_empty() {
            return policies.iter().any(|entry| entry == policy);
        }
        // Helm's default would empty these at each upgrade, which a chart without an explicit policy cannot intend.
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
        let metadata = json!({"name": name, "annotations": {"helm.sh/hook": events}});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    fn annotated(kind: &str, name: &str, annotation: &str, value: &str) -> Value {
        let mut object = hook_object(kind, name, "pre-install");
        object["metadata"]["annotations"][annotation] = json!(value);
        object
    }

    fn hooks(objects: &[Value]) -> Vec<Hook> {
        Hook::all("chart", objects, &KindScopes::offline([].iter())).unwrap()
    }

    #[test]
    fn events_are_read_as_helm_reads_them() {
        let role = |events| ObjectRole::of(&hook_object("Job", "a", events));
        assert_eq!(
            role(" Pre-Upgrade ,pre-install,test"),
            ObjectRole::Hook(vec![HookEvent::PreInstall, HookEvent::PreUpgrade])
        );
        assert_eq!(role("test-success, post-rollback"), ObjectRole::Unused);
        assert_eq!(role("pre-upgade"), ObjectRole::Unknown("pre-upgade".to_owned()));
        assert_eq!(role("crd-install"), ObjectRole::Ordinary);
        assert_eq!(role(""), ObjectRole::Ordinary);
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
            hooks(&objects).iter().map(|hook| format!("{} {}", hook.desired.id.kind, hook.desired.id.name)).collect();
        assert_eq!(order, ["Job e", "Job c", "ServiceAccount d", "Job d", "Widget d", "Job b", "Job a"]);
    }

    #[test]
    fn delete_policies_are_helms_but_spare_data_by_default() {
        let deletions = |kind, policy| {
            let object = annotated(kind, "a", POLICY_ANNOTATION, policy);
            let hook = hooks(std::slice::from_ref(&object)).remove(0);
            [
                hook.replaces(&object),
                hook.is_deleted_after(HookOutcome::Succeeded),
                hook.is_deleted_after(HookOutcome::Failed),
            ]
        };
        assert_eq!(deletions("ConfigMap", ""), [true, false, false]);
        assert_eq!(deletions("ConfigMap", "hook-succeeded, Hook-Failed"), [false, true, true]);
        assert_eq!(deletions("Job", "hook-succeeded"), [true, true, false]);
        assert_eq!(deletions("CustomResourceDefinition", "before-hook-creation,hook-succeeded"), [false; 3]);
        assert_eq!(deletions("PersistentVolumeClaim", ""), [false; 3]);
        assert_eq!(deletions("PersistentVolumeClaim", "hook-succeeded"), [false, true, false]);
    }

    #[test]
    fn an_unmanaged_job_of_the_same_name_is_not_deleted() {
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
