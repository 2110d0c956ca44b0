//! Builds the manifest of one control-plane component's static pod.

use std::collections::BTreeMap;
use std::path::Path;

use keelyard_spec::{CoreComponent, Flags, Kubernetes};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{overrides, paths};
use crate::ProxyEnvironment;

/// A component that runs as a static pod on the control plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ControlPlaneComponent {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl ControlPlaneComponent {
    /// Every component, each after those that it depends on.
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn program(self) -> CoreComponent {
        match self {
            Self::Etcd => CoreComponent::Etcd,
            Self::ApiServer => CoreComponent::ApiServer,
            Self::ControllerManager => CoreComponent::ControllerManager,
            Self::Scheduler => CoreComponent::Scheduler,
        }
    }

    pub fn name(self) -> &'static str {
        self.program().name()
    }

    pub fn manifest_path(self) -> String {
        format!("{}/{}.yaml", paths::MANIFESTS, self.name())
    }
}

/// One pod of the control plane.
#[derive(Clone)]
pub struct StaticPod {
    pub component: ControlPlaneComponent,
    pub image: String,
    /// The files that the component reads only when it starts, so that a change to one must restart it.
    pub inputs: Vec<String>,
    pub gc_percent: Option<&'static str>,
    pub proxy: Option<ProxyEnvironment>,
    /// The flags that keelyard sets.
    pub(crate) own_flags: Flags,
    /// keelyard's flags combined with the user's.
    pub(crate) flags: Flags,
    pub(super) mounts: Vec<Mount>,
    pub(super) annotations: BTreeMap<&'static str, String>,
    pub(super) cpu: &'static str,
    pub(super) memory: Option<&'static str>,
    pub(super) probe: Probe,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Probe {
    pub host: String,
    pub port: u16,
    pub https: bool,
    pub live: &'static str,
    pub ready: &'static str,
}

#[derive(Clone, Debug)]
pub(super) struct Mount {
    path: String,
    kind: &'static str,
    writable: bool,
}

impl StaticPod {
    /// Holds the component's name and its fingerprint, by which a process is known to be the current one.
    pub const FINGERPRINT_VARIABLE: &str = "KEELYARD_FINGERPRINT";

    pub(super) fn new(component: ControlPlaneComponent, image: String, cpu: &'static str, probe: Probe) -> Self {
        Self {
            component,
            image,
            inputs: Vec::new(),
            gc_percent: None,
            proxy: None,
            own_flags: Flags::default(),
            flags: Flags::default(),
            mounts: Vec::new(),
            annotations: BTreeMap::new(),
            cpu,
            memory: None,
            probe,
        }
    }

    /// Sets a request but no limit, since the kernel would kill the component when the cluster needs it most.
    pub(super) fn request_memory(&mut self, kubernetes: &Kubernetes, memory: &'static str) {
        self.memory = kubernetes.reserve_resources.then_some(memory);
    }

    pub(super) fn flag(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.own_flags.0.insert(name.to_owned(), vec![value.to_string()]);
        self
    }

    /// Sets a flag that names a file which is read only at startup.
    pub(super) fn file_flag(&mut self, name: &str, path: impl ToString) -> &mut Self {
        self.inputs.push(path.to_string());
        self.flag(name, path)
    }

    /// Adds the spec's feature gates and `extraArgs`. Call it after the last of keelyard's own flags is set.
    pub(super) fn finish_flags(&mut self, kubernetes: &Kubernetes) {
        if self.component != ControlPlaneComponent::Etcd && !kubernetes.feature_gates.is_empty() {
            let gates: Vec<_> = kubernetes.feature_gates.iter().map(|(name, on)| format!("{name}={on}")).collect();
            self.flag(overrides::FEATURE_GATES, gates.join(","));
        }
        self.flags = overrides::combine(self.component.program(), &self.own_flags, kubernetes);
    }

    pub(crate) fn probe_paths(&self) -> [&'static str; 2] {
        [self.probe.live, self.probe.ready]
    }

    /// Whether the component can read the node's file at this path.
    pub(crate) fn can_read(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| path.starts_with(&mount.path))
    }

    /// Whether what the component writes at this path reaches the node's disk.
    pub(crate) fn can_write(&self, path: &Path) -> bool {
        self.mounts.iter().any(|mount| mount.writable && path.starts_with(&mount.path))
    }

    pub fn mount_directory(&mut self, path: &str, writable: bool) -> &mut Self {
        self.mounts.push(Mount { path: path.to_owned(), kind: "DirectoryOrCreate", writable });
        self
    }

    pub(super) fn mount_file(&mut self, path: &str) -> &mut Self {
        self.mounts.push(Mount { path: path.to_owned(), kind: "File", writable: false });
        self
    }

    /// Mounts a path that the machine's owner manages, and that may be a file or a directory.
    pub(super) fn mount_host_path(&mut self, path: &str) {
        self.mounts.push(Mount { path: path.to_owned(), kind: "", writable: false });
    }

    pub fn command(&self) -> Vec<String> {
        let mut command = vec![self.component.name().to_owned()];
        for (name, values) in self.flags.iter() {
            for value in values {
                // kubelet would expand `$(NAME)`, and reads `$$` as `$`.
                command.push(format!("--{name}={}", value.replace('$', "$$")));
            }
        }
        command
    }

    /// The manifest. `fingerprint` stands for the [`inputs`](Self::inputs) and for all else in it.
    pub fn manifest(&self, fingerprint: &str) -> Value {
        let name = self.component.name();
        let Probe { host, port, https, live, ready } = &self.probe;
        let probe = |path: &str, period: u32, failures: u32| {
            json!({
                "httpGet": {"host": host, "port": port, "path": path, "scheme": if *https { "HTTPS" } else { "HTTP" }},
                "periodSeconds": period, "timeoutSeconds": 15, "failureThreshold": failures,
            })
        };
        let mut variables = vec![json!({"name": Self::FINGERPRINT_VARIABLE, "value": format!("{name}:{fingerprint}")})];
        if let Some(percent) = self.gc_percent {
            variables.push(json!({"name": "GOGC", "value": percent}));
        }
        if let Some(proxy) = &self.proxy {
            variables.extend(proxy.to_container_env());
        }
        let mut requests = json!({"cpu": self.cpu});
        if let Some(memory) = self.memory {
            requests["memory"] = json!(memory);
        }
        let mut mounts = Vec::new();
        let mut volumes = Vec::new();
        for (index, Mount { path, kind, writable }) in self.mounts.iter().enumerate() {
            let name = format!("host-{index}");
            mounts.push(json!({"name": name, "mountPath": path, "readOnly": !writable}));
            volumes.push(json!({"name": name, "hostPath": {"path": path, "type": kind}}));
        }
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "namespace": "kube-system",
                "labels": {"component": name, "tier": "control-plane"},
                "annotations": self.annotations,
            },
            "spec": {
                "hostNetwork": true,
                "priority": 2_000_001_000,
                "priorityClassName": "system-node-critical",
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{
                    "name": name,
                    "image": self.image,
                    "imagePullPolicy": "IfNotPresent",
                    "command": self.command(),
                    "env": variables,
                    "resources": {"requests": requests},
                    "securityContext": {"allowPrivilegeEscalation": false},
                    "startupProbe": probe(live, 1, 300),
                    "livenessProbe": probe(live, 10, 8),
                    "readinessProbe": probe(ready, 2, 3),
                    "volumeMounts": mounts,
                }],
                "volumes": volumes,
            },
        })
    }
}
