//! The Prometheus server, its configuration, and the check of a new configuration.

use keelyard_spec::release::{BUSYBOX_IMAGE, MonitoringComponent, TOOLBOX_IMAGE};
use keelyard_spec::{Monitoring, yaml};
use serde_json::{Value, json};

use super::{
    PROMETHEUS as NAME, WEB, alerts, container, in_monitoring_namespace, jobs, k8s, scheduling_constraints, service,
};
use crate::{Blueprint, ClusterFacts, ConfigCheck};

const CONFIG: &str = "/etc/prometheus/prometheus.yml";
const DATA: &str = "/prometheus";
const CHECK_NAME: &str = "prometheus-trial";

/// The reloader sends a signal, since enabling the HTTP endpoint for reloads would let any pod stop the server too.
const RELOAD: &str = "trap exit TERM
seen=
while sleep 2; do
    now=$$(readlink /etc/prometheus/..data)
    [ \"$$now\" = \"$$seen\" ] || { wget -q -O /dev/null \"$$0\" && killall -HUP prometheus && seen=$$now; }
done";

/// The configuration is in a Secret, since one of the user's jobs may hold a password.
fn settings(blueprint: &Blueprint, options: &Monitoring, name: &str) -> Value {
    let mut jobs = jobs::all(blueprint);
    jobs.extend(options.scrape_jobs.iter().cloned().map(Value::Object));
    let mut config = json!({
        "global": {"scrape_interval": "15s", "evaluation_interval": "15s", "external_labels": {"cluster": blueprint.spec().name}},
        "rule_files": ["alerts.yml", "rules.yml"],
        "scrape_configs": jobs,
    });
    if !options.alertmanagers.is_empty() {
        config["alerting"] = json!({
            "alertmanagers": [{"static_configs": [{"targets": options.alertmanagers}]}],
            "alert_relabel_configs": alerts::relabel_configs(),
        });
    }
    let files = [
        ("prometheus.yml", config),
        ("alerts.yml", json!({"groups": [{"name": "keelyard", "rules": alerts::all(blueprint)}]})),
        ("rules.yml", json!({"groups": options.rules})),
    ];
    let to_yaml = |content: &Value| yaml::to_string(content).unwrap_or_else(|_| content.to_string());
    k8s::secret(name, &files.map(|(file, content)| (file, to_yaml(&content))))
}

fn pod(blueprint: &Blueprint, settings: &str, extra: Value) -> Value {
    let base =
        json!({"serviceAccountName": NAME, "volumes": [{"name": "settings", "secret": {"secretName": settings}}]});
    k8s::merged(k8s::merged(base, scheduling_constraints(blueprint)), extra)
}

fn settings_mount() -> Value {
    k8s::mount_read_only("settings", "/etc/prometheus")
}

pub fn config_check(blueprint: &Blueprint) -> Option<ConfigCheck> {
    let check = json!({"command": ["/bin/promtool", "check", "config", CONFIG], "volumeMounts": [settings_mount()]});
    let check = container(blueprint.spec(), "check", MonitoringComponent::Prometheus, check);
    let pod = pod(blueprint, CHECK_NAME, json!({"restartPolicy": "Never", "containers": [check]}));
    let options = blueprint.spec().monitoring()?;
    Some(ConfigCheck {
        secret: in_monitoring_namespace(settings(blueprint, options, NAME)),
        candidate_secret: in_monitoring_namespace(settings(blueprint, options, CHECK_NAME)),
        pod: in_monitoring_namespace(k8s::object("v1", "Pod", CHECK_NAME, json!({"spec": pod}))),
        reader_selector: format!("k8s-app={NAME}"),
    })
}

pub fn objects(blueprint: &Blueprint, facts: &ClusterFacts, options: &Monitoring) -> Vec<Value> {
    let rules = [
        k8s::rule("", &["nodes", "pods", "services", "endpoints"], k8s::READ),
        k8s::rule("", &["nodes/metrics"], &["get"]),
        k8s::rule("discovery.k8s.io", &["endpointslices"], k8s::READ),
        k8s::rule("networking.k8s.io", &["ingresses"], k8s::READ),
        json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}),
    ];
    let mut objects = k8s::account_with_rules(NAME, &rules);
    let mut data = json!({"name": "data", "emptyDir": {}});
    if let Some(storage) = &options.storage {
        let size = json!({"requests": {"storage": format!("{}Gi", storage.size_gb)}});
        let mut claim = json!({"accessModes": ["ReadWriteOnce"], "resources": size});
        if let Some(class) = &storage.class {
            claim["storageClassName"] = json!(class);
        }
        objects.push(k8s::object("v1", "PersistentVolumeClaim", NAME, json!({"spec": claim})));
        data = json!({"name": "data", "persistentVolumeClaim": {"claimName": NAME}});
    }
    let mut pod = pod(
        blueprint,
        NAME,
        json!({
            "shareProcessNamespace": true,
            "securityContext": {"fsGroup": 65532, "fsGroupChangePolicy": "OnRootMismatch"},
            "terminationGracePeriodSeconds": 120,
            "containers": [server(blueprint, options), reloader(facts)],
        }),
    );
    if let Some(volumes) = pod["volumes"].as_array_mut() {
        volumes.push(data);
    }
    // The strategy is Recreate, because two servers cannot share one data directory.
    let deployment = k8s::deployment(NAME, NAME, pod, json!({"replicas": 1, "strategy": {"type": "Recreate"}}));
    objects.extend([settings(blueprint, options, NAME), service(NAME, WEB), deployment]);
    objects
}

fn server(blueprint: &Blueprint, options: &Monitoring) -> Value {
    let mut arguments = vec![
        format!("--config.file={CONFIG}"),
        format!("--web.listen-address={}", WEB.socket()),
        format!("--storage.tsdb.path={DATA}"),
        format!("--storage.tsdb.retention.time={}", options.retention),
    ];
    if let Some(storage) = &options.storage {
        // A fifth of the volume is left free for compaction.
        arguments.push(format!("--storage.tsdb.retention.size={}MB", storage.size_gb * 800));
    }
    let extra = json!({
        "args": arguments,
        // promtool, which the image holds too, needs a writable temporary directory.
        "env": [{"name": "TMPDIR", "value": DATA}],
        "ports": [k8s::container_port("http", WEB)],
        "readinessProbe": k8s::probe(WEB, "/-/ready", 2, 5),
        "livenessProbe": k8s::probe(WEB, "/-/healthy", 10, 12),
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "volumeMounts": [settings_mount(), k8s::mount("data", DATA)],
    });
    container(blueprint.spec(), NAME, MonitoringComponent::Prometheus, extra)
}

fn reloader(facts: &ClusterFacts) -> Value {
    json!({
        "name": "reloader",
        "image": if facts.has_other_runtime { BUSYBOX_IMAGE } else { TOOLBOX_IMAGE },
        "command": ["sh", "-c", RELOAD, format!("http://127.0.0.1:{}/-/ready", WEB.port)],
        "securityContext": k8s::unprivileged(&[]),
        "resources": {"requests": {"cpu": "5m", "memory": "4Mi"}},
        "volumeMounts": [settings_mount()],
    })
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use keelyard_spec::{SourceFile, SpecContext};

    use super::*;
    use crate::UserObjects;

    #[test]
    fn the_certificate_alert_fires_under_both_names_and_alertmanager_gets_only_the_released_one() {
        let text = "{name: demo, addons: [{name: monitoring, options: {alertmanagers: ['alertmanager:9093']}}]}";
        let parsed =
            keelyard_spec::parse(&SourceFile::new("spec", text.to_owned()), &SpecContext::new("/", "/"), None).unwrap();
        let blueprint = Blueprint::new(&parsed.spec, &parsed.spans, UserObjects::new()).unwrap();

        let rules = alerts::all(&blueprint);
        let rule = |name: &str| rules.iter().find(|rule| rule["alert"] == name).unwrap().clone();
        let mut renamed = rule("CertificateNearItsEnd");
        renamed["alert"] = json!("CertificateExpiringSoon");
        assert_eq!(renamed, rule("CertificateExpiringSoon"));

        let secret = settings(&blueprint, blueprint.spec().monitoring().unwrap(), NAME);
        let config = BASE64_STANDARD.decode(secret["data"]["prometheus.yml"].as_str().unwrap()).unwrap();
        let file = SourceFile::new("prometheus.yml", String::from_utf8(config).unwrap());
        let config = yaml::parse(&file, &yaml::YamlLimits::MANIFEST).unwrap()[0].to_json();
        let dropped = json!([{"action": "drop", "source_labels": ["alertname"], "regex": "CertificateExpiringSoon"}]);
        assert_eq!(config["alerting"]["alert_relabel_configs"], dropped);
    }

    #[test]
    fn the_reloader_has_an_image_that_every_nodes_runtime_can_get() {
        assert_eq!(reloader(&ClusterFacts::default())["image"], TOOLBOX_IMAGE);
        assert_eq!(
            reloader(&ClusterFacts { has_other_runtime: true, ..ClusterFacts::default() })["image"],
            BUSYBOX_IMAGE
        );
    }
}
