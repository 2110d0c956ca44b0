//! The options of the add-on `monitoring`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Monitoring {
    /// How long samples are kept, as Prometheus writes it: `12h`, `30d`, `1y`. Default: `15d`.
    pub retention: String,
    /// A volume for the samples. Left out, they last as long as Prometheus's pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Storage>,
    /// With `false`, probes go to your own Service `blackbox-exporter` in `monitoring`, port 8080. Default: `true`.
    pub blackbox_exporter: bool,
    /// More entries of Prometheus's `scrape_configs`.
    pub scrape_jobs: Vec<Map<String, Value>>,
    /// More groups of Prometheus's alerting and recording rules, each with `name` and `rules`.
    pub rules: Vec<Map<String, Value>>,
    /// The Alertmanagers that get the alerts, each as `host:port`.
    pub alertmanagers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Storage {
    /// The size in GiB. Default: `20`.
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    /// The StorageClass. Left out, the cluster's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
}

impl Monitoring {
    pub const NAME: &str = "monitoring";
}

impl super::Spec {
    /// The options of the built-in add-on, if the cluster has it.
    pub fn monitoring(&self) -> Option<&Monitoring> {
        self.addons.iter().find_map(|addon| addon.options.as_ref())
    }
}
