//! Reads the options of the add-on `monitoring`. Of Prometheus's own settings, only the top-level keys are checked
//! here.

use serde_json::{Map, Value};

use super::field::Field;
use crate::syntax::{self, InvalidValue};
use crate::types::{Monitoring, MonitoringStorage};

/// The fields of a scrape job, besides those that end in `_sd_configs`.
const JOB_FIELDS: &str = "job_name scrape_interval scrape_timeout scrape_protocols fallback_scrape_protocol metrics_path \
    scheme params honor_labels honor_timestamps track_timestamps_staleness enable_compression scrape_classic_histograms \
    always_scrape_classic_histograms convert_classic_histograms_to_nhcb scrape_failure_log_file basic_auth authorization \
    oauth2 bearer_token bearer_token_file tls_config follow_redirects enable_http2 proxy_url no_proxy \
    proxy_from_environment proxy_connect_header http_headers static_configs relabel_configs metric_relabel_configs \
    body_size_limit sample_limit label_limit label_name_length_limit label_value_length_limit target_limit \
    keep_dropped_targets metric_name_validation_scheme metric_name_escaping_scheme native_histogram_bucket_limit \
    native_histogram_min_bucket_factor";
const GROUP_FIELDS: &str = "name rules interval limit query_offset labels";

pub fn options(field: &Field) -> Monitoring {
    field.object(|fields| {
        let retention = fields.get("retention").parse_with(retention);
        let volume = fields.get("storage");
        Monitoring {
            retention: retention.unwrap_or_else(|| "15d".to_owned()),
            storage: volume.node().map(|_| storage(&volume)),
            blackbox_exporter: fields.get("blackboxExporter").boolean().unwrap_or(true),
            scrape_jobs: fields
                .get("scrapeJobs")
                .list(|job| prometheus_mapping(&job, JOB_FIELDS, &["job_name"]))
                .unwrap_or_default(),
            rules: fields
                .get("rules")
                .list(|group| prometheus_mapping(&group, GROUP_FIELDS, &["name", "rules"]))
                .unwrap_or_default(),
            alertmanagers: fields.get("alertmanagers").list(|item| item.parse_with(host_and_port)).unwrap_or_default(),
        }
    })
}

fn storage(field: &Field) -> MonitoringStorage {
    field.object(|fields| MonitoringStorage {
        size_gb: fields.get("sizeGB").number(1, 65_536).unwrap_or(20),
        class: fields.get("class").text(),
    })
}

fn retention(text: &str) -> Result<String, InvalidValue> {
    let count = text.strip_suffix(['h', 'd', 'w', 'y']).filter(|count| !count.starts_with('+'));
    match count.and_then(|count| count.parse::<u16>().ok()) {
        Some(1..) => Ok(text.to_owned()),
        _ => Err(InvalidValue::new(text, "is not a duration", "write a number and h, d, w or y, such as 30d")),
    }
}

fn host_and_port(text: &str) -> Result<String, InvalidValue> {
    match text.rsplit_once(':') {
        Some((host, port)) if syntax::is_alphanumeric_with(host, ".-") && port.parse::<u16>().is_ok() => {
            Ok(text.to_owned())
        }
        _ => Err(InvalidValue::new(text, "is not a host and a port", "write it as in alertmanager.monitoring:9093")),
    }
}

fn prometheus_mapping(field: &Field, known: &'static str, required: &[&str]) -> Option<Map<String, Value>> {
    let key = |key: &str| {
        if known.split(' ').any(|name| name == key) || (required == ["job_name"] && key.ends_with("_sd_configs")) {
            return Ok(key.to_owned());
        }
        let suggestion = syntax::suggest(key, known.split(' '));
        let fix = suggestion.map_or("write it as in Prometheus's own file".to_owned(), |suggestion| {
            format!("did you mean {suggestion}?")
        });
        Err(InvalidValue::new(key, "is not a field that Prometheus has here", fix))
    };
    let found: Map<_, _> = field.map(key, |value| value.node().map(|node| node.to_json())).into_iter().collect();
    match required.iter().find(|name| !found.contains_key(**name)) {
        Some(name) => field.refuse(format_args!("it has no `{name}`"), "add that"),
        None => Some(found),
    }
}
