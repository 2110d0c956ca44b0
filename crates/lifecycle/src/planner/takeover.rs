//! The first `apply` of an adopted cluster. It takes over the kubelets, and the usual roll then does the control plane.
//!
//! That is the reverse of an upgrade's order. keelyard's API servers verify the kubelets' certificates, which kubeadm
//! leaves self-signed, so every kubelet needs its new one first. No version changes, so no node is drained.

use anyhow::Result;
use keelyard_protocol::{Phase, PhaseLayer};
use keelyard_spec::{CoreComponent, KubeProxy, Spec};

use super::context::{PlanContext, owned_names};
use super::control_plane;
use super::schedule::Schedule;
use crate::describe::abbreviate_list;
use crate::intent::{Desired, Intent};
use crate::plan::{OnFailure, Sequence};
use crate::record::ClusterRecord;
use crate::refuse;
use crate::snapshot::{NodeAction, NodeSnapshot};
use crate::step::{ConfigureMode, RecordChange, Step, WaitCondition};

/// Without any one of these phases, a kubelet and the API servers could no longer reach each other.
const NEEDED_PHASES: [Phase; 6] =
    [Phase::Machine, Phase::Certs, Phase::Kubeconfig, Phase::KubeletStart, Phase::RegisterNode, Phase::UploadRbac];

/// Checks the preconditions that need only the spec and the stored record.
pub fn check_preconditions(desired: &Desired, intent: &Intent, stored: &ClusterRecord) -> Result<()> {
    let spec = &desired.spec;
    let adopted = &stored.spec;
    let name = &spec.name;
    if !stored.initialized && *intent == Intent::Apply && spec.network.kube_proxy == KubeProxy::Kubeadm {
        refuse!(
            "`network.kubeProxy: kubeadm` is for an adopted cluster, and state has no running cluster {name}; run \
             `keelyard adopt`, or remove the field to make a new cluster"
        );
    }
    if !stored.adopting {
        return Ok(());
    }
    if *intent != Intent::Apply || !desired.phases.covers(&NEEDED_PHASES) {
        refuse!("keelyard has not taken over the nodes of {name} yet; run a whole `keelyard apply` first");
    }
    let version = adopted.kubernetes.version;
    if spec.kubernetes.version != version {
        refuse!("the first `apply` after `adopt` cannot upgrade; apply `version: {version}` first");
    }
    // An API server that has not been rolled yet could not read what the others write.
    if spec.kubernetes.encrypt_secrets && !adopted.kubernetes.encrypt_secrets {
        refuse!("the first `apply` after `adopt` cannot start to encrypt Secrets; apply `encryptSecrets: false` first");
    }
    if let Some(node) = spec.nodes().iter().find(|node| stored.node(&node.name).is_none()) {
        refuse!(
            "the adopted cluster has no node {}. Name its nodes as `keelyard adopt` printed them, and add new ones \
             after the first `apply`",
            node.name
        );
    }
    Ok(())
}

/// Checks the preconditions that depend on the snapshot.
pub fn require_feasible(cx: &PlanContext) -> Result<()> {
    if !cx.snapshot.stored.adopting {
        return Ok(());
    }
    if !cx.skipped_nodes.is_empty() {
        let reasons: Vec<_> = cx.skipped_nodes.iter().map(|(_, reason)| reason.as_str()).collect();
        refuse!("{}\nA takeover needs every node. Fix that, or take the node out of the spec.", reasons.join("\n"));
    }
    // A reset would leave kubeadm's kubelet running.
    let is_working = |node: &&NodeSnapshot| node.facts().is_some_and(|facts| facts.kubelet_healthy);
    if let Some(node) = cx.nodes_with_action(NodeAction::Remove).find(is_working) {
        refuse!("{} cannot leave before it is taken over; apply the spec with it first", node.name());
    }
    if cx.snapshot.api.is_none() {
        refuse!("the Kubernetes API does not answer, and a takeover needs it; bring the control plane back first");
    }
    Ok(())
}

/// Takes over the kubelets one at a time. Every node has its API proxy by now.
pub fn kubelets(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if !cx.snapshot.stored.adopting {
        return Ok(());
    }
    warn_of_dropped_settings(cx, schedule);
    // The API server's new client certificate needs its permissions.
    // Each Node needs its pod range before one is handed out.
    schedule.run([Step::ApplySystemObjects, Step::SyncNodeObjects { nodes: owned_names(cx.active.iter().copied()) }]);
    // Kubelets will call 127.0.0.1, which kubeadm's certificates lack. An API server loads a new one without a restart.
    let serving_certificate = cx.desired.phases.only(&[Phase::ApiServerCert]);
    let renew = |node| Sequence::of(schedule.configure_if_needed(node, serving_certificate, ConfigureMode::Start));
    let renewals = cx.active_control_plane().map(renew).collect();
    schedule.in_parallel(None, renewals);

    // Workers come first, so that a setting that breaks kubelet does not reach the control plane.
    let mut nodes = cx.active.clone();
    nodes.sort_by_key(|node| (!cx.has_unfinished_restart(node), node.is_control_plane()));
    for node in nodes {
        take_over(cx, schedule, node);
    }
    if cx.desired.phases.has(Phase::Backups) {
        let backup = Step::Backup { via: cx.pick_etcd_member(None)?.name().to_owned() };
        let advice = "The backup before the takeover failed; correct `backups.to`, or use `--skip-phases backups`.";
        schedule.in_parallel(None, vec![Sequence::of([backup]).on_failure(OnFailure::StopWith(advice.to_owned()))]);
    }
    schedule.run([Step::Save(RecordChange::KubeletsTakenOver)]);
    Ok(())
}

fn take_over(cx: &PlanContext, schedule: &mut Schedule, node: &NodeSnapshot) {
    let name = || node.name().to_owned();
    let layers =
        cx.layers(&[PhaseLayer::Runtime, PhaseLayer::Credentials, PhaseLayer::Kubelet, PhaseLayer::NodeServices]);
    // A node that is down has not got its images yet.
    let phases = layers.union(cx.desired.phases.only(&[Phase::Images]));
    let restart = schedule.configure_if_needed(node, phases, ConfigureMode::Roll);
    if restart.is_none() && !cx.has_unfinished_restart(node) {
        return;
    }
    let mut steps = vec![Step::Save(RecordChange::Restarting(vec![name()]))];
    steps.extend(restart);
    steps.push(WaitCondition::Node { node: name(), must_be_ready: true, must_be_current: true }.awaited());
    if node.is_control_plane() && !cx.is_down(node) {
        steps.extend(control_plane::await_ready(cx, node));
    }
    let advice = "So the takeover stops here, and the other nodes stay as they are. Correct the spec and apply again.";
    let sequence = Sequence::of(steps).on_failure(OnFailure::StopWith(advice.to_owned()));
    schedule.in_parallel(Some(format!("taking over kubelet on {}", node.name())), vec![sequence]);
}

fn warn_of_dropped_settings(cx: &PlanContext, schedule: &mut Schedule) {
    let kept = settings(cx.spec());
    let adopted = settings(&cx.snapshot.stored.spec);
    let dropped: Vec<_> = adopted.iter().filter(|setting| !kept.contains(setting)).map(String::as_str).collect();
    if !dropped.is_empty() {
        schedule.warn(format!(
            "the spec lacks settings that `keelyard adopt` printed, so the cluster loses them: {}",
            abbreviate_list(&dropped)
        ));
    }
}

/// The names of the settings that `adopt` may print and that are not frozen.
fn settings(spec: &Spec) -> Vec<String> {
    let kubernetes = &spec.kubernetes;
    let mut names: Vec<_> = kubernetes.api_sans.iter().map(|name| format!("the API's name {name}")).collect();
    for program in CoreComponent::ALL {
        names.extend(kubernetes.extra_args.of(program).keys().map(|flag| format!("{} --{flag}", program.name())));
    }
    names.extend(kubernetes.extra_files.iter().map(|file| file.path.display().to_string()));
    if kubernetes.audit != keelyard_spec::Audit::Off {
        names.push("the audit log".to_owned());
    }
    for pool in &spec.pools {
        names.extend(pool.kubelet.keys().map(|field| format!("{field} of pool {}", pool.name)));
    }
    names
}

#[cfg(test)]
mod tests {
    use keelyard_protocol::PhaseSelection;

    use super::*;
    use crate::record::tests::{record, spec};

    const ADOPTED: &str =
        "{name: a, kubernetes: {version: 1.33.4, encryptSecrets: false}, network: {kubeProxy: kubeadm}}";

    fn refusal(text: &str, intent: &Intent, stored: &ClusterRecord) -> String {
        let desired = Desired { phases: PhaseSelection::all(), ..Desired::without_phases(&spec(text)) };
        check_preconditions(&desired, intent, stored).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn until_the_kubelets_are_taken_over_only_a_plain_apply_is_admitted() {
        let mut stored = ClusterRecord { initialized: true, adopting: true, ..record(ADOPTED) };
        let more_workers = "pools: [{name: control, role: control-plane}, {name: workers, count: 3}], network";
        let cases = [
            (ADOPTED.replace("1.33.4", "1.34.3"), Intent::Apply, "cannot upgrade"),
            (ADOPTED.replace("false", "true"), Intent::Apply, "cannot start to encrypt"),
            (ADOPTED.replace("network", more_workers), Intent::Apply, "no node workers-3"),
            (ADOPTED.to_owned(), Intent::Recover, "not taken over"),
        ];
        assert_eq!(refusal(ADOPTED, &Intent::Apply, &stored), "");
        for (text, intent, words) in &cases {
            assert!(refusal(text, intent, &stored).contains(words), "{words}");
        }
        RecordChange::KubeletsTakenOver.apply(&mut stored, &record(ADOPTED));
        assert!(cases.iter().all(|(text, intent, _)| refusal(text, intent, &stored).is_empty()));
    }

    #[test]
    fn an_adopted_clusters_spec_makes_no_new_cluster() {
        assert!(refusal(ADOPTED, &Intent::Apply, &record(ADOPTED)).contains("keelyard adopt"));
    }
}
