//! `adopt`: creates state from the kubeadm or keelyard cluster that runs on a spec's hosts, without changing the hosts.
//!
//! This file does the I/O. [`kubeadm`] and [`rebuild`] decide, and the planner's `takeover` plans the first `apply`.

mod backup_key;
mod host;
mod kubeadm;
mod manifest;
mod node;
mod objects;
mod rebuild;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use keelyard_engine::{ClusterState, DamagedDocument, StateDocument, write_atomically};
use keelyard_protocol::backup::BackupSecretKey;
use keelyard_provider::{Machine, NodeEndpoint};
use keelyard_spec::{Overlay, Parsed, ProviderKind, Report, SourceFile, Spec, SpecContext};

pub use self::backup_key::BackupKeyChoice;
use self::host::InspectedHost;
use self::node::DiscoveredNode;
use self::objects::ClusterObjects;
use self::rebuild::KeysOnNode;
use crate::access::ApiConnection;
use crate::keys::{BackupKey, Keys};
use crate::live::store_files;
use crate::observe::CONCURRENT_INSPECTIONS;
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::{CommandContext, Downloader, PlanSummary, load, providers, refuse};

/// The result of `adopt`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AdoptOutcome {
    Kubeadm {
        /// The fields that the spec needs to keep the cluster's settings, as a YAML overlay.
        fields: String,
        /// The files that those fields name, and the directories that were created for them.
        written: Vec<PathBuf>,
    },
    /// The hosts are a keelyard cluster, and state has it again.
    Rebuilt,
    /// State had the cluster already.
    AlreadyManaged,
}

/// Adopts the cluster. The record is written last, so a run that is killed has adopted nothing and can be repeated.
pub async fn adopt(
    tools: &CommandContext,
    file: &SourceFile,
    context: &SpecContext,
    downloader: &Downloader,
    backup_key: &BackupKeyChoice,
) -> Result<AdoptOutcome> {
    let parsed = keelyard_spec::parse(file, context, None)?;
    let spec = &parsed.spec;
    if spec.provider.kind() != ProviderKind::Hosts {
        refuse!("`adopt` needs a spec with provider `hosts`, and this one has `{}`", spec.provider.kind());
    }
    let state = load::state(&spec.state, &spec.name, tools.passphrase.clone())?;
    let _lock = state.lock("adopt").await?;
    let mut command = Adoption::begin(tools, &state, file, context, downloader, &parsed).await?;

    let owner = command.owner()?;
    let stored = read_unless_damaged::<ClusterRecord>(&state).await?;
    if let Some(stored) = &stored
        && owner.as_ref() != Some(&stored.id)
        && (stored.initialized || stored.spec.provider.kind() != ProviderKind::Hosts)
        && !(stored.adopting && owner.is_none())
    {
        refuse!(
            "{} already has a cluster {}, and it is not the one on these hosts; give this spec another `name`",
            spec.state,
            spec.name
        );
    }
    let stored = stored.filter(|stored| owner.as_ref() == Some(&stored.id));
    if stored.is_some()
        && let Some(keys) = read_unless_damaged::<Keys>(&state).await?
    {
        return command.change_only_backup_key(keys, backup_key).await;
    }
    match (owner, KeysOnNode::find(&command.hosts)?) {
        (Some(id), Some(copy)) => command.rebuild(&id, copy, stored, backup_key).await,
        (owner, _) => command.take_from_kubeadm(owner, backup_key).await,
    }
}

async fn read_unless_damaged<D: StateDocument>(state: &ClusterState) -> Result<Option<D>> {
    match state.read::<D>().await {
        Err(error) if error.is::<DamagedDocument>() => Ok(None),
        read => read,
    }
}

struct Adoption<'a> {
    tools: &'a CommandContext,
    state: &'a ClusterState,
    file: &'a SourceFile,
    context: &'a SpecContext,
    downloader: &'a Downloader,
    parsed: &'a Parsed,
    /// Keyed by the host's name in the spec.
    machines: BTreeMap<String, Arc<dyn Machine>>,
    /// The hosts that are reachable.
    hosts: Vec<InspectedHost>,
    /// The error of each host that is unreachable.
    unreachable: Vec<String>,
}

impl<'a> Adoption<'a> {
    async fn begin(
        tools: &'a CommandContext,
        state: &'a ClusterState,
        file: &'a SourceFile,
        context: &'a SpecContext,
        downloader: &'a Downloader,
        parsed: &'a Parsed,
    ) -> Result<Self> {
        let spec = &parsed.spec;
        tools.step("reading the hosts");
        // Connecting to a host needs neither the cluster's id nor the node's address.
        let provider = providers::pick(&tools.cache, state, spec, &ClusterRecord::new(spec)?, None)?;
        let mut machines = BTreeMap::new();
        for node in spec.nodes() {
            let place = NodeEndpoint { node, address: Ipv4Addr::UNSPECIFIED, ssh_ports: Vec::new() };
            machines.insert(place.node.name.clone(), provider.machine(&place)?);
        }
        let reads = stream::iter(spec.nodes()).map(|node| {
            let machine = &machines[&node.name];
            InspectedHost::read(node, machine)
        });
        let mut hosts = Vec::new();
        let mut unreachable = Vec::new();
        for read in reads.buffered(CONCURRENT_INSPECTIONS).collect::<Vec<_>>().await {
            match read {
                Ok(host) => hosts.push(host),
                Err(error) => unreachable.push(format!("{error:#}")),
            }
        }
        anyhow::ensure!(hosts.iter().any(InspectedHost::is_control_plane), "{}", unreachable.join("\n"));
        Ok(Self { tools, state, file, context, downloader, parsed, machines, hosts, unreachable })
    }

    /// The id of the keelyard cluster that has claimed the hosts.
    fn owner(&self) -> Result<Option<String>> {
        let mut owned = self.hosts.iter().filter_map(|host| Some((host.name(), host.owner()?)));
        let Some((first, id)) = owned.next() else { return Ok(None) };
        if let Some((other, other_id)) = owned.find(|(_, other_id)| *other_id != id) {
            refuse!("{first} and {other} belong to different clusters, {id} and {other_id}; list the nodes of one");
        }
        Ok(Some(id.to_owned()))
    }

    async fn read_objects(&self, keys: &Keys) -> Result<ClusterObjects> {
        let control_plane = self.hosts.iter().filter(|host| host.is_control_plane());
        let machines = control_plane.map(|host| self.machines[host.name()].clone());
        let connection = ApiConnection::to_any_directly(machines, keys).await?;
        ClusterObjects::read(&connection.with_retry_timeout(self.tools.timeout)).await
    }

    /// `id` is set if an earlier takeover lost its state before it had reached a control-plane node.
    async fn take_from_kubeadm(&mut self, id: Option<String>, backup_key: &BackupKeyChoice) -> Result<AdoptOutcome> {
        let Parsed { spec, spans, .. } = self.parsed;
        anyhow::ensure!(self.unreachable.is_empty(), "{}", self.unreachable.join("\n"));
        if *backup_key != BackupKeyChoice::Keep {
            refuse!("--key and --new-backup-key are for a cluster that keelyard has made backups of; leave them out");
        }
        kubeadm::require_kubeadm_nodes(&self.hosts)?;
        let keys = kubeadm::keys::read(&self.hosts, Keys::provisional()?, Timestamp::now())?;
        self.read_named_files().await?;
        let objects = self.read_objects(&keys).await?;
        let findings = kubeadm::analyze(spec, spans, &self.hosts, &objects)?;

        let fields = findings.fields_as_yaml()?;
        let mut context = self.context.clone();
        let file = SourceFile::new("the cluster's settings", fields.clone());
        context.overlays.push(Overlay { file, directory: context.directory.clone() });
        let merged = keelyard_spec::parse(self.file, &context, None)?;
        let mut report = Report::new();
        keelyard_model::flags::check(&merged.spec, true, &merged.spans, &mut report);
        if report.has_errors() {
            return Err(report.into());
        }
        let new = ClusterRecord::new(&merged.spec)?;
        let mut record = ClusterRecord {
            id: id.unwrap_or_else(|| new.id.clone()),
            initialized: true,
            has_succeeded: true,
            adopting: true,
            adopted_endpoint: findings.endpoint_host,
            ..new
        };
        self.add_nodes(&mut record, &findings.nodes).await?;
        findings.warnings.iter().for_each(|warning| self.tools.warn(warning));
        let copies = self.missing_copies(findings.files)?;

        let name = &spec.name;
        let version = record.spec.kubernetes.version;
        self.confirm(&format!("Adopt this kubeadm cluster of Kubernetes {version} as {name}?"))?;
        let written = write_copies(copies)?;
        let loaded = load::load_after(self.file, &context, record.clone(), self.downloader).await?;
        let backup_recipient = BackupKey::read_or_generate(self.state).await?.recipient();
        let keys = Keys { backup_recipient, adopted_encryption: findings.encryption, ..keys };
        self.store(record, &keys, &loaded).await?;
        Ok(AdoptOutcome::Kubeadm { fields, written })
    }

    /// Reads in a loop, because a file that a flag names may name further files.
    async fn read_named_files(&mut self) -> Result<()> {
        for host in &mut self.hosts {
            let mut asked = BTreeSet::new();
            loop {
                let unread = &kubeadm::files::to_read(host) - &asked;
                if unread.is_empty() {
                    break;
                }
                let machine = &self.machines[host.name()];
                host.read_more(machine, &unread).await?;
                asked.extend(unread);
            }
        }
        Ok(())
    }

    /// The copies that the spec's directory does not have yet, keyed by their full path.
    fn missing_copies(&self, files: BTreeMap<PathBuf, Vec<u8>>) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        let mut missing = BTreeMap::new();
        for (path, content) in files {
            let path: PathBuf = self.context.directory.join(path).components().collect();
            match std::fs::read(&path) {
                Ok(present) if present == content => {}
                Ok(_) => refuse!("{} differs from the cluster's file of that name; move it away", path.display()),
                Err(_) => {
                    missing.insert(path, content);
                }
            }
        }
        Ok(missing)
    }

    /// `stored` is the record, if state has lost only the keys.
    async fn rebuild(
        &self,
        id: &str,
        copy: KeysOnNode,
        stored: Option<ClusterRecord>,
        choice: &BackupKeyChoice,
    ) -> Result<AdoptOutcome> {
        let spec = &self.parsed.spec;
        let keys = copy.keys.clone();
        let identity = backup_key::choose(self.tools, self.state, choice, &keys.backup_recipient).await?;
        if stored.is_some() {
            self.confirm(&format!("Take the keys of {} back from its nodes?", spec.name))?;
            self.state.write(&self.with_backup_key(keys, identity).await?).await?;
            return Ok(AdoptOutcome::Rebuilt);
        }
        let objects = self.read_objects(&keys).await.inspect_err(|error| self.tools.warn(format!("{error:#}"))).ok();
        let (mut record, nodes) = rebuild::record(spec, id, copy, &self.hosts, objects.as_ref())?;
        let loaded = load::load_after(self.file, self.context, record.clone(), self.downloader).await?;
        let running = record.spec.kubernetes.version;
        record.spec = loaded.blueprint.spec().clone();
        record.spec.kubernetes.version = running;
        self.add_nodes(&mut record, &nodes).await?;
        if let Some(objects) = objects {
            let by_name = objects.nodes.into_iter().map(|node| (keelyard_kube::node::name(&node).to_owned(), node));
            record.unmanaged_nodes = crate::planner::unmanaged_nodes(&by_name.collect(), &record);
        }
        self.unreachable.iter().for_each(|cause| self.tools.warn(cause));

        self.confirm(&format!("Rebuild the state of {} from its nodes?", spec.name))?;
        self.store(record, &self.with_backup_key(keys, identity).await?, &loaded).await?;
        Ok(AdoptOutcome::Rebuilt)
    }

    async fn change_only_backup_key(&self, keys: Keys, choice: &BackupKeyChoice) -> Result<AdoptOutcome> {
        if let Some(identity) = backup_key::choose(self.tools, self.state, choice, &keys.backup_recipient).await? {
            self.confirm(&format!("Store this key for the backups of {}?", self.parsed.spec.name))?;
            self.state.write(&self.with_backup_key(keys, Some(identity)).await?).await?;
        }
        Ok(AdoptOutcome::AlreadyManaged)
    }

    /// Stores the backup key, if there is one, and returns the keys with its recipient.
    async fn with_backup_key(&self, keys: Keys, identity: Option<BackupSecretKey>) -> Result<Keys> {
        let Some(identity) = identity else { return Ok(keys) };
        self.state.write(&BackupKey { identity: identity.expose() }).await?;
        Ok(Keys { backup_recipient: identity.recipient(), ..keys })
    }

    /// Records the nodes, and shows their preflight warnings.
    async fn add_nodes(&self, record: &mut ClusterRecord, found: &[DiscoveredNode]) -> Result<()> {
        let spec: Spec = record.spec.clone();
        let wanted = spec.nodes();
        let mut places = Vec::new();
        for found in found {
            let Some(node) = wanted.iter().find(|node| node.name == found.name).cloned() else { continue };
            let place = NodeEndpoint { node, address: found.address, ssh_ports: Vec::new() };
            if let Some(pod_range) = found.pod_range {
                record.nodes.push(NodeRecord { place: place.clone(), pod_range, stage: NodeStage::Joined });
            }
            places.push(place);
        }
        // This allocates a pod range for each node that has none.
        record.add_or_update_nodes(&places, None)?;
        record.nodes.iter_mut().for_each(|node| node.stage = NodeStage::Joined);

        let survey = providers::pick(&self.tools.cache, self.state, &spec, record, None)?.survey().await?;
        survey.warnings.iter().for_each(|warning| self.tools.warn(warning));
        let known: Vec<_> =
            survey.node_endpoints.into_iter().filter(|place| record.node(&place.node.name).is_some()).collect();
        record.add_or_update_nodes(&known, None)
    }

    fn confirm(&self, question: &str) -> Result<()> {
        self.tools.observer.confirm(question, &PlanSummary::default())
    }

    async fn store(&self, mut record: ClusterRecord, keys: &Keys, loaded: &load::LoadedSpec) -> Result<()> {
        record.addon_flows = loaded.blueprint.addon_flows().to_vec();
        self.state.write(keys).await?;
        store_files(self.state, &loaded.files).await?;
        self.state.write(&record).await
    }
}

/// Writes the copies, and returns the directories and files that it created.
/// Only their owner can read the files, because they may hold tokens.
fn write_copies(copies: BTreeMap<PathBuf, Vec<u8>>) -> Result<Vec<PathBuf>> {
    let mut written = Vec::new();
    for (path, content) in copies {
        let Some(directory) = path.parent() else { continue };
        written.extend(directory.ancestors().take_while(|directory| !directory.exists()).map(PathBuf::from));
        fs_err::create_dir_all(directory)?;
        write_atomically(&path, content, 0o600)?;
        written.push(path);
    }
    Ok(written)
}
