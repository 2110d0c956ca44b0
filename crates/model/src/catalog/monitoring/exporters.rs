//! The exporters for machines and for probes.

use keelyard_spec::Spec;
use keelyard_spec::release::MonitoringPart;
use serde_json::{Value, json};

use super::{BLACKBOX_EXPORTER, MACHINE_METRICS, NODE_EXPORTER, PROBES, container, kit, on_scrapers, service};
use crate::Blueprint;
use crate::node_files::paths;

pub const PROBE_MODULE: &str = "http_2xx";

pub fn node_exporter(spec: &Spec) -> Value {
    let root = json!({"name": "root", "mountPath": "/host", "readOnly": true, "mountPropagation": "HostToContainer"});
    let more = json!({
        "args": [
            format!("--web.listen-address=$(HOST_IP):{}", MACHINE_METRICS.port),
            "--path.rootfs=/host",
            "--collector.textfile.directory=/keelyard",
            "--collector.filesystem.mount-points-exclude=^/(dev|proc|sys|run|var/lib/(kubelet|containerd)/.+)($$|/)",
            // Debian's build turns it on, and it needs the host's bus.
            "--no-collector.systemd",
        ],
        "env": [kit::field_env("HOST_IP", "status.hostIP")],
        "readinessProbe": kit::probe(MACHINE_METRICS, "/", 2, 5),
        "volumeMounts": [root, kit::mount_read_only("keelyard", "/keelyard")],
    });
    let pod = json!({
        "hostPID": true,
        "automountServiceAccountToken": false,
        "containers": [container(spec, NODE_EXPORTER, MonitoringPart::NodeExporter, more)],
        "volumes": [kit::host_path("root", "/", "Directory"), kit::host_folder("keelyard", paths::METRICS)],
    });
    kit::node_agent(NODE_EXPORTER, pod)
}

pub fn blackbox(blueprint: &Blueprint) -> [Value; 3] {
    let module = json!({"prober": "http", "timeout": "5s", "http": {"preferred_ip_protocol": "ip4"}});
    let settings = json!({"blackbox.yml": format!("{:#}\n", json!({"modules": {PROBE_MODULE: module}}))});
    let settings = kit::config_map(BLACKBOX_EXPORTER, settings);
    let more = json!({
        "args": ["--config.file=/etc/blackbox/blackbox.yml", format!("--web.listen-address={}", PROBES.socket())],
        "ports": [kit::container_port("http", PROBES)],
        "readinessProbe": kit::probe(PROBES, "/-/healthy", 2, 5),
        "volumeMounts": [kit::mount_read_only("settings", "/etc/blackbox")],
    });
    let pod = json!({
        "automountServiceAccountToken": false,
        "containers": [container(blueprint.spec(), BLACKBOX_EXPORTER, MonitoringPart::BlackboxExporter, more)],
        "volumes": [{"name": "settings", "configMap": {"name": BLACKBOX_EXPORTER}}],
    });
    let pod = kit::merged(pod, on_scrapers(blueprint));
    let deployment =
        kit::rolled_by(&settings, kit::deployment(BLACKBOX_EXPORTER, BLACKBOX_EXPORTER, pod, json!({"replicas": 1})));
    [settings, service(BLACKBOX_EXPORTER, PROBES), deployment]
}
