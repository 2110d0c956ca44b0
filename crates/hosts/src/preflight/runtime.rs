//! Checks that a host's pre-existing container runtime suits the cluster.

use keelyard_spec::{BundleSource, Cni, Spec, Version};

use super::candidate::{Candidate, HostFindings};

/// containerd has announced that this release drops `registry.configs`, which holds registry credentials.
const MAY_LACK_LOGINS: Version = Version::new(2, 4, 0);

impl Candidate<'_> {
    /// Checks that it is clear which runtime a new host uses, and that this runtime can run the cluster.
    pub(super) fn runtime(&self, findings: &mut HostFindings) {
        match self.configured_socket() {
            // keelyard starts or installs containerd at its default socket.
            Some(socket) if !self.facts.has_cri_socket && !socket.ends_with("/run/containerd/containerd.sock") => {
                findings
                    .problems
                    .push(format!("there is no socket at {socket}; start that runtime, or correct `criSocket`"));
            }
            None if self.facts.runtimes.len() > 1 => findings.problems.push(format!(
                "it runs several container runtimes ({}); stop all but one, or give the host's `criSocket`",
                Vec::from_iter(self.facts.runtimes.iter().cloned()).join(", ")
            )),
            _ => {
                let changes = changes_to_do_without_containerd(self.blueprint.spec());
                if !changes.is_empty()
                    && let Some(socket) = self.other_runtime()
                {
                    findings.problems.push(format!(
                        "its runtime at {socket} cannot import keelyard's images; use containerd, or {}",
                        changes.join(", ")
                    ));
                }
            }
        }
    }

    pub(super) fn containerd_version(&self, findings: &mut HostFindings) {
        let Some(version) = self.facts.containerd else { return };
        if self.other_runtime().is_some() {
            return;
        }
        let spec = self.blueprint.spec();
        let minor = spec.kubernetes.version.minor;
        // There is no warning if keelyard's own bundle has no newer containerd.
        let is_as_new_as_bundle = version >= spec.release().containerd;
        if !is_as_new_as_bundle && let Some(wanted) = upgrade_for(minor, version) {
            findings.warnings.push(format!(
                "its own containerd is {version}, and containerd recommends {wanted} or later for Kubernetes \
                 1.{minor}; upgrade it"
            ));
        }
        let has_logins = spec.kubernetes.registries.values().any(|registry| registry.credentials_file.is_some());
        if has_logins && version >= MAY_LACK_LOGINS {
            findings.warnings.push(format!(
                "its own containerd is {version}, which may ignore the logins in kubernetes.registries; \
                 if pulls are refused, use imagePullSecrets"
            ));
        }
    }

    fn configured_socket(&self) -> Option<&str> {
        self.node.host.as_ref()?.cri_socket.as_deref()
    }

    /// The socket of the runtime that the node uses, unless that is containerd.
    fn other_runtime(&self) -> Option<&str> {
        let only = if self.facts.runtimes.len() == 1 { self.facts.runtimes.first() } else { None };
        self.configured_socket().or(only.map(String::as_str)).filter(|socket| !socket.contains("containerd"))
    }
}

/// No registry serves the images of `packages`, nor the one that runs keelyard's node agent.
fn changes_to_do_without_containerd(spec: &Spec) -> Vec<&'static str> {
    let changes = [
        (spec.kubernetes.source == BundleSource::Packages, "set `kubernetes.source: upstream`"),
        (spec.network.cni == Cni::Builtin, "choose another `network.cni`"),
        (spec.storage.enabled, "set `storage.enabled: false`"),
        (spec.network.load_balancer.enabled, "set `network.loadBalancer.enabled: false`"),
        (!spec.images.is_empty(), "put `images` in a registry"),
    ];
    changes.into_iter().filter(|(is_needed, _)| *is_needed).map(|(_, change)| change).collect()
}

/// The nearest recommended release of containerd, if `found` is not one. The table is from containerd's RELEASES.md.
fn upgrade_for(kubernetes_minor: u32, found: Version) -> Option<Version> {
    let v = Version::new;
    // The first recommended patch of each series.
    let recommended = match kubernetes_minor {
        ..=31 => vec![v(1, 6, 34), v(1, 7, 20), v(2, 0, 0)],
        32 => vec![v(1, 6, 36), v(1, 7, 24), v(2, 0, 1)],
        33 => vec![v(1, 6, 36), v(1, 7, 24), v(2, 0, 4)],
        34 => vec![v(1, 6, 39), v(1, 7, 28), v(2, 0, 6), v(2, 1, 3)],
        35 => vec![v(1, 7, 28), v(2, 1, 5)],
        _ => vec![v(2, 2, 0)],
    };
    let series = |version: &Version| (version.major, version.minor);
    let nearest = recommended.into_iter().find(|first| series(first) >= series(&found))?;
    (found < nearest).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_recommended_containerd_is_named() {
        let cases = [
            (33, "1.7.24", None),
            (34, "1.7.24", Some("1.7.28")),
            (34, "2.2.0", None),
            (35, "2.0.9", Some("2.1.5")),
            (36, "1.7.33", Some("2.2.0")),
            (36, "2.3.0", None),
        ];
        for (minor, found, expected) in cases {
            let wanted = upgrade_for(minor, found.parse().unwrap());
            assert_eq!(wanted.map(|version| version.to_string()).as_deref(), expected, "{found} for 1.{minor}");
        }
    }
}
