//! Sets up the join service on a control-plane node.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use keelyard_engine::Action;
use keelyard_model::node_files::{paths, units};
use keelyard_model::ports;
use keelyard_protocol::join::{FORMAT_VERSION, JoinOffer, JoinServiceConfig};

use super::run::PhaseRun;
use super::{proxy, unit};
use crate::machine::files::SECRET;

pub fn serve(run: &mut PhaseRun) -> Result<()> {
    let setup = run.setup;
    let Some(join) = &setup.join else {
        unit::remove(run, units::JOIN_SERVICE)?;
        return [paths::JOIN_CONFIG, paths::JOIN_OFFER].into_iter().try_for_each(|path| run.remove(path));
    };
    let missing_before = run.outcome.missing_blobs.len();
    for sha256 in join.offer.blobs() {
        run.blob(sha256)?;
    }
    if run.outcome.missing_blobs.len() > missing_before {
        run.record_change(Some(Action::Create), "bundle", "for workers", Vec::new());
    }
    let config = JoinServiceConfig {
        version: FORMAT_VERSION,
        cluster_id: join.cluster_id.clone(),
        authority: join.authority.clone(),
        cloud: join.cloud.clone(),
        // The service listens on every address, because GCE's load balancer forwards packets with its own as the
        // destination.
        listen: (Ipv4Addr::UNSPECIFIED, ports::JOIN.port).into(),
        api_server: format!("https://{}:{}", Ipv4Addr::LOCALHOST, ports::API_PROXY.port),
        offer: paths::JOIN_OFFER.into(),
        store: paths::STORE.into(),
    };
    run.put(paths::JOIN_OFFER, serde_json::to_string_pretty(&join.offer)?, SECRET)?;
    run.put(paths::JOIN_CONFIG, serde_json::to_string_pretty(&config)?, SECRET)?;
    unit::install(run, units::JOIN_SERVICE, &units::join_service())?;
    let mut inputs = vec![paths::NODE_BINARY.to_owned(), paths::JOIN_CONFIG.to_owned()];
    inputs.extend(proxy::configure(run, units::JOIN_SERVICE)?);
    unit::start_if_needed(run, units::JOIN_SERVICE, &inputs, false).map(drop)
}

/// Returns the blobs that the store must keep for workers: those in the current offer, and those in the next.
pub fn offered_blobs(run: &PhaseRun) -> BTreeSet<String> {
    let present = JoinOffer::read(Path::new(paths::JOIN_OFFER)).ok();
    let offers = present.iter().chain(run.setup.join.as_ref().map(|join| &join.offer));
    offers.flat_map(JoinOffer::blobs).map(str::to_owned).collect()
}
