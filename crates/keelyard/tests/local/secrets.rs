//! A chart's secret values on a real cluster.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::{Cluster, CommandOutput, NO_UPLINK, TOOLBOX, pools, run};

const FIRST: &str = "first-horse-battery";
const SECOND: &str = "second-horse-staple";
const FILES: &str = "-f cluster.yaml -f prod.yaml";

/// The container prints its password and exits if `broken` is set.
/// Without the probe, kubelet could report it as ready in the moment before it exits.
const TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  url: "postgres://app:{{ .Values.password }}@db"
  encoded: {{ b64enc .Values.password }}
  theme: {{ .Values.theme }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop}
      annotations: {checksum: x{{ sha256sum .Values.password }} }
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: shop
          image: {{ .Values.image }}
          command: [sh, -c, '{{ if .Values.broken }}echo "bad login $PASSWORD"; exit 1{{ else }}sleep 9999{{ end }}']
          {{- if .Values.broken }}
          readinessProbe: {tcpSocket: {port: 80}}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          env: [{name: PASSWORD, value: {{ quote .Values.password }} }]
"#;

#[track_caller]
fn without_secrets(output: CommandOutput) -> CommandOutput {
    let shown = format!("{}{}", output.out, output.err);
    let encoded = [FIRST, SECOND].map(|password| BASE64_STANDARD.encode(password));
    assert!(!shown.contains("horse") && !encoded.iter().any(|form| shown.contains(form)), "{shown}");
    output
}

#[test]
#[ignore = "needs root"]
fn a_secret_value_reaches_the_cluster_and_no_plan_log_state_or_archive() {
    let chart = format!("{{chart: chart, namespace: default, values: {{image: '{TOOLBOX}', theme: dark}}}}");
    let cluster =
        Cluster::new("secrets", &format!("{NO_UPLINK}{}addons: [{{name: shop, helm: {chart}}}]", pools(1, 0)));
    std::fs::create_dir_all(cluster.path("chart/templates")).unwrap();
    cluster.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    cluster.write("chart/templates/all.yaml", TEMPLATE);
    let write_values =
        |values| cluster.write("prod.yaml", &format!("addons: {{name: shop, helm: {{values: {values}}}}}"));
    let keelyard = |line: &str, password: Option<&str>| {
        let mut command = cluster.command(&format!("{line} {FILES} -vv"));
        without_secrets(run(command.envs(password.map(|value| ("SHOP_PASSWORD", value))), ""))
    };
    let url = || cluster.kubectl("get configmap settings -o jsonpath={.data.url}");

    write_values("{password: {fromEnv: SHOP_PASSWORD}}");
    keelyard("apply --yes", Some(FIRST)).ok();
    cluster.fetch_kubeconfig();
    assert_eq!(url(), format!("postgres://app:{FIRST}@db"));
    keelyard("plan --exit-code", Some(FIRST)).ok();
    keelyard("apply --yes", None).exits(2).says("SHOP_PASSWORD");

    let plan = keelyard("plan -o json", Some(SECOND)).json();
    let changes = plan["changes"].as_array().unwrap();
    let fields: Vec<_> = changes.iter().flat_map(|change| change["fields"].as_array().unwrap()).collect();
    assert_eq!(fields.len(), 4, "{plan:#}");
    assert!(fields.iter().all(|field| field["from"] == "(hidden)" && field["to"] == "(hidden)"), "{plan:#}");

    // With the reference gone, only the cluster knows which of its fields were secret.
    write_values("{password: public, theme: light}");
    keelyard("plan", None).ok().says("data.url").says("light");

    cluster.write("password", &format!("{SECOND}\n"));
    write_values("{password: {fromFile: password}, broken: true}");
    keelyard("apply --yes --timeout 8s", None).exits(1).says("bad login (hidden)");
    assert_eq!(url(), format!("postgres://app:{SECOND}@db"));

    std::fs::remove_file(cluster.path("password")).unwrap();
    keelyard("status", None).ok().says("default/shop");
    keelyard("diagnose --out report.tar.gz", None).ok();
    let script = "tar -xzOf report.tar.gz; find state -type f -exec cat {} +";
    let stored = run(Command::new("sh").args(["-ec", script]).current_dir(cluster.directory.path()), "").ok();
    without_secrets(stored).says("bad login (hidden)").says("fromFile");
}
