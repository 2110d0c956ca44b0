//! Checks a pool's sysctls, kernel modules, files and packages, and the cluster's proxy.

use std::path::{Path, PathBuf};

use super::checker::{Checker, pool_path};
use super::extra_files;
use crate::{Audit, KUBELET_SYSCTLS, NETWORK_SYSCTLS, Os, Pool, ProviderKind, Role, is_namespaced_sysctl, sysctl_path};

/// kube-proxy writes these each time it starts, unless the node is a container.
const KUBE_PROXY_SYSCTLS: [&str; 4] = [
    "net/nf_conntrack_max",
    "net/netfilter/nf_conntrack_max",
    "net/netfilter/nf_conntrack_tcp_timeout_close_wait",
    "net/netfilter/nf_conntrack_tcp_timeout_established",
];

pub fn check(checker: &mut Checker) {
    for (index, pool) in checker.spec.pools.iter().enumerate() {
        sysctls(checker, index, pool);
        kernel_modules(checker, index, pool);
        files(checker, index, pool);
        packages(checker, index, pool);
    }
    proxy(checker);
}

fn is_local(checker: &Checker) -> bool {
    checker.is_valid_field("provider") && checker.spec.provider.kind() == ProviderKind::Local
}

fn sysctls(checker: &mut Checker, index: usize, pool: &Pool) {
    let field = |name: &str| pool_path(index, &format!("sysctls.{name}"));
    let paths = pool.sysctls.keys().map(|name| (sysctl_path(name), field(name)));
    checker.require_unique(paths, |path| format!("the sysctl {path} is given twice, in two spellings"), "remove one");
    for (name, value) in &pool.sysctls {
        let path = sysctl_path(name);
        let kubelets_value = KUBELET_SYSCTLS.iter().find(|(known, _)| *known == path).map(|(_, value)| *value);
        if NETWORK_SYSCTLS.contains(&path.as_str()) && value != "1" {
            checker.error(&[field(name)], format!("the pod network needs {name} to be 1")).fix("remove it");
        } else if let Some(wanted) = kubelets_value.filter(|wanted| wanted != value) {
            checker
                .error(&[field(name)], format!("kubelet sets {name} to {wanted} each time it starts"))
                .fix("remove it");
        } else if is_local(checker) && !is_namespaced_sysctl(name) {
            let message = format!("local nodes leave {name} as it is, since it would change this whole machine");
            let fix = format!("if the nodes need it, set it yourself: sudo sysctl -w '{name}={value}'");
            checker.warning(&[field(name)], message).fix(fix);
        } else if !is_local(checker) && KUBE_PROXY_SYSCTLS.contains(&path.as_str()) {
            let message = format!("kube-proxy gives {name} a value of its own each time it starts");
            checker.warning(&[field(name)], message).fix("remove it, or run `keelyard apply` after each such start");
        }
    }
}

fn kernel_modules(checker: &mut Checker, index: usize, pool: &Pool) {
    if is_local(checker) && !pool.kernel_modules.is_empty() {
        let message = "local nodes load no kernel module, since that would change this whole machine";
        let fix =
            format!("if the nodes need them, load them yourself: sudo modprobe -a {}", pool.kernel_modules.join(" "));
        checker.warning(&[pool_path(index, "kernelModules")], message).fix(fix);
    }
}

fn files(checker: &mut Checker, index: usize, pool: &Pool) {
    let spec = checker.spec;
    let field = |number: usize| pool_path(index, &format!("files[{number}].path"));
    let paths = || pool.files.iter().map(|file| file.path.as_path()).enumerate();
    let fields = paths().map(|(number, path)| (path, field(number)));
    checker.require_unique(fields, |path| format!("the file {} is given twice", path.display()), "remove one");

    // An invalid path is stored as an empty one, which would overlap every other.
    for (number, path) in paths().filter(|(_, path)| path.is_absolute()) {
        let shown = path.display();
        let overlaps = |other: &Path| other.is_absolute() && (path.starts_with(other) || other.starts_with(path));
        let inner = paths().find(|(_, other)| *other != path && other.starts_with(path));
        let is_extra_file = spec.kubernetes.extra_files.iter().any(|extra| overlaps(&extra.path));
        let message = if let Some(why) = extra_files::why_unusable(path, spec.kubernetes.audit != Audit::Off) {
            format!("{shown} {why}")
        } else if let Some((_, inner)) = inner {
            format!("{shown} cannot be both a file and the directory of {}", inner.display())
        } else if is_extra_file && pool.role == Role::ControlPlane {
            format!("{shown} clashes with one of kubernetes.extraFiles")
        } else if spec.mounts().iter().any(|mount| overlaps(&mount.path)) {
            format!("{shown} is in one of provider.local.mounts, so it would be written to this machine")
        } else if is_named_after_keelyard(path) {
            format!("{shown} has `keelyard` in its name, like the files that keelyard manages")
        } else if spec.kubernetes.registries.keys().any(|registry| path == registry_file(registry)) {
            format!("{shown} is written from kubernetes.registries")
        } else {
            if extra_files::SHARED_FILES.iter().any(|shared| path == Path::new(shared)) {
                let message = format!("this replaces {shown} on all of the pool's nodes at once");
                checker.warning(&[field(number)], message).fix("unless that is meant, put the file elsewhere");
            }
            continue;
        };
        checker.error(&[field(number)], message).fix("put the file elsewhere");
    }
}

/// Such names are reserved, so that the files of a later release cannot clash with a pool's.
fn is_named_after_keelyard(path: &Path) -> bool {
    path.to_string_lossy().contains("keelyard")
}

fn registry_file(registry: &str) -> PathBuf {
    let directory = if registry == crate::ANY_REGISTRY { "_default" } else { registry };
    Path::new("/etc/containerd/certs.d").join(directory).join("hosts.toml")
}

fn packages(checker: &mut Checker, index: usize, pool: &Pool) {
    if matches!(pool.os, Os::Flatcar | Os::FedoraCoreos) && !pool.packages.is_empty() {
        let paths = [pool_path(index, "packages"), pool_path(index, "os")];
        let message = format!("packages cannot be installed on {}, whose /usr is read-only", pool.os);
        checker.error(&paths, message).fix("remove `packages`, and use an image that has them");
    }
}

fn proxy(checker: &mut Checker) {
    let Some(proxy) = &checker.spec.kubernetes.proxy else { return };
    let [http, https, credentials] = ["http", "https", "credentialsFile"].map(|key| format!("kubernetes.proxy.{key}"));
    match (&proxy.http, &proxy.https) {
        (None, None) => {
            let fix = "add one, such as `https: http://proxy.example.com:3128`";
            checker.error(&[&http, &https], "kubernetes.proxy has neither `http` nor `https`").fix(fix);
        }
        (Some(_), None) => {
            let message = "images are pulled over HTTPS, and kubernetes.proxy has no `https`";
            checker.warning(&[&http, &https], message).fix("add `https`, most likely with the same URL");
        }
        (_, Some(_)) => {}
    }
    let has_login_in_url = proxy.logins.http.is_some() || proxy.logins.https.is_some();
    if (has_login_in_url || proxy.credentials_file.is_some()) && proxy.at_first_boot == Some(true) {
        let message = "a machine's first boot uses the proxy without its login, since user data holds no secret";
        let fix = "let the machines reach their package mirror without a login, \
                   or use an image that has curl, iptables, nftables and sudo";
        checker.warning(&["kubernetes.proxy"], message).fix(fix);
    }
    if has_login_in_url && proxy.credentials_file.is_some() {
        let message = "the proxy has a login both in its URL and in a file";
        checker.error(&[&credentials], message).fix("remove the one in the URL");
    }
    for (path, url) in [(&http, &proxy.http), (&https, &proxy.https)] {
        let is_loopback = |url: &String| url.contains("://127.") || url.contains("://localhost");
        if is_local(checker) && url.as_ref().is_some_and(is_loopback) {
            let message = "a local node has a loopback address of its own, so this does not lead to your machine";
            checker.warning(&[path], message).fix("give another address of this machine, on which the proxy listens");
        }
    }
}
