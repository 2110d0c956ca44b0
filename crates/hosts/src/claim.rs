//! Claims a host for a cluster by writing an owner file, and resets and releases it again.

use anyhow::{Error, Result, anyhow};
use keelyard_model::node_files::paths;
use keelyard_provider::{CommandFailed, Machine};
use keelyard_ssh::SshSession;

pub enum ReleaseResult {
    Released,
    /// The host does not carry the claim, so nothing on it was touched.
    NotOurs,
    /// The host could not be reached. The text is a warning for the user.
    Unreachable(String),
}

pub async fn claim(session: &SshSession, cluster: &str) -> Result<()> {
    let result = session.run_script(include_str!("scripts/claim.sh"), &[paths::OWNER, cluster, session.name()]).await;
    result.map(drop).map_err(|error| action_error("claim", session, &error))
}

/// With `node`, a host that has since become another node of the cluster is left alone.
pub async fn release(session: &SshSession, cluster: &str, node: Option<&str>) -> Result<ReleaseResult> {
    let args = [paths::OWNER, paths::INSTALL, paths::NODE_BINARY, cluster, node.unwrap_or_default()];
    match session.run_script(include_str!("scripts/release.sh"), &args).await {
        Ok(stdout) if stdout.trim() == "released" => Ok(ReleaseResult::Released),
        Ok(_) => Ok(ReleaseResult::NotOurs),
        Err(error) if error.is::<CommandFailed>() => Err(action_error("reset", session, &error)),
        Err(error) => Ok(ReleaseResult::Unreachable(format!(
            "{} ({}) was not reset: {}. Before it is used again, run `{} reset` on it",
            session.name(),
            session.route(),
            cause(session, &error),
            paths::NODE_BINARY
        ))),
    }
}

fn action_error(verb: &str, session: &SshSession, error: &Error) -> Error {
    anyhow!("cannot {verb} {} ({}): {}", session.name(), session.route(), cause(session, error))
}

/// The error's text without the host's name, for a message that names the host itself.
pub fn cause(session: &SshSession, error: &Error) -> String {
    let text = format!("{error:#}");
    let name = session.name();
    let prefixes = [
        format!("cannot reach {name} ({}): ", session.route()),
        format!("cannot reach {name}: "),
        format!("on {name}: "),
    ];
    prefixes.iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(&text).to_owned()
}
