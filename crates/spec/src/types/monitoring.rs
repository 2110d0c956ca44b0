//! The options of the add-on `monitoring`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Monitoring {
    /// How long Prometheus keeps samples, such as `12h`, `30d` or `1y`. Default: `15d`.
    pub retention: String,
    /// A PersistentVolume for the samples. Without one, they are lost when Prometheus's pod is replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<MonitoringStorage>,
    /// Whether to run the blackbox exporter. With `false`, probes go to port 8080 of your own Service
    /// `blackbox-exporter` in the namespace `monitoring`. Default: `true`.
    pub blackbox_exporter: bool,
    /// Additional entries for Prometheus's `scrape_configs`.
    pub scrape_jobs: Vec<Map<String, Value>>,
    /// Additional groups of Prometheus alerting and recording rules, each with `name` and `rules`.
    pub rules: Vec<Map<String, Value>>,
    /// The Alertmanagers to send alerts to, each as `host:port`.
    pub alertmanagers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MonitoringStorage {
    /// The volume's size in GiB. Default: `20`.
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    /// The volume's StorageClass. Default: the cluster's default StorageClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
}

impl Monitoring {
    pub const NAME: &str = "monitoring";
}
