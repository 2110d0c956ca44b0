//! Flags that the program refuses together, or one without the other.

use keelyard_spec::{Program, quoted};

use super::Checker;

/// A flag, the flags that it excludes, and the fix. A final `*` stands for any rest of a name.
const EXCLUSIVE: &[(Program, &str, &[&str], &str)] = &[
    (
        Program::ApiServer,
        "authentication-config",
        &["oidc-*"],
        "move the provider into the file's `jwt` list, and remove kubernetes.oidc and every `oidc-` flag",
    ),
    (
        Program::ApiServer,
        "authorization-config",
        &["authorization-mode", "authorization-webhook-*"],
        "list the authorizers in the file, Node and RBAC among them, and remove the other flag",
    ),
    (
        Program::ApiServer,
        "admission-control",
        &["enable-admission-plugins", "disable-admission-plugins"],
        "name the plugins in `enable-admission-plugins` instead",
    ),
    (Program::ApiServer, "service-account-signing-endpoint", &["service-account-key-file"], "remove it"),
    (Program::ControllerManager, "cluster-signing-kube*", &["cluster-signing-cert-file"], "remove it"),
    (Program::ControllerManager, "cluster-signing-legacy-*", &["cluster-signing-cert-file"], "remove it"),
    (Program::Kubelet, "reserved-cpus", &["system-reserved-cgroup", "kube-reserved-cgroup"], "remove one of them"),
    (Program::Etcd, "discovery", &["initial-cluster"], "remove it, since keelyard adds the members"),
    (Program::Etcd, "discovery-srv", &["initial-cluster"], "remove it, since keelyard adds the members"),
];

/// An authorization mode, and the flag that names its file. Each needs the other.
const MODES_WITH_FILES: [(&str, &str); 2] =
    [("Webhook", "authorization-webhook-config-file"), ("ABAC", "authorization-policy-file")];

pub(super) fn check(checker: &mut Checker) {
    exclusive_flags(checker);
    if checker.program == Program::ApiServer {
        oidc_is_complete(checker);
        authorizers_have_files(checker);
        plugins_are_on_or_off(checker);
    }
}

/// The first flag that the program is started with, and that fits the pattern.
fn first_set(checker: &Checker, pattern: &str) -> Option<String> {
    let fits = |name: &&String| pattern.strip_suffix('*').map_or(*name == pattern, |start| name.starts_with(start));
    let own = checker.effective().keys().filter(|name| checker.own(name).is_some());
    checker.given.keys().chain(own).filter(fits).find(|name| checker.is_set(name)).cloned()
}

fn exclusive_flags(checker: &mut Checker) {
    let (program, spans) = (checker.program, checker.findings.spans);
    for (_, pattern, excluded, fix) in EXCLUSIVE.iter().filter(|rule| rule.0 == program) {
        let Some(name) = first_set(checker, pattern) else { continue };
        let Some(other) = excluded.iter().find_map(|pattern| first_set(checker, pattern)) else { continue };
        let (origin, other_field) = match checker.given.get(&other) {
            Some(given) => ("", Some(given.field.clone())),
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

fn oidc_is_complete(checker: &mut Checker) {
    let Some(name) = first_set(checker, "oidc-*").filter(|_| !checker.is_set("authentication-config")) else { return };
    if let Some(missing) = ["oidc-issuer-url", "oidc-client-id"].into_iter().find(|name| !checker.is_set(name)) {
        let message = format!("kube-apiserver does not take `{name}` without `{missing}`");
        checker.refuse(&name, message).fix("set `issuer` and `clientId` under kubernetes.oidc");
    }
}

fn authorizers_have_files(checker: &mut Checker) {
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

fn plugins_are_on_or_off(checker: &mut Checker) {
    const DISABLE: &str = "disable-admission-plugins";
    let enabled: std::collections::BTreeSet<_> = checker.items("enable-admission-plugins").into_iter().collect();
    if let Some(plugin) = checker.items(DISABLE).iter().find(|plugin| enabled.contains(*plugin)) {
        let message = format!("the admission plugin {} is both enabled and disabled", quoted(plugin));
        checker.refuse(DISABLE, message).fix("take it out of one of the two lists");
    }
}
