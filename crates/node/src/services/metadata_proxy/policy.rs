//! Decides which requests a pod may send to GCE's metadata server.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const QUERY_KEYS: [&str; 11] = [
    "alt",
    "audience",
    "format",
    "last_etag",
    "licenses",
    "recursive",
    "scope",
    "scopes",
    "service_account",
    "timeout_sec",
    "wait_for_change",
];

/// An attribute is hidden if its name contains one of these, which also covers names such as `startup-script-url`.
const HIDDEN_ATTRIBUTES: [&str; 7] =
    ["kube-env", "kubeconfig", "user-data", "startup-script", "shutdown-script", "ssh-keys", "sshkeys"];

/// The directories of `instance/` that hold the machine's own certificates and keys, as [`normalized`] spells them.
const HIDDEN_DIRECTORIES: [&str; 4] =
    ["credentials", "gceworkloadcertificates", "guestattributes", "workloadidentities"];

/// The position of such a directory, after `computeMetadata/v1/instance`.
const DIRECTORY: usize = 3;

/// The reason why a request is denied. The messages quote nothing from the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DenyReason {
    #[error("only GET and HEAD reach the metadata server")]
    Method,
    #[error("a request that was forwarded may not reach the metadata server")]
    Forwarded,
    #[error("the path holds a character that no metadata path has")]
    InvalidPath,
    #[error("the query has an unknown parameter, or a value that no parameter takes")]
    Query,
    #[error("recursive listings are concealed, except that of one service account")]
    Recursive,
    #[error("this metadata is concealed")]
    Concealed,
    #[error("only /computeMetadata/v1 is served")]
    OtherApi,
}

/// Checks a request, and returns the path and query to send upstream. They are rebuilt from the checked parts, so the
/// server cannot interpret them differently.
pub fn sanitize_request(path: &str, query: Option<&str>) -> Result<String, DenyReason> {
    let path = percent_decode_str(path).decode_utf8().map_err(|_| DenyReason::InvalidPath)?;
    if !path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.@".contains(c)) {
        return Err(DenyReason::InvalidPath);
    }
    let segments = cleaned(&path);
    // Some servers drop a name's final dots.
    if segments.iter().any(|segment| segment.ends_with('.')) {
        return Err(DenyReason::InvalidPath);
    }
    let parameters = parameters(query.unwrap_or_default())?;
    let normalized = normalized(&segments);
    let normalized: Vec<&str> = normalized.iter().map(String::as_str).collect();
    let inside = match segments[..] {
        [] | ["computeMetadata"] | ["computeMetadata", "v1"] => &[][..],
        ["computeMetadata", "v1", "instance" | "project" | "universe", ..] => &normalized[2..],
        ["computeMetadata", "v1", ..] => return Err(DenyReason::Concealed),
        _ => return Err(DenyReason::OtherApi),
    };
    if is_concealed(inside) {
        return Err(DenyReason::Concealed);
    }
    let is_service_account = matches!(segments[..], [_, _, "instance", "service-accounts", _]);
    // Google's client libraries read an account's address and scopes in one request.
    if parameters.iter().any(|(key, _)| *key == "recursive") && !is_service_account {
        return Err(DenyReason::Recursive);
    }

    let mut target = format!("/{}", segments.join("/"));
    if path.ends_with('/') && !segments.is_empty() {
        target.push('/');
    }
    for (index, (key, value)) in parameters.iter().enumerate() {
        let separator = if index == 0 { '?' } else { '&' };
        target += &format!("{separator}{key}={value}");
    }
    Ok(target)
}

fn cleaned(path: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments
}

/// Normalizes the segments to lower case. A directory's name also loses its separators, because the server's JSON has
/// `serviceAccounts` for `service-accounts`.
fn normalized(segments: &[&str]) -> Vec<String> {
    let normalize = |(index, segment): (usize, &&str)| match index {
        DIRECTORY => segment.replace(['-', '_'], "").to_ascii_lowercase(),
        _ => segment.to_ascii_lowercase(),
    };
    segments.iter().enumerate().map(normalize).collect()
}

/// Returns each query key, with its value re-encoded.
fn parameters(query: &str) -> Result<Vec<(&'static str, String)>, DenyReason> {
    let decoded = |text: &str| percent_decode_str(&text.replace('+', " ")).collect::<Vec<u8>>();
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let key = QUERY_KEYS.into_iter().find(|known| known.as_bytes() == decoded(key)).ok_or(DenyReason::Query)?;
        let value = String::from_utf8(decoded(value)).map_err(|_| DenyReason::Query)?;
        // A server that decodes before it splits would find another parameter in it.
        if value.contains(|c: char| c.is_control() || "&;?#%".contains(c)) {
            return Err(DenyReason::Query);
        }
        Ok((key, utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string()))
    });
    pairs.collect()
}

fn is_concealed(segments: &[&str]) -> bool {
    match segments {
        [_, "attributes", name, ..] => HIDDEN_ATTRIBUTES.iter().any(|hidden| name.contains(hidden)),
        ["instance", "serviceaccounts", rest @ ..] => rest.contains(&"identity"),
        ["instance", directory, ..] => HIDDEN_DIRECTORIES.contains(directory),
        _ => false,
    }
}
