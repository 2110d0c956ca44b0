//! The built-in alerting rules, which cover the control plane, nodes, certificates, backups and probes.

use serde_json::{Value, json};

use crate::Blueprint;
use crate::catalog::{Placement, SYSTEM};

const CERTIFICATE_WARNING_DAYS: u64 = 30;
const CERTIFICATE_EXPIRY: &str = "keelyard_certificate_expiry_timestamp_seconds";

const CERTIFICATE_ALERT: &str = "CertificateExpiringSoon";
/// The first release's name for [`CERTIFICATE_ALERT`]. Users' routes, silences and dashboards may match on it.
const RELEASED_CERTIFICATE_ALERT: &str = "CertificateNearItsEnd";

fn alert(name: &str, severity: &str, pending_for: &str, condition: &str, summary: &str) -> Value {
    json!({
        "alert": name,
        "expr": condition,
        "for": pending_for,
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    })
}

/// Prometheus's `alert_relabel_configs`.
///
/// The certificate alert fires under two names. Alertmanager gets only the released one, so that existing routes and
/// silences still match and nobody is notified twice.
pub fn relabel_configs() -> Value {
    json!([{"action": "drop", "source_labels": ["alertname"], "regex": CERTIFICATE_ALERT}])
}

/// The threshold as PromQL. A short-lived certificate counts as expiring only in the last third of its lifetime.
fn certificate_warning_seconds(blueprint: &Blueprint) -> String {
    let third = blueprint.spec().certificates.lifetime.duration().as_secs() / 3;
    if third < CERTIFICATE_WARNING_DAYS * 86400 {
        third.to_string()
    } else {
        format!("{CERTIFICATE_WARNING_DAYS} * 86400")
    }
}

pub fn all(blueprint: &Blueprint) -> Vec<Value> {
    let control_plane =
        SYSTEM.iter().filter(|component| component.placement == Placement::ControlPlane && component.metrics.is_some());
    let job_names: Vec<&str> = control_plane.map(|component| component.name).collect();
    let jobs = job_names.join("|");
    let certificate_alert = |name: &str| {
        let condition = format!("{CERTIFICATE_EXPIRY} - time() < {}", certificate_warning_seconds(blueprint));
        let summary =
            "{{ $labels.certificate }} on {{ $labels.node }} expires soon. `keelyard certs` says what renews it.";
        alert(name, "warning", "10m", &condition, summary)
    };
    let mut alerts = vec![
        alert(
            "ControlPlaneTargetDown",
            "critical",
            "3m",
            &format!("up{{job=~\"{jobs}\"}} == 0"),
            "{{ $labels.job }} on {{ $labels.node }} does not answer.",
        ),
        alert(
            "EtcdWithoutLeader",
            "critical",
            "1m",
            "etcd_server_has_leader == 0",
            "etcd on {{ $labels.node }} has no leader.",
        ),
        alert(
            "NodeNotReady",
            "warning",
            "5m",
            "sum(max by (zone) (node_collector_unhealthy_nodes_in_zone)) > 0",
            "Nodes that are not Ready: {{ $value }}. `keelyard status` names them.",
        ),
        certificate_alert(CERTIFICATE_ALERT),
        certificate_alert(RELEASED_CERTIFICATE_ALERT),
        alert(
            "ProbeFailing",
            "warning",
            "3m",
            "probe_success == 0",
            "{{ $labels.instance }} does not answer its probe.",
        ),
    ];
    // A cluster that renews its own certificates may go unattended for years, but its nodes cannot renew the CAs.
    if blueprint.spec().certificates.auto_renew {
        let condition = format!("min({CERTIFICATE_EXPIRY}{{certificate=~\".*ca[.]crt\"}}) - time() < 365 * 86400");
        let summary = "A CA of the cluster expires within a year. `keelyard rotate ca` replaces the CAs.";
        alerts.push(alert("CertificateAuthorityExpiringSoon", "warning", "10m", &condition, summary));
    }
    if let Some(every) = blueprint.spec().backups.every.interval().map(|every| every.as_secs()) {
        // The alert waits for a whole period, because a new cluster has no backup until the first one is over.
        let last = "max(keelyard_backup_last_success_timestamp_seconds)";
        let condition = format!("time() - {last} > {every} or absent({last})");
        let summary = "No backup has succeeded for two periods. `keelyard status` says why.";
        alerts.push(alert("BackupOverdue", "warning", &format!("{}s", every + 300), &condition, summary));
    }
    alerts
}
