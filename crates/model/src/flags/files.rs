//! Flags that name a file which the component cannot read.

use std::path::Path;

use keelyard_spec::{CoreComponent, Role, quoted};

use super::FlagChecker;
use super::values::ValueType;
use crate::node_files::paths;

/// The suffixes of flags that take a file to read.
const FILE_SUFFIXES: [&str; 7] =
    ["file", "config", "-certificate", "-certificate-authority", "-client-key", "-cert-key", "-config-dir"];

/// A component that cannot open one of these files never starts. It opens the others only in some configurations.
const OPENED_AT_START: &[(CoreComponent, &str)] = &[
    (CoreComponent::ApiServer, "admission-control-config-file"),
    (CoreComponent::ApiServer, "audit-policy-file"),
    (CoreComponent::ApiServer, "authentication-config"),
    (CoreComponent::ApiServer, "authorization-config"),
    (CoreComponent::ApiServer, "egress-selector-config-file"),
    (CoreComponent::ApiServer, "encryption-provider-config"),
    (CoreComponent::ApiServer, "token-auth-file"),
    (CoreComponent::Scheduler, "config"),
];

/// Every container has these directories.
const KERNEL_DIRECTORIES: [&str; 2] = ["/dev", "/proc"];

pub(super) fn check(checker: &mut FlagChecker) {
    for (name, flag) in checker.user_flags.clone() {
        let takes_text = checker.table.value_type(&name) == Some(ValueType::Text);
        let names_a_file = name != "runtime-config" && FILE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
        if !takes_text || !names_a_file {
            continue;
        }
        let mut files = named_files(&name, &flag.values);
        files.retain(|file| !file.is_empty() && !is_in_every_container(file));
        match &checker.pod {
            Some(pod) => {
                if let Some(file) = files.iter().find(|file| !pod.can_read(&from_root(file))) {
                    not_mounted(checker, &name, file);
                }
            }
            None => {
                for file in files {
                    missing_on_workers(checker, &name, file);
                }
            }
        }
    }
    audit_log_is_kept(checker);
}

/// The paths in a flag's values. For most flags only the last value counts.
fn named_files<'a>(flag: &str, values: &'a [String]) -> Vec<&'a str> {
    match flag {
        "service-account-key-file" => values.iter().map(String::as_str).collect(),
        "tls-sni-cert-key" => {
            // Each value is `certificate,key`, optionally followed by a colon and names.
            let pairs = values.iter().filter_map(|value| value.split(':').next());
            pairs.flat_map(|pair| pair.split(',')).collect()
        }
        _ => values.last().map(String::as_str).into_iter().collect(),
    }
}

/// Resolves a relative path as the components do, which start in `/`.
fn from_root(file: &str) -> std::path::PathBuf {
    Path::new("/").join(file)
}

fn is_in_every_container(file: &str) -> bool {
    KERNEL_DIRECTORIES.iter().any(|directory| Path::new(file).starts_with(directory))
}

fn not_mounted(checker: &mut FlagChecker, name: &str, file: &str) {
    let program = checker.program;
    let message = format!("`{name}` names {}, which is not mounted in the pod of {}", quoted(file), program.name());
    let fix = if program == CoreComponent::Etcd {
        format!("put the file below {} with kubernetes.extraFiles; etcd sees no other extra file", paths::ETCD_PKI)
    } else {
        "add the file to kubernetes.extraFiles, and give its `path` here".to_owned()
    };
    if OPENED_AT_START.contains(&(program, name)) {
        checker.refuse(name, message).fix(fix);
    } else {
        checker.warn(name, message).fix(fix);
    }
}

fn missing_on_workers(checker: &mut FlagChecker, name: &str, file: &str) {
    let is_extra_file = checker.spec.kubernetes.extra_files.iter().any(|extra| extra.path == Path::new(file));
    let mut workers = checker.spec.pools.iter().filter(|pool| pool.role == Role::Worker && pool.max_nodes() > 0);
    let some_lack_it = workers.any(|pool| pool.files.iter().all(|own| own.path != Path::new(file)));
    if is_extra_file && some_lack_it {
        let message = format!("every kubelet reads {}, and extraFiles go only to the control plane", quoted(file));
        checker.warn(name, message).fix("add the file to the `files` of each pool of workers");
    }
}

fn audit_log_is_kept(checker: &mut FlagChecker) {
    const NAME: &str = "audit-log-path";
    let Some(file) = checker.value(NAME) else { return };
    let Some(pod) = &checker.pod else { return };
    let is_a_file = !file.is_empty() && file != "-" && !is_in_every_container(&file);
    if is_a_file && checker.is_set("audit-policy-file") && !pod.can_write(&from_root(&file)) {
        let message = format!("the pod of kube-apiserver cannot write {} to the node's disk", quoted(&file));
        let fix = format!("set kubernetes.audit, which mounts {}, and keep the log there", paths::AUDIT_LOGS);
        checker.warn(NAME, message).fix(fix);
    }
}
