//! Checks the Cilium version against the Kubernetes version, and against the Cilium that the cluster runs.

use super::checker::Checker;
use crate::{CiliumVersion, Cni, Spec};

const FIELD: &str = "network.ciliumVersion";

pub fn check(checker: &mut Checker, previous: Option<&Spec>) {
    if checker.spec.network.cni != Cni::Cilium {
        return;
    }
    let running = previous.filter(|previous| previous.network.cni == Cni::Cilium);
    if let Some(running) = running {
        one_minor_at_a_time(checker, running.network.cilium());
    }
    tested_with_kubernetes(checker, running.is_some());
}

/// Cilium supports upgrades and rollbacks only between consecutive minor versions.
fn one_minor_at_a_time(checker: &mut Checker, old: CiliumVersion) {
    let new = checker.spec.network.cilium();
    if old.release().minor.abs_diff(new.release().minor) > 1 {
        checker
            .error(&[FIELD], format!("a change from Cilium {old} to {new} would skip a minor version"))
            .fix(format!("apply `ciliumVersion: {}` first", next_step(old, new)));
    }
}

/// Warns only if keelyard offers a version that fits better.
fn tested_with_kubernetes(checker: &mut Checker, cluster_exists: bool) {
    let cilium = checker.spec.network.cilium();
    let kubernetes = checker.spec.kubernetes.version;
    let tested = cilium.tested_kubernetes_minors();
    let better = CiliumVersion::default_for(kubernetes);
    if tested.contains(&kubernetes.minor) || better == cilium {
        return;
    }
    let message = format!(
        "Cilium {cilium} is tested with Kubernetes 1.{} to 1.{}, not with {kubernetes}",
        tested.start(),
        tested.end()
    );
    let next = next_step(cilium, better);
    let fix = if cluster_exists && next != better {
        format!("set {FIELD} to {next} and apply, then to {better}")
    } else {
        format!("set {FIELD} to {better}")
    };
    checker.warning(&[FIELD, "network.cni", "kubernetes.version"], message).fix(fix);
}

/// The next version after `from` on the way to `to`.
fn next_step(from: CiliumVersion, to: CiliumVersion) -> CiliumVersion {
    let mut versions = CiliumVersion::ALL.iter().copied();
    let next = if to > from { versions.find(|other| *other > from) } else { versions.rfind(|other| *other < from) };
    next.unwrap_or(to)
}
