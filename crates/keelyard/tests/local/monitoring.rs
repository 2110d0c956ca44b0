//! The add-on `monitoring` behind the closed firewall, as Prometheus's own API shows it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use keelyard_kube::object::{items, text};
use keelyard_testbed::web::HttpRequest;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::harness::{Cluster, NO_UPLINK, TOOLBOX, eventually, pools, run};

const METRICS_PORTS: [u16; 6] = [2381, 6449, 9100, 10249, 10257, 10259];

fn spec(control_plane: u32, options: &Value) -> String {
    let pools = pools(control_plane, 1);
    format!("{NO_UPLINK}{pools}backups: {{every: 1m}}\naddons: [{{name: monitoring, options: {options}}}]")
}

/// Prometheus's API, reached through `keelyard open`.
struct Prometheus {
    tunnel: Child,
    url: String,
}

impl Prometheus {
    fn open(cluster: &Cluster) -> Self {
        let mut tunnel = cluster.command("open prometheus --port 0").stdout(Stdio::piped()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(tunnel.stdout.take().unwrap()).read_line(&mut url).unwrap();
        Self { tunnel, url: url.trim().to_owned() }
    }

    fn get(&self, path: &str) -> Result<Value, String> {
        let reply = HttpRequest::new("GET", format!("/api/v1/{path}")).send(&self.url).and_then(|reply| reply.ok());
        Ok(serde_json::from_str::<Value>(&reply.map_err(|error| format!("{error:#}"))?).unwrap()["data"].take())
    }

    /// Waits until the query gives exactly these values, by this label.
    #[track_caller]
    fn shows(&self, query: &str, label: &str, expected: &[(&str, &str)]) {
        eventually(query, || {
            let found = self.get(&format!("query?query={}", utf8_percent_encode(query, NON_ALPHANUMERIC)))?;
            let found = items(&found["result"]).iter().map(|one| (text(&one["metric"][label]), text(&one["value"][1])));
            let found = BTreeMap::from_iter(found);
            if found == BTreeMap::from_iter(expected.iter().copied()) {
                return Ok(());
            }
            let targets = self.get("targets?state=active")?;
            let errors = items(&targets["activeTargets"])
                .iter()
                .map(|one| text(&one["lastError"]))
                .filter(|error| !error.is_empty());
            Err(format!("{found:?}, with {:?}", Vec::from_iter(errors)))
        });
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.tunnel.kill().and_then(|()| self.tunnel.wait());
    }
}

#[test]
#[ignore = "needs root and runc"]
fn every_target_is_up_annotations_work_and_removal_closes_the_ports() {
    install_change_and_remove(1);
}

#[test]
#[ignore = "needs root and runc"]
fn three_control_plane_nodes_are_each_scraped() {
    install_change_and_remove(3);
}

fn install_change_and_remove(control_plane: u32) {
    let cluster = Cluster::up("monitoring", &spec(control_plane, &json!({})));
    let members = control_plane.to_string();
    let nodes = (control_plane + 1).to_string();
    cluster.create(&annotated());
    let prometheus = Prometheus::open(&cluster);
    let on_control_plane =
        ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"].map(|job| (job, members.as_str()));
    let everywhere =
        ["cadvisor", "keelyard-network", "kube-proxy", "kubelet", "node-exporter"].map(|job| (job, nodes.as_str()));
    let single = ["annotated-pods", "annotated-services", "probed-ingresses", "probed-services", "prometheus"]
        .map(|job| (job, "1"));
    let all = [&on_control_plane[..], &everywhere, &single, &[("coredns", "2")]].concat();
    prometheus.shows("sum by (job) (up)", "job", &all);
    prometheus.shows("count by (job) (up)", "job", &all);
    prometheus.shows("agent_answers", "job", &[("annotated-services", "1"), ("annotated-pods", "2")]);
    let probed = ["agent.default.svc:8500", "http://plain.default.svc.cluster.local/health"];
    prometheus.shows("probe_success", "instance", &probed.map(|target| (target, "1")));
    cluster
        .chapter("alerts", || the_alerts_have_their_metrics_and_pass_their_tests(&cluster, &prometheus, control_plane));

    let control = cluster.address("control-1");
    for port in [10257, 10259] {
        let status = cluster
            .on("workers-1", &format!("curl -sko /dev/null -w '%{{http_code}}' https://{control}:{port}/metrics"));
        assert!(["401", "403"].contains(&status.as_str()), "{port} answers {status} without a token");
    }
    for port in METRICS_PORTS {
        assert!(
            TcpStream::connect_timeout(&(control, port).into(), Duration::from_millis(500)).is_err(),
            "{port} is open"
        );
    }
    cluster.kubectl("delete pod agent --now");
    prometheus.shows("probe_success", "instance", &probed.map(|target| (target, "0")));

    cluster.chapter("settings", || {
        only_valid_settings_are_applied_and_no_data_is_lost(&cluster, &prometheus, control_plane)
    });

    let reaches = |port| {
        cluster.try_on("workers-1", &format!("timeout 1 bash -c ': </dev/tcp/{control}/{port}'")).code == Some(0)
    };
    assert_eq!(METRICS_PORTS.map(reaches), [true; 6]);
    cluster.change_to(&format!("{NO_UPLINK}{}", pools(control_plane, 1)));
    assert_eq!(METRICS_PORTS.map(reaches), [false; 6]);
    assert_eq!(cluster.kubectl("get deployments,daemonsets,services,secrets --namespace monitoring -o name"), "");
    cluster.try_kubectl("get clusterrole keelyard:prometheus").exits(1).says("not found");
    cluster.keelyard("open prometheus").exits(2).says("has no Prometheus");
}

/// A server that has metrics only at one path and parameter, and Services and Ingresses with and without annotations.
fn annotated() -> Vec<Value> {
    let script = r#"cat > /tmp/serve <<'END'
read -r _ target _
while read -r line && [ ${#line} -gt 1 ]; do :; done
case $target in
/ | /health) printf 'HTTP/1.0 200 OK\r\n\r\nok\n' ;;
'/v1/agent/metrics?format=prometheus') printf 'HTTP/1.0 200 OK\r\n\r\nagent_answers 1\n' ;;
'/v1/agent/metrics?a=b&as_pod=yes') printf 'HTTP/1.0 200 OK\r\n\r\nagent_answers 2\n' ;;
*) printf 'HTTP/1.0 400 Bad Request\r\n\r\n' ;;
esac
END
exec nc -ll -p 8500 -e sh /tmp/serve"#;
    let annotations = |pairs: &[(&str, &str)]| {
        Value::from_iter(pairs.iter().map(|(key, value)| (format!("prometheus.io/{key}"), *value)))
    };
    let scraped =
        |param| annotations(&[("scrape", "true"), ("port", "8500"), ("path", "/v1/agent/metrics"), ("param", param)]);
    let object = |version: &str, kind: &str, name: &str, annotations: Value, spec: Value| {
        let metadata = json!({"name": name, "labels": {"app": name}, "annotations": annotations});
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let pod = json!({"containers": [{"name": "agent", "image": TOOLBOX, "command": ["sh", "-ec", script]}]});
    let service = |port: u16| json!({"selector": {"app": "agent"}, "ports": [{"port": port, "targetPort": 8500}]});
    let ingress = |host: &str| {
        let path = json!({"path": "/health", "pathType": "Prefix", "backend": {"service": {"name": "plain", "port": {"number": 80}}}});
        json!({"rules": [{"host": host, "http": {"paths": [path]}}]})
    };
    let mut both = scraped("format=prometheus");
    both["prometheus.io/probe"] = json!("true");
    vec![
        object("v1", "Pod", "agent", json!({}), pod.clone()),
        object("v1", "Pod", "own", scraped("a=b&as_pod=yes"), pod),
        object("v1", "Service", "agent", both, service(8500)),
        object("v1", "Service", "plain", json!({}), service(80)),
        // No controller serves Ingresses here, so the host is a name that leads to the backend.
        object(
            "networking.k8s.io/v1",
            "Ingress",
            "probed",
            annotations(&[("probe", "true")]),
            ingress("plain.default.svc.cluster.local"),
        ),
        object("networking.k8s.io/v1", "Ingress", "plain", json!({}), ingress("other.example")),
    ]
}

fn the_alerts_have_their_metrics_and_pass_their_tests(cluster: &Cluster, prometheus: &Prometheus, control_plane: u32) {
    prometheus.shows("sum(etcd_server_has_leader)", "", &[("", &control_plane.to_string())]);
    prometheus.shows("max(node_collector_unhealthy_nodes_in_zone)", "", &[("", "0")]);
    let kubelets =
        r#"count(keelyard_certificate_expiry_timestamp_seconds{certificate="kubelet.crt"} - time() > 300 * 86400)"#;
    prometheus.shows(kubelets, "", &[("", &(control_plane + 1).to_string())]);
    prometheus.shows("count(time() - max(keelyard_backup_last_success_timestamp_seconds) < 180)", "", &[("", "1")]);

    let promtool = "exec -i --namespace monitoring deployment/prometheus --container prometheus -- /bin/promtool";
    cluster.kubectl(&format!("{promtool} check config /etc/prometheus/prometheus.yml"));
    let tests = include_str!("alerts.test.yaml");
    let mut command = cluster.kubectl_command(&format!("{promtool} test rules /dev/stdin"));
    run(&mut command, tests).ok().says("SUCCESS");
    for rule in items(&prometheus.get("rules").unwrap()["groups"][0]["rules"]) {
        assert!(tests.contains(&format!("alertname: {}", text(&rule["name"]))), "{} has no test", rule["name"]);
    }
}

fn only_valid_settings_are_applied_and_no_data_is_lost(cluster: &Cluster, prometheus: &Prometheus, control_plane: u32) {
    let settings = || cluster.get("secret prometheus --namespace monitoring")["data"].take();
    let job = |pattern| json!({"job_name": "mine", "static_configs": [{"targets": ["localhost:9090"]}], "relabel_configs": [{"action": "drop", "source_labels": ["job"], "regex": pattern}]});
    let before = settings();
    cluster.write_spec(&spec(control_plane, &json!({"scrapeJobs": [job("(")]})));
    cluster.keelyard("apply --yes").exits(1).says("keeps its settings").says("missing closing )");
    assert_eq!(settings(), before);

    let rules = json!([{"name": "mine", "rules": [{"record": "mine:up", "expr": "up{job=\"mine\"}"}]}]);
    cluster.change_to(&spec(
        control_plane,
        &json!({"scrapeJobs": [job("other")], "rules": rules, "blackboxExporter": false}),
    ));
    prometheus.shows("mine:up", "job", &[("mine", "1")]);
    prometheus.shows("max(max_over_time(probe_success[1h]))", "", &[("", "1")]);
    cluster.try_kubectl("get service blackbox-exporter --namespace monitoring").exits(1).says("not found");

    let answer =
        r"while read -r line && [ ${#line} -gt 1 ]; do :; done; printf 'HTTP/1.0 200 OK\r\n\r\nprobe_success 7\n'";
    let metadata = json!({"name": "blackbox-exporter", "namespace": "monitoring", "labels": {"app": "own"}});
    let container =
        json!({"name": "own", "image": TOOLBOX, "command": ["nc", "-ll", "-p", "8080", "-e", "sh", "-c", answer]});
    cluster.create(&[
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": {"app": "own"}, "ports": [{"port": 8080}]}}),
    ]);
    prometheus.shows("max(probe_success)", "", &[("", "7")]);
    cluster.kubectl("delete pod,service blackbox-exporter --namespace monitoring --now");
}
