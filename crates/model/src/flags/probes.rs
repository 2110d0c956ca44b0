//! Flags with which a component starts, but can no longer be reached by its probes or by the rest of the cluster.

use keelyard_spec::CoreComponent;

use super::FlagChecker;
use super::values::{boolean, covers_loopback, integer, is_wildcard};
use crate::ports;

pub(super) fn check(checker: &mut FlagChecker) {
    match checker.program {
        CoreComponent::Etcd => etcd(checker),
        CoreComponent::ApiServer => api_server(checker),
        CoreComponent::ControllerManager | CoreComponent::Scheduler => loopback_server(checker),
        CoreComponent::Kubelet => kubelet(checker),
    }
}

fn fails_probes(checker: &mut FlagChecker, name: &str, cause: &str, fix: &str) {
    let program = checker.program.name();
    let message = format!("with this `{name}`, {program} fails its probes and is restarted again and again: {cause}");
    checker.warn(name, message).fix(fix);
}

fn api_server(checker: &mut FlagChecker) {
    if checker.value("anonymous-auth").and_then(|value| boolean(&value)) == Some(false) {
        let fix = "remove it. To limit anonymous requests to /livez and /readyz, list those under \
                   `anonymous.conditions` in an `authentication-config` file";
        fails_probes(checker, "anonymous-auth", "kubelet's probes carry no credentials", fix);
    }
    if checker.items("authorization-mode").iter().any(|mode| mode == "AlwaysAllow") {
        let cause = "AlwaysAllow switches anonymous requests off, and kubelet's probes are anonymous";
        fails_probes(checker, "authorization-mode", cause, "remove AlwaysAllow");
    }
    if checker.value("bind-address").is_some_and(|address| !is_wildcard(&address)) {
        let message = "kube-apiserver must answer on 127.0.0.1 for keelyard, and on its node's address for its probes";
        checker
            .warn("bind-address", message.to_owned())
            .fix("remove it, and limit who may call with firewall.apiAccess");
    }
}

/// The controller-manager and the scheduler are probed on 127.0.0.1, and scraped on the node's address.
fn loopback_server(checker: &mut FlagChecker) {
    const PATHS: &str = "authorization-always-allow-paths";
    if let Some(address) = checker.value("bind-address") {
        let fix = "remove it; the firewall decides who may reach the port";
        if !covers_loopback(&address) {
            fails_probes(checker, "bind-address", "they go to 127.0.0.1", fix);
        } else if !is_wildcard(&address) && checker.spec.monitoring().is_some() {
            let message = format!("the add-on monitoring cannot scrape {} on {address}", checker.program.name());
            checker.warn("bind-address", message).fix(fix);
        }
    }
    if !checker.user_flags.contains_key(PATHS) {
        return;
    }
    let Some(pod) = &checker.pod else { return };
    let allowed = checker.items(PATHS);
    let covers = |pattern: &String, path: &str| {
        let pattern = pattern.trim_start_matches('/');
        let path = path.trim_start_matches('/');
        pattern.strip_suffix('*').map_or(pattern == path, |start| path.starts_with(start))
    };
    // RBAC lets anonymous callers read the health paths too, but only while an API server answers.
    let is_allowed = |path: &str| allowed.iter().any(|pattern| covers(pattern, path));
    if let Some(path) = pod.probe_paths().into_iter().find(|path| !is_allowed(path)) {
        let message = format!("the probe of {path} fails whenever the API server is down, since this list lacks it");
        checker.warn(PATHS, message).fix("add /healthz, /livez and /readyz");
    }
}

fn etcd(checker: &mut FlagChecker) {
    let metrics = ports::ETCD_METRICS.port;
    let client = ports::ETCD_CLIENT.port;
    if lacks_loopback_url(checker, "listen-metrics-urls", "http", metrics) {
        let fix =
            format!("keep http://127.0.0.1:{metrics} in the list; the add-on monitoring scrapes etcd with no flag");
        fails_probes(checker, "listen-metrics-urls", &format!("they go to port {metrics} of 127.0.0.1"), &fix);
    }
    if lacks_loopback_url(checker, "listen-client-urls", "https", client) {
        let message = format!("the API server and keelyard reach etcd at https://127.0.0.1:{client}, which this lacks");
        checker.warn("listen-client-urls", message).fix("remove it");
    }
}

fn lacks_loopback_url(checker: &FlagChecker, name: &str, scheme: &str, port: u16) -> bool {
    let answers = |url: &str| {
        let host =
            url.trim().strip_prefix(&format!("{scheme}://")).and_then(|rest| rest.strip_suffix(&format!(":{port}")));
        host.is_some_and(covers_loopback)
    };
    checker.value(name).is_some_and(|urls| !urls.split(',').any(answers))
}

fn kubelet(checker: &mut FlagChecker) {
    let port = ports::KUBELET_HEALTH.port;
    let moves_port = checker.value("healthz-port").is_some_and(|value| integer(&value) != Some(port.into()));
    let moves_address = checker.value("healthz-bind-address").is_some_and(|address| !covers_loopback(&address));
    for (name, is_moved) in [("healthz-port", moves_port), ("healthz-bind-address", moves_address)] {
        if is_moved {
            let message = format!("keelyard probes kubelet on 127.0.0.1:{port}, and would consider every node down");
            checker.warn(name, message).fix(format!("remove `{name}`"));
        }
    }
}
