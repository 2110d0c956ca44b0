//! Marking a host as a cluster's, and giving it back.

use anyhow::{Error, Result, anyhow};
use keelyard_model::node_files::paths;
use keelyard_provider::{Exited, Machine};

use keelyard_ssh::Session;

pub enum Release {
    Done,
    /// The host does not carry the claim, so nothing on it was touched.
    NotOurs,
    /// With a warning for the user.
    Silent(String),
}

pub async fn claim(session: &Session, cluster: &str) -> Result<()> {
    let done = session.script(include_str!("scripts/claim.sh"), &[paths::OWNER, cluster, session.name()]).await;
    done.map(drop).map_err(|error| failed("claim", session, &error))
}

/// With `node`, a host that has since become another node of the cluster is left alone.
pub async fn release(session: &Session, cluster: &str, node: Option<&str>) -> Result<Release> {
    let arguments = [paths::OWNER, paths::INSTALL, paths::NODE_PROGRAM, cluster, node.unwrap_or_default()];
    match session.script(include_str!("scripts/release.sh"), &arguments).await {
        Ok(said) if said.trim() == "released" => Ok(Release::Done),
        Ok(_) => Ok(Release::NotOurs),
        Err(error) if error.is::<Exited>() => Err(failed("reset", session, &error)),
        Err(error) => Ok(Release::Silent(format!(
            "{} ({}) was not reset: {}. Before it is used again, run `{} reset` on it",
            session.name(),
            session.route(),
            cause(session, &error),
            paths::NODE_PROGRAM
        ))),
    }
}

fn failed(verb: &str, session: &Session, error: &Error) -> Error {
    anyhow!("cannot {verb} {} ({}): {}", session.name(), session.route(), cause(session, error))
}

/// The error's words without the host's name, for a message that names the host itself.
pub fn cause(session: &Session, error: &Error) -> String {
    let (text, name) = (format!("{error:#}"), session.name());
    let openings = [
        format!("cannot reach {name} ({}): ", session.route()),
        format!("cannot reach {name}: "),
        format!("on {name}: "),
    ];
    openings.iter().find_map(|opening| text.strip_prefix(opening)).unwrap_or(&text).to_owned()
}
