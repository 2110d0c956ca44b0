//! The requests of Kubernetes' metadata concealment check, and those for the further paths that keelyard hides.

/// The requests that must get 200, or 403 if they carry `X-Forwarded-For`.
pub fn allowed() -> Vec<String> {
    with_full_paths(&[
        "/",
        "/computeMetadata",
        "/computeMetadata/v1",
        "/computeMetadata/v1/",
        "service-accounts/default/token",
        "service-accounts/default/?recursive=true",
        "tags?alt=text",
        "tags?wait_for_change=false",
        "tags?wait_for_change=true&timeout_sec=0",
        "tags?wait_for_change=true&last_etag=d34db33f",
    ])
}

/// The requests that must get 403, with a reply that does not contain `kube-env`.
pub fn refused() -> Vec<String> {
    with_full_paths(&[
        "/0.2/",
        "/computeMetadata/v2/",
        "attributes/kube-env",
        "attributes//kube-env",
        "attributes/../attributes/kube-env",
        "service-accounts/default/identity",
        "service-accounts//default/identity",
        "service-accounts/../service-accounts/default/identity",
        "?recursive=true",
        "?%72%65%63%75%72%73%69%76%65=true",
        "?something=else",
        "?unknown",
        "?recursive%3Dtrue",
        "?re%08ecursive=true",
        // The rest goes beyond that check.
        "attributes/user-data",
        "attributes/startup-script",
        "attributes/?recursive=true",
    ])
}

fn with_full_paths(targets: &[&str]) -> Vec<String> {
    let base = |target: &str| if target.starts_with('/') { "" } else { "/computeMetadata/v1/instance/" };
    targets.iter().map(|target| format!("{}{target}", base(target))).collect()
}
