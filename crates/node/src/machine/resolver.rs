//! Chooses the `resolv.conf` for pods. A loopback nameserver would point at the pod itself, and make CoreDNS loop.

use std::net::IpAddr;

use keelyard_model::node_files::paths;

const SYSTEM: &str = "/etc/resolv.conf";
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

#[derive(Debug, PartialEq, Eq)]
pub struct ResolvConf {
    pub path: &'static str,
    /// The text to write to `path`, if the machine has no suitable file.
    pub text: Option<String>,
    pub has_server: bool,
}

pub fn find() -> ResolvConf {
    let read = |path| std::fs::read_to_string(path).ok();
    choose(&read(SYSTEM).unwrap_or_default(), read(RESOLVED).as_deref())
}

fn choose(system: &str, resolved: Option<&str>) -> ResolvConf {
    let usable = |text: &str| text.lines().any(|line| server(line).is_some_and(|server| !is_local(server)));
    let (path, text) = match resolved {
        Some(text) if usable(text) || !usable(system) => (RESOLVED, text),
        _ => (SYSTEM, system),
    };
    let kept: Vec<_> = text.lines().filter(|line| !server(line).is_some_and(is_local)).collect();
    if usable(text) && kept.len() == text.lines().count() {
        return ResolvConf { path, text: None, has_server: true };
    }
    // The file is never empty, because containerd would then copy the machine's own file.
    let text = format!("options ndots:1\n{}\n", kept.join("\n"));
    ResolvConf { path: paths::POD_RESOLV_CONF, has_server: usable(&text), text: Some(text) }
}

fn server(line: &str) -> Option<IpAddr> {
    line.trim_start().strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok()
}

fn is_local(server: IpAddr) -> bool {
    server.to_canonical().is_loopback() || server.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn systemd_resolved_gives_its_upstream_servers() {
        let found = choose("nameserver 127.0.0.53\n", Some("nameserver 192.0.2.53\n"));
        assert_eq!(found, ResolvConf { path: RESOLVED, text: None, has_server: true });
    }

    #[test]
    fn an_ordinary_file_is_used_as_it_is() {
        assert_eq!(
            choose("search a\nnameserver 192.0.2.53\n", None),
            ResolvConf { path: SYSTEM, text: None, has_server: true }
        );
    }

    #[test]
    fn loopback_servers_never_reach_pods() {
        let mixed = choose("nameserver 127.0.0.1\nnameserver ::1\nnameserver 192.0.2.53\n", None);
        assert_eq!(mixed.text.as_deref(), Some("options ndots:1\nnameserver 192.0.2.53\n"));
        let only = choose("nameserver 127.0.0.53\n", Some("nameserver 127.0.0.1\n"));
        assert!(only.path == paths::POD_RESOLV_CONF && !only.has_server && !only.text.unwrap().contains("127."));
    }
}
