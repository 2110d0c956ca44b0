//! The hosts provider, for existing Linux machines that are reached by SSH.
//!
//! [`Hosts`] implements `MachineProvider`; start reading at its `survey_with`. A survey gathers each host's `facts`,
//! runs the `preflight` checks on them, and probes the `flows` between the hosts. `claim` then marks each host as the
//! cluster's, and resets it when it leaves. The scripts that run on the hosts are in `scripts/`.

mod claim;
mod facts;
mod flows;
mod host_firewall;
mod observation;
mod preflight;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use keelyard_bundle::Progress;
use keelyard_model::{Blueprint, Flow};
use keelyard_provider::{Machine, MachineProvider, NodeEndpoint, NodePreload, Piggyback, ProviderConfig, Survey};
use keelyard_spec::{DesiredNode, HostsProvider, Spans};
use keelyard_ssh::{SshRoute, SshSession};

use self::claim::ReleaseResult;
use self::flows::Peer;
use self::observation::HostObservation;

/// The hosts of one cluster.
pub struct Hosts {
    cluster: ProviderConfig,
    settings: HostsProvider,
    wanted: Vec<DesiredNode>,
    addon_flows: Vec<Flow>,
    is_adopting: bool,
    sessions: Mutex<BTreeMap<(String, SshRoute), SshSession>>,
    /// The nodes that are known to be claimed. This saves an apply that has nothing to do a second SSH command.
    claimed: Mutex<BTreeSet<String>>,
}

impl Hosts {
    /// Does no I/O. Each host is connected to on first use.
    pub fn new(cluster: ProviderConfig) -> Result<Self> {
        let keelyard_spec::ProviderSpec::Hosts(settings) = cluster.spec.provider.clone() else {
            bail!("the provider of cluster {} is not `hosts`", cluster.spec.name);
        };
        let wanted = cluster.spec.nodes();
        Ok(Self {
            cluster,
            settings,
            wanted,
            addon_flows: Vec::new(),
            is_adopting: false,
            sessions: Mutex::default(),
            claimed: Mutex::default(),
        })
    }

    /// Makes the survey also probe the flows that the user's manifests and charts need.
    pub fn with_addon_flows(self, flows: &[Flow]) -> Self {
        Self { addon_flows: flows.to_vec(), ..self }
    }

    /// While a cluster is being adopted, its known hosts count as its running nodes even before they are claimed.
    pub fn adopting(self, is_adopting: bool) -> Self {
        Self { is_adopting, ..self }
    }

    /// The spec's entry for a node, since its user, key or port may have changed; else the recorded one.
    fn latest<'a>(&'a self, node: &'a DesiredNode) -> &'a DesiredNode {
        self.wanted.iter().find(|wanted| wanted.name == node.name).unwrap_or(node)
    }

    fn session(&self, node: &DesiredNode) -> Result<SshSession> {
        let host = node.host.as_ref().with_context(|| format!("the node {} has no entry in `hosts`", node.name))?;
        let key = (node.name.clone(), SshRoute::new(&self.settings, host));
        let mut sessions = lock(&self.sessions);
        if let Some(session) = sessions.get(&key) {
            return Ok(session.clone());
        }
        let session = SshSession::new(&node.name, key.1.clone())?;
        sessions.insert(key, session.clone());
        Ok(session)
    }

    async fn observe(&self, node: &DesiredNode, piggyback: Option<&Piggyback>) -> Result<HostObservation> {
        let session = self.session(node)?;
        let modules = preflight::modules::names();
        let facts = facts::gather(&session, node, &self.cluster.id, &modules, piggyback).await;
        let mut facts = facts.map_err(|error| claim::cause(&session, &error));
        if let Ok(facts) = &mut facts
            && self.is_adopting
            && self.cluster.known_nodes.iter().any(|place| place.node.name == node.name)
        {
            facts.owner.get_or_insert_with(|| self.cluster.id.clone());
            facts.is_set_up = true;
        }
        Ok(HostObservation { node: node.clone(), route: session.route().to_string(), facts })
    }

    /// Returns warnings, or fails if a new host lacks a required connection. Between hosts that are set up, it runs no
    /// command.
    async fn check_flows(
        &self,
        blueprint: &Blueprint,
        places: &[NodeEndpoint],
        observations: &[HostObservation],
    ) -> Result<Vec<String>> {
        let peers = Peer::all(&self.cluster, places, observations);
        let mut sessions = BTreeMap::new();
        for peer in &peers {
            sessions.insert(peer.name(), self.session(&peer.place.node)?);
        }
        let probed = flows::probe_all(&sessions, flows::to_probe(blueprint, &peers)).await;
        Ok([probed.warnings, flows::report(blueprint, places, &peers, &probed.closed)?].concat())
    }

    /// Returns a warning if the host is unreachable.
    async fn release(&self, node: &DesiredNode, only_as: Option<&str>) -> Result<Option<String>> {
        lock(&self.claimed).remove(&node.name);
        let latest = self.session(self.latest(node))?;
        let recorded = self.session(node)?;
        let mut result = claim::release(&latest, &self.cluster.id, only_as).await?;
        // The spec may have been pointed at another machine since.
        if !matches!(result, ReleaseResult::Released) && recorded.route() != latest.route() {
            result = claim::release(&recorded, &self.cluster.id, only_as).await?;
        }
        Ok(if let ReleaseResult::Unreachable(warning) = result { Some(warning) } else { None })
    }

    /// The host's `address`, if that is a DNS name or a NAT address at which users can reach it too.
    fn external_address(&self, place: &NodeEndpoint) -> Option<String> {
        let route = SshRoute::new(&self.settings, self.latest(&place.node).host.as_ref()?);
        let address = route.address.trim_end_matches('.').to_ascii_lowercase();
        let is_external = match address.parse::<IpAddr>() {
            Ok(ip) => ip.is_ipv4() && !ip.is_loopback() && ip != place.address,
            // A name without a dot is most likely an alias that only ssh knows.
            Err(_) => address.contains('.') && !address.contains('_'),
        };
        (is_external && route.jump.is_none()).then_some(address)
    }
}

#[async_trait]
impl MachineProvider for Hosts {
    async fn survey(&self) -> Result<Survey> {
        self.survey_with(&BTreeMap::new()).await
    }

    async fn survey_with(&self, piggybacks: &BTreeMap<String, Piggyback>) -> Result<Survey> {
        let blueprint = Blueprint::new(&self.cluster.spec, &Spans::none(), BTreeMap::new())?;
        let blueprint = blueprint.with_addon_flows(&self.addon_flows);
        let known = self.cluster.known_nodes.iter().map(|place| &place.node);
        let leaving = known.filter(|node| self.wanted.iter().all(|wanted| wanted.name != node.name));
        let observations: Vec<_> =
            self.wanted.iter().chain(leaving).map(|node| self.observe(node, piggybacks.get(&node.name))).collect();
        let observations = try_join_all(observations).await?;
        let (wanted, leaving) = observations.split_at(self.wanted.len());
        let mut survey = preflight::check(&self.cluster, &blueprint, wanted, leaving)?;
        let warnings = self.check_flows(&blueprint, &survey.node_endpoints, wanted).await?;
        survey.warnings.extend(warnings);
        for observation in wanted {
            if let Some(output) = observation.facts.as_ref().ok().and_then(|facts| facts.piggyback_output.clone()) {
                survey.piggyback_outputs.insert(observation.node.name.clone(), output);
            }
        }
        let has_claim = |observation: &&HostObservation| {
            !survey.absent.contains(&observation.node.name)
                && observation.facts.as_ref().is_ok_and(|facts| facts.name.is_some())
        };
        *lock(&self.claimed) =
            wanted.iter().filter(has_claim).map(|observation| observation.node.name.clone()).collect();
        Ok(survey)
    }

    async fn create(&self, survey: &Survey, _: &BTreeMap<String, NodePreload>, _: Arc<dyn Progress>) -> Result<()> {
        let claims = survey.node_endpoints.iter().map(|NodeEndpoint { node, .. }| async move {
            if !survey.unreachable.contains_key(&node.name) && !lock(&self.claimed).contains(&node.name) {
                claim::claim(&self.session(self.latest(node))?, &self.cluster.id).await?;
                lock(&self.claimed).insert(node.name.clone());
            }
            Ok(())
        });
        collect_or_join_errors(join_all(claims).await).map(drop)
    }

    async fn remove(&self, place: &NodeEndpoint) -> Result<Vec<String>> {
        Ok(self.release(&place.node, Some(&place.node.name)).await?.into_iter().collect())
    }

    async fn destroy(&self) -> Result<Vec<String>> {
        let known: Vec<_> = self.cluster.known_nodes.iter().map(|place| &place.node).collect();
        // An interrupted apply may have claimed the unrecorded hosts. They are released second, since one of them may
        // be a known host under a new name.
        let unrecorded = self.wanted.iter().filter(|node| known.iter().all(|known| known.name != node.name)).collect();
        let mut results = Vec::new();
        for nodes in [known, unrecorded] {
            let releases: Vec<_> = nodes.into_iter().map(|node| self.release(node, None)).collect();
            results.extend(join_all(releases).await);
        }
        Ok(collect_or_join_errors(results)?.into_iter().flatten().collect())
    }

    fn machine(&self, place: &NodeEndpoint) -> Result<Arc<dyn Machine>> {
        Ok(Arc::new(self.session(self.latest(&place.node))?))
    }

    fn api_endpoint(&self, control_plane: &NodeEndpoint) -> Option<String> {
        let vip = || self.settings.api_vip.map(|address| address.to_string());
        self.settings.api_endpoint.clone().or_else(vip).or_else(|| self.external_address(control_plane))
    }

    fn extra_api_names(&self, place: &NodeEndpoint) -> Vec<String> {
        let endpoint = self.settings.api_endpoint.as_deref().and_then(|endpoint| endpoint.split(':').next());
        let vip = self.settings.api_vip.map(|address| address.to_string());
        let names: BTreeSet<_> =
            [endpoint.map(str::to_owned), vip, self.external_address(place)].into_iter().flatten().collect();
        names.into_iter().collect()
    }
}

fn collect_or_join_errors<T>(results: Vec<Result<T>>) -> Result<Vec<T>> {
    let errors: Vec<_> = results.iter().filter_map(|result| Some(format!("{:#}", result.as_ref().err()?))).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    results.into_iter().collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
