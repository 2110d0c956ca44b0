//! The deprecated APIs that clients have asked an API server for, as its metrics record them.

use anyhow::Result;

use crate::Api;

const METRIC: &str = "apiserver_requested_deprecated_apis{";

/// A resource in an API version that some release of Kubernetes removes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeprecatedApi {
    /// Such as `flowcontrol.apiserver.k8s.io/v1beta3`.
    pub api_version: String,
    pub resource: String,
    /// The first minor version of Kubernetes that does not serve it.
    pub removed_in_minor: u32,
}

impl Api {
    /// The deprecated APIs that were requested from this one API server since it started.
    pub async fn requested_deprecated_apis(&self) -> Result<Vec<DeprecatedApi>> {
        Ok(self.get_raw("/metrics").await?.lines().filter_map(parse).collect())
    }
}

/// `None` for a line of another metric, and for an API whose removal is not planned.
fn parse(line: &str) -> Option<DeprecatedApi> {
    // The labels hold names of groups and resources, so they have no commas, quotes or braces.
    let (labels, _) = line.strip_prefix(METRIC)?.split_once('}')?;
    let label = |wanted: &str| {
        let (_, value) =
            labels.split(',').filter_map(|label| label.split_once('=')).find(|(name, _)| *name == wanted)?;
        Some(value.trim_matches('"'))
    };
    let api_version = match label("group")? {
        "" => label("version")?.to_owned(),
        group => format!("{group}/{}", label("version")?),
    };
    let removed_in_minor = label("removed_release")?.strip_prefix("1.")?.parse().ok()?;
    Some(DeprecatedApi { api_version, resource: label("resource")?.to_owned(), removed_in_minor })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_apis_with_a_planned_removal_are_read() {
        let metrics = r#"
# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="a.io",removed_release="1.32",resource="bs",subresource="",version="v1beta3"} 1
apiserver_request_total{group="a.io",resource="bs",version="v1beta3"} 7
"#;
        let expected =
            DeprecatedApi { api_version: "a.io/v1beta3".into(), resource: "bs".into(), removed_in_minor: 32 };
        assert_eq!(metrics.lines().filter_map(parse).collect::<Vec<_>>(), [expected]);
    }
}
