//! The worker's side of a join. It tries once, and its systemd unit restarts it until it succeeds.

mod client;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use keelyard_engine::write_atomically;
use keelyard_model::node_files::paths;
use keelyard_model::user_data::JOINED_MARKER;
use keelyard_pki::{KeyPair, SigningRequest};
use keelyard_protocol::files::unless_missing;
use keelyard_protocol::identity::{self, NodeIdentity};
use keelyard_protocol::{Converge, ConvergeMode, LeafCertificate, NodeSetup, Phase, PhaseSelection, renewal};

pub use self::client::JoinClient;
use super::proof::{self, Environment};
use super::{JoinClaim, JoinRequest, JoinResponse};
use crate::machine::files::{PUBLIC, SECRET};
use crate::machine::{kernel, node_lock};
use crate::phases;

const CLIENT_KEY: &str = "client.key";
const SERVING_KEY: &str = "serving.key";
/// The file name under which the loader script stores this binary.
const BINARY: &str = "keelyard-node";

/// Joins the cluster. `directory` is the loader's working directory, which only root can read.
pub async fn run(client: JoinClient, directory: &Path) -> Result<()> {
    // A keelyard command that finds the new Node and logs in must wait until the node is set up.
    let _lock = node_lock::acquire()?;
    // The phases write this file last. It exists if keelyard has finished an earlier attempt over SSH.
    if !Path::new(paths::KUBELET_INSTANCE_CONFIG).exists() {
        let worker = Worker { client, directory: directory.to_owned(), environment: Environment::from_process() };
        let grant = worker.client.join(&worker.join_request().await?).await?;
        worker.store_own_binary(&grant.binary_digest)?;
        let setup = worker.setup(grant)?;
        for sha256 in setup.binaries.values().chain(setup.archives()) {
            worker.client.download(sha256, Path::new(paths::STORE)).await?;
        }
        let name = setup.node.name.clone();
        let phases = PhaseSelection::all().without(&[Phase::Tidy]);
        phases::converge(Converge { setup, phases, mode: ConvergeMode::Start, etcd: None, redetect_cri_socket: false })
            .await?;
        eprintln!("joined as {name}");
    }
    for file in [CLIENT_KEY, SERVING_KEY, BINARY] {
        unless_missing(fs_err::remove_file(directory.join(file)))?;
    }
    write_atomically(directory.join(JOINED_MARKER), "", PUBLIC)
}

pub struct Worker {
    pub client: JoinClient,
    /// This keeps the keys between attempts, because a Node's name stays bound to the keys that first claimed it.
    pub directory: PathBuf,
    pub environment: Environment,
}

impl Worker {
    pub async fn join_request(&self) -> Result<JoinRequest> {
        let prover = proof::for_cloud(&self.client.cloud().await?, &self.environment)?;
        let user = identity::user(&prover.node_name().await?);
        let claim = JoinClaim {
            made_at: Timestamp::now(),
            client_request: SigningRequest::create_pem(&self.key(CLIENT_KEY)?, &user)?,
            serving_request: SigningRequest::create_pem(&self.key(SERVING_KEY)?, &user)?,
            cpus: std::thread::available_parallelism()?.get(),
            memory_bytes: kernel::memory_bytes(),
        };
        let proof = prover.create(&self.client.binding(&claim)).await?;
        Ok(JoinRequest { claim, proof })
    }

    /// Builds the same setup that keelyard would send to this node over SSH.
    pub fn setup(&self, grant: JoinResponse) -> Result<NodeSetup> {
        // serde's error message is left out, because it may quote a password.
        let mut setup: NodeSetup =
            serde_json::from_value(grant.setup).map_err(|_| anyhow!("cannot read the pool's settings"))?;
        let leaf = |cert, key, chain| {
            anyhow::Ok(LeafCertificate {
                pair: KeyPair { cert, key: self.key(key)? },
                signer: grant.signer.clone(),
                chain,
            })
        };
        let serving = leaf(grant.serving_certificate, SERVING_KEY, grant.chain)?;
        let client = leaf(grant.client_certificate, CLIENT_KEY, String::new())?;
        let identity = NodeIdentity { name: &grant.name, address: grant.address };
        setup.credentials = identity.credentials(&grant.cluster_name, &grant.trust, serving, client);
        if let Some(certificate) = grant.renewal_certificate {
            setup.credentials.push(renewal::credential(leaf(certificate, CLIENT_KEY, String::new())?));
        }
        let node = &mut setup.node;
        node.name = grant.name;
        node.address = grant.address;
        node.pod_range = grant.pod_range;
        node.cloud.as_mut().context("the pool's settings do not name a cloud")?.provider_id = grant.provider_id;
        Ok(setup)
    }

    fn key(&self, file: &str) -> Result<String> {
        let path = self.directory.join(file);
        if !path.exists() {
            write_atomically(&path, SigningRequest::generate_key()?, SECRET)?;
        }
        Ok(fs_err::read_to_string(path)?)
    }

    /// Copies this binary into the store. During an upgrade, the loader may have downloaded another version from
    /// another control-plane node.
    fn store_own_binary(&self, sha256: &str) -> Result<()> {
        let binary = fs_err::read(self.directory.join(BINARY))?;
        ensure!(
            super::sha256(&binary) == sha256,
            "the pool's settings need another version of keelyard-node; the next attempt will download it"
        );
        fs_err::create_dir_all(paths::STORE)?;
        write_atomically(Path::new(&paths::stored(sha256)), binary, client::EXECUTABLE)
    }
}
