//! Warns before an upgrade about the APIs that clients still use, and that the new version no longer serves.
//!
//! It refuses nothing: an API server remembers a request until it restarts, also after the client was corrected.

use std::collections::BTreeSet;

use keelyard_spec::Version;

use super::context::PlanContext;
use super::schedule::Schedule;
use crate::snapshot::DeprecatedApiRequests;

pub fn warn(cx: &PlanContext, schedule: &mut Schedule) {
    if let Some(api) = &cx.snapshot.api {
        for warning in warnings(&api.deprecated_requests, cx.spec().kubernetes.version) {
            schedule.warn(warning);
        }
    }
}

fn warnings(requests: &DeprecatedApiRequests, version: Version) -> Vec<String> {
    let requested = requests.values().flatten().flatten();
    let removed: BTreeSet<_> = requested.filter(|api| api.removed_in_minor <= version.minor).collect();
    let mut warnings = Vec::new();
    for api in removed {
        warnings.push(format!(
            "Kubernetes {version} no longer serves {} in {}, which a client has requested since the API server last \
             started. Move that client to a newer API version before you upgrade. With `kubernetes.audit`, its \
             requests are logged with the annotation k8s.io/removed-release",
            api.resource, api.api_version
        ));
    }
    for (node, reply) in requests {
        if let Err(error) = reply {
            warnings.push(format!("the API server on {node} did not say which removed APIs are still in use: {error}"));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use keelyard_kube::DeprecatedApi;

    use super::*;

    fn api(resource: &str, removed_in_minor: u32) -> DeprecatedApi {
        DeprecatedApi { api_version: "a.io/v1beta1".into(), resource: resource.into(), removed_in_minor }
    }

    #[test]
    fn each_removed_api_is_named_once_whichever_servers_were_asked_for_it() {
        let requests = DeprecatedApiRequests::from([
            ("control-1".to_owned(), Ok(vec![api("everywhere", 34), api("later", 35)])),
            ("control-2".to_owned(), Ok(vec![api("everywhere", 34), api("here", 34)])),
            ("control-3".to_owned(), Err("no route to host".to_owned())),
        ]);
        let warnings = warnings(&requests, Version::new(1, 34, 3));
        let expected = ["serves everywhere in a.io/v1beta1", "serves here in a.io/v1beta1", "control-3 did not say"];
        assert_eq!(warnings.len(), expected.len(), "{warnings:?}");
        for (warning, words) in warnings.iter().zip(expected) {
            assert!(warning.contains(words), "{warning}");
        }
    }
}
