//! Feature gates that a version does not have, or has locked.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use keelyard_spec::{CoreComponent, Spec, quoted};

use super::FlagChecker;
use super::findings::{FlagFindings, UnknownName};
use super::table::{FlagTable, RowKind};
use super::values::boolean;
use crate::node_files::overrides::{FEATURE_GATES, KUBE_PREFIX, items};

/// Checks `kubernetes.featureGates`, and `featureGates` in the pools' kubelet settings.
pub(super) fn check_field(spec: &Spec, findings: &mut FlagFindings) {
    let table = LazyCell::new(|| FlagTable::feature_gates(&spec.release()));
    for (name, value) in &spec.kubernetes.feature_gates {
        check_gate(&table, &format!("kubernetes.featureGates.{name}"), name, Some(*value), findings);
    }
    for (index, pool) in spec.pools.iter().enumerate() {
        let gates = pool.kubelet.get("featureGates").and_then(|gates| gates.as_object());
        for (name, value) in gates.into_iter().flatten() {
            check_gate(&table, &format!("pools[{index}].kubelet.featureGates.{name}"), name, value.as_bool(), findings);
        }
    }
}

/// Checks one component's `feature-gates`. etcd has gates of its own, for which there is no table.
pub(super) fn check_flag(checker: &mut FlagChecker) {
    if checker.program == CoreComponent::Etcd {
        return;
    }
    let Some(flag) = checker.user_flags.get(FEATURE_GATES).cloned() else { return };
    let table = FlagTable::feature_gates(&checker.spec.release());
    // If a gate is given twice, its last value counts.
    let mut gates = BTreeMap::new();
    for item in items(&flag.values) {
        let item = item.trim();
        let setting = if checker.program == CoreComponent::Kubelet {
            item
        } else {
            item.strip_prefix(KUBE_PREFIX).unwrap_or(item)
        };
        let parsed = setting.split_once('=').and_then(|(name, value)| Some((name.trim(), boolean(value.trim())?)));
        let Some((name, value)) = parsed else {
            let message = format!("{} does not set a feature gate to true or false", quoted(item));
            let fix = "write `Name=true` or `Name=false`, with commas between several, or use kubernetes.featureGates";
            checker.refuse(FEATURE_GATES, message).fix(fix);
            return;
        };
        gates.insert(name, value);
    }
    // A component that emulates an older version has that version's locks.
    let has_own_locks = !checker.is_set("emulated-version");
    for (name, value) in gates {
        check_gate(&table, &flag.field, name, has_own_locks.then_some(value), checker.findings);
    }
}

/// With no `value`, only the name is checked.
fn check_gate(table: &FlagTable, field: &str, name: &str, value: Option<bool>, findings: &mut FlagFindings) {
    if findings.is_full() {
        return;
    }
    let version = table.minor_text();
    let known: Vec<_> = table.names(RowKind::Gate).collect();
    if !known.contains(&name) {
        let message = format!("Kubernetes {version} has no feature gate {}", quoted(name));
        let fallback_fix = "remove it; a gate is deleted a few releases after its feature became stable or was dropped";
        let unknown = UnknownName {
            kind: RowKind::Gate,
            name,
            known: &known,
            fallback_fix: fallback_fix.into(),
            may_come_with_a_patch: true,
        };
        findings.unknown(table, field, message, unknown);
    } else if let Some(locked) = table.locked_value(name).filter(|locked| value == Some(!locked)) {
        let message = format!("Kubernetes {version} has locked the feature gate `{name}` to {locked}");
        findings.refuse(table, field, message).fix("remove it, since the feature can no longer be switched");
    }
}
