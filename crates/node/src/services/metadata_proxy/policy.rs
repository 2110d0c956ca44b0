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

/// The folders of `instance/` that hold the machine's own certificates and keys, as [`folded`] spells them.
const HIDDEN_FOLDERS: [&str; 4] = ["credentials", "gceworkloadcertificates", "guestattributes", "workloadidentities"];

/// The position of such a folder, after `computeMetadata/v1/instance`.
const FOLDER: usize = 3;

/// The reason why a request is denied. The messages quote nothing from the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("only GET and HEAD reach the metadata server")]
    Method,
    #[error("a request that was forwarded may not reach the metadata server")]
    Forwarded,
    #[error("the path holds a character that no metadata path has")]
    Spelling,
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
pub fn judge(path: &str, query: Option<&str>) -> Result<String, Refusal> {
    let path = percent_decode_str(path).decode_utf8().map_err(|_| Refusal::Spelling)?;
    if !path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.@".contains(c)) {
        return Err(Refusal::Spelling);
    }
    let steps = cleaned(&path);
    // Some servers drop a name's final dots.
    if steps.iter().any(|step| step.ends_with('.')) {
        return Err(Refusal::Spelling);
    }
    let parameters = parameters(query.unwrap_or_default())?;
    let folded = folded(&steps);
    let folded: Vec<&str> = folded.iter().map(String::as_str).collect();
    let inside = match steps[..] {
        [] | ["computeMetadata"] | ["computeMetadata", "v1"] => &[][..],
        ["computeMetadata", "v1", "instance" | "project" | "universe", ..] => &folded[2..],
        ["computeMetadata", "v1", ..] => return Err(Refusal::Concealed),
        _ => return Err(Refusal::OtherApi),
    };
    if is_concealed(inside) {
        return Err(Refusal::Concealed);
    }
    let is_service_account = matches!(steps[..], [_, _, "instance", "service-accounts", _]);
    // Google's client libraries read an account's address and scopes in one request.
    if parameters.iter().any(|(key, _)| *key == "recursive") && !is_service_account {
        return Err(Refusal::Recursive);
    }

    let mut target = format!("/{}", steps.join("/"));
    if path.ends_with('/') && !steps.is_empty() {
        target.push('/');
    }
    for (index, (key, value)) in parameters.iter().enumerate() {
        let separator = if index == 0 { '?' } else { '&' };
        target += &format!("{separator}{key}={value}");
    }
    Ok(target)
}

fn cleaned(path: &str) -> Vec<&str> {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()),
            _ => steps.push(step),
        }
    }
    steps
}

/// Normalizes the segments to lower case. A directory's name also loses its separators, because the server's JSON has
/// `serviceAccounts` for `service-accounts`.
fn folded(steps: &[&str]) -> Vec<String> {
    let fold = |(index, step): (usize, &&str)| match index {
        FOLDER => step.replace(['-', '_'], "").to_ascii_lowercase(),
        _ => step.to_ascii_lowercase(),
    };
    steps.iter().enumerate().map(fold).collect()
}

/// Returns each query key, with its value re-encoded.
fn parameters(query: &str) -> Result<Vec<(&'static str, String)>, Refusal> {
    let decoded = |text: &str| percent_decode_str(&text.replace('+', " ")).collect::<Vec<u8>>();
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let key = QUERY_KEYS.into_iter().find(|known| known.as_bytes() == decoded(key)).ok_or(Refusal::Query)?;
        let value = String::from_utf8(decoded(value)).map_err(|_| Refusal::Query)?;
        // A server that decodes before it splits would find another parameter in it.
        if value.contains(|c: char| c.is_control() || "&;?#%".contains(c)) {
            return Err(Refusal::Query);
        }
        Ok((key, utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string()))
    });
    pairs.collect()
}

fn is_concealed(steps: &[&str]) -> bool {
    match steps {
        [_, "attributes", name, ..] => HIDDEN_ATTRIBUTES.iter().any(|hidden| name.contains(hidden)),
        ["instance", "serviceaccounts", rest @ ..] => rest.contains(&"identity"),
        ["instance", folder, ..] => HIDDEN_FOLDERS.contains(folder),
        _ => false,
    }
}
