//! What a node does by itself, with no keelyard running: it renews its certificates, and defragments etcd.
//!
//! A control-plane node holds the CAs, so it signs its own certificates (`control_plane`) and the workers' (`signer`).
//! A worker asks for its own (`worker`).

mod certificate_files;
mod control_plane;
mod coordination;
mod defragment;
mod restart;
mod signer;
mod state;
mod worker;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_kube::{Access, Api};
use keelyard_model::node_files::{Component, paths};
use keelyard_model::ports;
use keelyard_pki::KeyPair;
use keelyard_protocol::files::parse_versioned;
use keelyard_spec::{Lifetime, Role};
use serde::{Deserialize, Serialize};

pub use self::coordination::pause;
use self::defragment::Defragmenter;
use self::state::State;

/// The newest format of the service's files.
pub const FORMAT_VERSION: u32 = 1;
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// The service's settings, stored as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub version: u32,
    pub node: String,
    pub role: Role,
    /// The lifetime of the certificates. If it is `None`, the node renews none.
    pub lifetime: Option<Lifetime>,
    /// etcd's quota in bytes. If it is `None`, the node does not defragment.
    pub etcd_quota: Option<u64>,
    /// The static pods that a renewal restarts, each with the files that its fingerprint covers.
    pub static_pod_inputs: BTreeMap<Component, Vec<String>>,
}

impl Config {
    pub(super) fn read(path: &Path) -> Result<Self> {
        parse_versioned(&fs_err::read(path)?, FORMAT_VERSION).with_context(|| format!("cannot use {}", path.display()))
    }

    pub(super) fn check_interval(&self) -> Duration {
        self.lifetime.map_or(LONGEST_CHECK_INTERVAL, |lifetime| LONGEST_CHECK_INTERVAL.min(lifetime.duration() / 24))
    }
}

/// The result of one run of a maintenance job.
enum Outcome {
    NothingDue,
    /// The job has to wait, for this reason.
    Postponed(String),
    /// The job has done what this message says.
    Done(String),
}

/// Runs the maintenance service. It returns only if its settings cannot be read.
pub async fn run(config_file: &Path) -> Result<()> {
    let mut log = Log::default();
    let mut defragmenter = Defragmenter::default();
    loop {
        let config = Config::read(config_file)?;
        // This comes first, since a machine that was off for long can do nothing else until it has renewed.
        if let Some(lifetime) = config.lifetime {
            log.report("renewal", renew(&config, lifetime.duration()).await);
        }
        tokio::time::sleep(config.check_interval()).await;

        let config = Config::read(config_file)?;
        if let Some(lifetime) = config.lifetime
            && config.role == Role::ControlPlane
        {
            log.report("signing", signer::answer_requests(lifetime.duration()).await);
        }
        if let Some(quota) = config.etcd_quota {
            log.report("defragmentation", defragmenter.check(&config.node, quota).await);
        }
    }
}

/// Why the last attempt at a renewal failed, if it did.
pub fn renewal_failure() -> Option<String> {
    State::read().failure
}

async fn renew(config: &Config, lifetime: Duration) -> Result<Outcome> {
    let outcome = match config.role {
        Role::ControlPlane => control_plane::renew(config, lifetime).await,
        Role::Worker => worker::renew(config, lifetime).await,
    };
    let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
    let recorded = State::update(|state| state.failure = failure);
    let outcome = outcome?;
    recorded?;
    Ok(outcome)
}

/// Connects to any ready API server, through this node's proxy.
fn connect(client: &KeyPair) -> Result<Api> {
    Api::new(Access {
        server: &format!("https://{}:{}", Ipv4Addr::LOCALHOST, ports::API_PROXY.port),
        ca_pem: &fs_err::read_to_string(paths::CA)?,
        cert_pem: &client.cert,
        key_pem: &client.key,
        tls_server_name: Some("kubernetes"),
    })
}

/// The last problem of each job. A problem that repeats at every check is logged once.
#[derive(Default)]
struct Log(BTreeMap<&'static str, String>);

impl Log {
    fn report(&mut self, job: &'static str, outcome: Result<Outcome>) {
        let previous = self.0.remove(job);
        let problem = match outcome {
            Ok(Outcome::NothingDue) => return,
            Ok(Outcome::Done(what)) => return eprintln!("{what}"),
            Ok(Outcome::Postponed(reason)) => format!("{job} is postponed: {reason}"),
            Err(error) => format!("{job} failed: {error:#}"),
        };
        if previous.as_ref() != Some(&problem) {
            eprintln!("{problem}");
        }
        self.0.insert(job, problem);
    }
}
