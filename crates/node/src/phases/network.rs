//! Sets up the node's firewall, metadata redirect, API proxy, API VIP and pod network.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use keelyard_engine::Action;
use keelyard_model::node_files::{metadata, paths, units};
use keelyard_model::{firewall, ports};
use keelyard_spec::Role;

use super::run::PhaseRun;
use super::{agent, host_settings, unit};
use crate::machine::files::{PUBLIC, list_directory};
use crate::machine::{network, systemd};
use crate::services::{api_proxy, api_vip, pod_network};

pub fn firewall(run: &mut PhaseRun) -> Result<()> {
    let Some(script) = &run.setup.firewall else {
        if run.disk.read(paths::FIREWALL)?.is_some() {
            run.remove(&drop_in_path("firewall"))?;
            if let Some(permit) = run.permit() {
                network::run_nft_script(permit, &firewall::removal())?;
            }
            unit::remove(run, units::FIREWALL)?;
            run.remove(paths::FIREWALL)?;
        }
        return Ok(());
    };
    run.put_with_diff(paths::FIREWALL, script, PUBLIC)?;
    unit::install(run, units::FIREWALL, &units::firewall())?;
    keep_loaded(run, "firewall", firewall::TABLE, paths::FIREWALL, script)
}

/// Loads the rules that redirect pods' metadata requests. kubelet's unit also loads them before each start.
pub fn metadata_redirect(run: &mut PhaseRun) -> Result<()> {
    let Some(script) = metadata::of(&run.setup.node) else {
        run.remove(&drop_in_path("redirect"))?;
        if run.disk.read(paths::METADATA_REDIRECT)?.is_some()
            && let Some(permit) = run.permit()
        {
            network::run_nft_script(permit, &metadata::removal())?;
        }
        return run.remove(paths::METADATA_REDIRECT);
    };
    run.put_with_diff(paths::METADATA_REDIRECT, &script, PUBLIC)?;
    keep_loaded(run, "redirect", metadata::TABLE, paths::METADATA_REDIRECT, &script)
}

fn drop_in_path(kind: &str) -> String {
    format!("{}.d/keelyard-{kind}.conf", systemd::unit_path(units::NFTABLES))
}

/// Loads the script in `file`, unless the kernel's table is unchanged since the last load. A drop-in makes
/// nftables.service load it too.
fn keep_loaded(run: &mut PhaseRun, kind: &str, table: &str, file: &str, script: &str) -> Result<()> {
    let drop_in_path = drop_in_path(kind);
    let drop_in = units::nftables_drop_in(file);
    let drop_in_is_new = run.disk.text(&drop_in_path)?.as_ref() != Some(&drop_in);
    run.put_with_diff(&drop_in_path, &drop_in, PUBLIC)?;
    let as_loaded = format!("{}/{kind}-as-loaded", paths::NODE_STATE);
    // nft prints a table in its own format, so drift shows only against the listing taken just after loading.
    let state = || format!("{script}{drop_in}{}", network::loaded_table(table).unwrap_or_default());
    let before = run.disk.text(&as_loaded)?;
    if drop_in_is_new || before.as_ref().is_none_or(|before| *before != state()) {
        if let Some(permit) = run.permit() {
            network::load_rules(permit, file)?;
            systemd::load_drop_in(permit, units::NFTABLES, &drop_in_path)?;
            run.disk.put(&as_loaded, state(), PUBLIC)?;
        }
        let action = if before.is_some() { Action::Update } else { Action::Create };
        run.record_change(Some(action), kind, table, Vec::new());
    }
    Ok(())
}

pub fn api_proxy(run: &mut PhaseRun) -> Result<()> {
    let node = &run.setup.node;
    let api = |address: &Ipv4Addr| SocketAddr::from((*address, ports::API_SERVER.port));
    let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let own = (node.role == Role::ControlPlane).then(|| api(&node.address));
    let backends = run.setup.api_servers.iter().map(api).collect();
    let mut listeners =
        vec![api_proxy::Listener { address: loopback(ports::API_PROXY.port), backends, preferred: own }];
    if let Some(own) = own {
        listeners.push(api_proxy::Listener {
            address: loopback(ports::API_PROXY_OWN.port),
            backends: vec![own],
            preferred: None,
        });
    }
    let config = serde_json::to_string_pretty(&api_proxy::Config::new(paths::CA, listeners))?;
    run.put_with_diff(paths::API_PROXY_CONFIG, &config, PUBLIC)?;
    unit::install(run, units::API_PROXY, &units::api_proxy())?;
    unit::keep_running(run, units::API_PROXY, &[paths::NODE_BINARY])?;
    api_vip(run)
}

/// The VIP has its own service, because the API proxy runs without any capability.
fn api_vip(run: &mut PhaseRun) -> Result<()> {
    let Some(address) = run.setup.api_vip else {
        unit::remove(run, units::API_VIP)?;
        return run.remove(paths::API_VIP_CONFIG);
    };
    let own = run.setup.node.address;
    let config = api_vip::Config {
        version: api_vip::CONFIG_VERSION,
        address,
        api_server: (own, ports::API_SERVER.port).into(),
        ca_file: paths::CA.into(),
        own,
        members: run.setup.api_servers.iter().copied().collect(),
    };
    run.put_with_diff(paths::API_VIP_CONFIG, &serde_json::to_string_pretty(&config)?, PUBLIC)?;
    unit::install(run, units::API_VIP, &units::api_vip())?;
    unit::keep_running(run, units::API_VIP, &[paths::NODE_BINARY])
}

/// Sets up the pod network, so that the node is Ready as soon as kubelet starts. From then on the agent maintains it.
pub async fn pod_network(run: &mut PhaseRun<'_>) -> Result<()> {
    host_settings::converge(run)?;
    run.disk.create_directory(paths::CNI_CONFIG)?;
    builtin_network(run).await?;
    agent::converge(run)
}

async fn builtin_network(run: &mut PhaseRun<'_>) -> Result<()> {
    let Some(port) = run.setup.builtin_port else { return Ok(()) };
    let settings = &run.setup.node.network;
    let network =
        pod_network::PodNetworkConfig { pod_cidr: settings.pod_cidr, service_cidr: settings.service_cidr, port };
    let enforces_policies = settings.enforces_policies();
    run.put(paths::POD_NETWORK, serde_json::to_string_pretty(&pod_network::BootConfig::new(network))?, PUBLIC)?;
    if enforces_policies {
        run.put(paths::NETWORK_POLICY, format!("{}\n", network.pod_cidr), PUBLIC)?;
    } else {
        run.remove(paths::NETWORK_POLICY)?;
    }
    if list_directory(paths::CNI_CONFIG).iter().any(|file| file.to_string_lossy().contains("keelyard")) {
        return Ok(());
    }
    if let Some(permit) = run.permit() {
        let node = &run.setup.node;
        let own = pod_network::Peer { address: node.address, pod_cidr: node.pod_range };
        pod_network::set_up_node(permit, &mut run.disk.journal, own, &network, enforces_policies).await?;
    }
    run.record_change(Some(Action::Create), "pod-network", pod_network::DEVICE, Vec::new());
    Ok(())
}
