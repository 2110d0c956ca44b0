//! Flags that a component refuses together, or one without the other.

use keelyard_spec::{CoreComponent, quoted};

use super::FlagChecker;

/// A flag, the flags that it excludes, and the fix. A final `*` matches any suffix.
const EXCLUSIVE: &[(CoreComponent, &str, &[&str], &str)] = &[
    (
        CoreComponent::ApiServer,
        "authentication-config",
        &["oidc-*"],
        "move the provider into the file's `jwt` list, and remove kubernetes.oidc and every `oidc-` flag",
    ),
    (
        CoreComponent::ApiServer,
        "authorization-config",
        &["authorization-mode", "authorization-webhook-*"],
        "list the authorizers in the file, Node and RBAC among them, and remove the other flag",
    ),
    (
        CoreComponent::ApiServer,
        "admission-control",
        &["enable-admission-plugins", "disable-admission-plugins"],
        "name the plugins in `enable-admission-plugins` instead",
    ),
    (CoreComponent::ApiServer, "service-account-signing-endpoint", &["service-account-key-file"], "remove it"),
    (CoreComponent::ControllerManager, "cluster-signing-kube*", &["cluster-signing-cert-file"], "remove it"),
    (CoreComponent::ControllerManager, "cluster-signing-legacy-*", &["cluster-signing-cert-file"], "remove it"),
    (
        CoreComponent::Kubelet,
        "reserved-cpus",
        &["system-reserved-cgroup", "kube-reserved-cgroup"],
        "remove one of them",
    ),
    (CoreComponent::Etcd, "discovery", &["initial-cluster"], "remove it, since keelyard adds the members"),
    (CoreComponent::Etcd, "discovery-srv", &["initial-cluster"], "remove it, since keelyard adds the members"),
];

/// An authorization mode, and the flag that names its file. Each needs the other.
const MODES_WITH_FILES: [(&str, &str); 2] =
    [("Webhook", "authorization-webhook-config-file"), ("ABAC", "authorization-policy-file")];

pub(super) fn check(checker: &mut FlagChecker) {
    exclusive_flags(checker);
    if checker.program == CoreComponent::ApiServer {
        oidc_is_complete(checker);
        authorizers_have_files(checker);
        plugins_are_on_or_off(checker);
    }
}

/// The first flag that the component is started with and that matches the pattern.
fn first_set(checker: &FlagChecker, pattern: &str) -> Option<String> {
    let matches = |name: &&String| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => *name == pattern,
    };
    let defaults = checker.effective().keys().filter(|name| checker.default_values(name).is_some());
    checker.user_flags.keys().chain(defaults).filter(matches).find(|name| checker.is_set(name)).cloned()
}

fn exclusive_flags(checker: &mut FlagChecker) {
    let program = checker.program;
    let spans = checker.findings.spans;
    for (_, pattern, excluded, fix) in EXCLUSIVE.iter().filter(|rule| rule.0 == program) {
        let Some(name) = first_set(checker, pattern) else { continue };
        let Some(other) = excluded.iter().find_map(|pattern| first_set(checker, pattern)) else { continue };
        let (origin, other_field) = match checker.user_flags.get(&other) {
            Some(flag) => ("", Some(flag.field.clone())),
            None if other.starts_with("oidc-") => (", which kubernetes.oidc sets", Some("kubernetes.oidc".to_owned())),
            None => (", which keelyard sets", None),
        };
        let message = format!("{} does not take `{name}` together with `{other}`{origin}", program.name());
        let finding = checker.refuse(&name, message).fix(*fix);
        if let Some(field) = other_field {
            finding.field(spans, &field, "");
        }
    }
}

fn oidc_is_complete(checker: &mut FlagChecker) {
    if checker.is_set("authentication-config") {
        return;
    }
    let Some(name) = first_set(checker, "oidc-*") else { return };
    if let Some(missing) = ["oidc-issuer-url", "oidc-client-id"].into_iter().find(|name| !checker.is_set(name)) {
        let message = format!("kube-apiserver does not take `{name}` without `{missing}`");
        checker.refuse(&name, message).fix("set `issuer` and `clientId` under kubernetes.oidc");
    }
}

fn authorizers_have_files(checker: &mut FlagChecker) {
    const MODE: &str = "authorization-mode";
    if checker.is_set("authorization-config") {
        return;
    }
    for (mode, file) in MODES_WITH_FILES {
        let has_mode = checker.items(MODE).iter().any(|item| item.trim_matches('"') == mode);
        if has_mode && !checker.is_set(file) {
            let message = format!("the authorization mode {mode} needs the flag `{file}`");
            checker.refuse(MODE, message).fix("add that flag, and its file in kubernetes.extraFiles");
        } else if !has_mode && checker.is_set(file) {
            let message = format!("kube-apiserver does not take `{file}` without the authorization mode {mode}");
            checker.refuse(file, message).fix(format!("add `{MODE}: {mode}`"));
        }
    }
}

fn plugins_are_on_or_off(checker: &mut FlagChecker) {
    const DISABLE: &str = "disable-admission-plugins";
    let enabled: std::collections::BTreeSet<_> = checker.items("enable-admission-plugins").into_iter().collect();
    if let Some(plugin) = checker.items(DISABLE).iter().find(|plugin| enabled.contains(*plugin)) {
        let message = format!("the admission plugin {} is both enabled and disabled", quoted(plugin));
        checker.refuse(DISABLE, message).fix("take it out of one of the two lists");
    }
}
