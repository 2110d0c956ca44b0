//! The pod of Cilium's agent.

use keelyard_spec::CiliumVersion;
use serde_json::{Value, json};

use super::{
    AGENT, AGENT_GOPS, AGENT_HEALTH, AGENT_METRICS, BPF_ROOT, CGROUP_ROOT, CONFIG, CONFIG_DIR, identity_env, image, k8s,
};

const PLUGINS: &str = "/opt/cni/bin";

pub fn pod(version: CiliumVersion) -> Value {
    let image = image(AGENT, version);
    let propagated =
        |name, path, direction: &str| k8s::merged(k8s::mount(name, path), json!({"mountPropagation": direction}));
    let plugins = k8s::mount("cni-plugins", &format!("/host{PLUGINS}"));
    let bpf = propagated("bpf", BPF_ROOT, "Bidirectional");
    let mount_bpf = format!("grep -q ' {BPF_ROOT} bpf ' /proc/mounts || mount -t bpf bpf {BPF_ROOT}");
    json!({
        "serviceAccountName": AGENT,
        "terminationGracePeriodSeconds": 1,
        "initContainers": [
            on_host(version, "mount-cgroup", "cilium-mount", CGROUP_ROOT, &plugins),
            on_host(version, "sysctls", "cilium-sysctlfix", "", &plugins),
            privileged(version, "mount-bpf", &mount_bpf, json!([bpf])),
            {"name": "plugin", "image": image, "command": ["/install-plugin.sh"], "volumeMounts": [plugins]},
        ],
        "containers": [{
            "name": "cilium-agent",
            "image": image,
            "command": [
                "cilium-agent",
                format!("--config-dir={CONFIG_DIR}"),
                format!("--gops-port={}", AGENT_GOPS.port),
            ],
            "env": identity_env(),
            "ports": [k8s::container_port("metrics", AGENT_METRICS)],
            "startupProbe": health(2, 300),
            "readinessProbe": health(5, 3),
            "livenessProbe": health(30, 10),
            "securityContext": {"privileged": true},
            "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
            "volumeMounts": [
                k8s::mount_read_only("config", CONFIG_DIR),
                propagated("bpf", BPF_ROOT, "HostToContainer"),
                propagated("cgroup", CGROUP_ROOT, "HostToContainer"),
                k8s::mount("run", "/var/run/cilium"),
                propagated("netns", "/var/run/cilium/netns", "HostToContainer"),
                k8s::mount("cni-config", "/host/etc/cni/net.d"),
                k8s::mount_read_only("modules", "/lib/modules"),
                k8s::mount("xtables-lock", k8s::XTABLES_LOCK),
            ],
        }],
        "volumes": [
            {"name": "config", "configMap": {"name": CONFIG}},
            k8s::host_path("proc", "/proc", "Directory"),
            k8s::host_directory("bpf", BPF_ROOT),
            k8s::host_directory("cgroup", CGROUP_ROOT),
            k8s::host_directory("run", "/var/run/cilium"),
            k8s::host_directory("netns", "/var/run/netns"),
            k8s::host_directory("cni-plugins", PLUGINS),
            k8s::host_directory("cni-config", "/etc/cni/net.d"),
            k8s::kernel_modules(),
            k8s::xtables_lock(),
        ],
    })
}

/// Runs one of the image's static tools in the namespaces of the host's init, by copying it to the plugin directory.
fn on_host(version: CiliumVersion, name: &str, tool: &str, argument: &str, plugins: &Value) -> Value {
    let enter = "nsenter --cgroup=/host/proc/1/ns/cgroup --mount=/host/proc/1/ns/mnt";
    let path = format!("{PLUGINS}/{tool}");
    let script = format!("trap 'rm -f /host{path}' EXIT\ncp /usr/bin/{tool} /host{path}\n{enter} {path} {argument}");
    privileged(version, name, script.trim_end(), json!([k8s::mount("proc", "/host/proc"), plugins]))
}

fn privileged(version: CiliumVersion, name: &str, script: &str, mounts: Value) -> Value {
    // The shell that Cilium's own chart of this version uses.
    let shell = if version >= CiliumVersion::V1_19 { "bash" } else { "sh" };
    json!({
        "name": name,
        "image": image(AGENT, version),
        "command": [shell, "-ec", script],
        "securityContext": {"privileged": true},
        "volumeMounts": mounts,
    })
}

fn health(period: u32, failures: u32) -> Value {
    let brief = json!({"httpGet": {"httpHeaders": [{"name": "brief", "value": "true"}]}});
    k8s::merged(k8s::probe(AGENT_HEALTH, "/healthz", period, failures), brief)
}
