//! The exporters for machines and for probes.

use keelyard_spec::Spec;
use keelyard_spec::release::MonitoringComponent;
use serde_json::{Value, json};

use super::{
    BLACKBOX_EXPORTER, MACHINE_METRICS, NODE_EXPORTER, PROBES, container, k8s, scheduling_constraints, service,
};
use crate::Blueprint;
use crate::node_files::paths;

pub const PROBE_MODULE: &str = "http_2xx";

pub fn node_exporter(spec: &Spec) -> Value {
    let root = json!({"name": "root", "mountPath": "/host", "readOnly": true, "mountPropagation": "HostToContainer"});
    let extra = json!({
        "args": [
            format!("--web.listen-address=$(HOST_IP):{}", MACHINE_METRICS.port),
            "--path.rootfs=/host",
            "--collector.textfile.directory=/keelyard",
            "--collector.filesystem.mount-points-exclude=^/(dev|proc|sys|run|var/lib/(kubelet|containerd)/.+)($$|/)",
            // Debian's build enables this collector, which needs the host's D-Bus.
            "--no-collector.systemd",
        ],
        "env": [k8s::field_env("HOST_IP", "status.hostIP")],
        "readinessProbe": k8s::probe(MACHINE_METRICS, "/", 2, 5),
        "volumeMounts": [root, k8s::mount_read_only("keelyard", "/keelyard")],
    });
    let pod = json!({
        "hostPID": true,
        "automountServiceAccountToken": false,
        "containers": [container(spec, NODE_EXPORTER, MonitoringComponent::NodeExporter, extra)],
        "volumes": [k8s::host_path("root", "/", "Directory"), k8s::host_directory("keelyard", paths::METRICS)],
    });
    k8s::node_daemon_set(NODE_EXPORTER, pod)
}

pub fn blackbox(blueprint: &Blueprint) -> [Value; 3] {
    let module = json!({"prober": "http", "timeout": "5s", "http": {"preferred_ip_protocol": "ip4"}});
    let settings = json!({"blackbox.yml": format!("{:#}\n", json!({"modules": {PROBE_MODULE: module}}))});
    let settings = k8s::config_map(BLACKBOX_EXPORTER, settings);
    let extra = json!({
        "args": ["--config.file=/etc/blackbox/blackbox.yml", format!("--web.listen-address={}", PROBES.socket())],
        "ports": [k8s::container_port("http", PROBES)],
        "readinessProbe": k8s::probe(PROBES, "/-/healthy", 2, 5),
        "volumeMounts": [k8s::mount_read_only("settings", "/etc/blackbox")],
    });
    let pod = json!({
        "automountServiceAccountToken": false,
        "containers": [container(blueprint.spec(), BLACKBOX_EXPORTER, MonitoringComponent::BlackboxExporter, extra)],
        "volumes": [{"name": "settings", "configMap": {"name": BLACKBOX_EXPORTER}}],
    });
    let pod = k8s::merged(pod, scheduling_constraints(blueprint));
    let deployment = k8s::with_config_hash(
        &settings,
        k8s::deployment(BLACKBOX_EXPORTER, BLACKBOX_EXPORTER, pod, json!({"replicas": 1})),
    );
    [settings, service(BLACKBOX_EXPORTER, PROBES), deployment]
}
