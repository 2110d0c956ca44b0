//! Compares a cluster with what is on this machine. Changes nothing.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::PoisonError;

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;
use keelyard_engine::{Action, Change};
use keelyard_provider::{NodeEndpoint, ProviderConfig, Survey};
use keelyard_spec::{Location, ProviderSpec, Role};

use crate::context::LocalContext;
use crate::host::inotify;
use crate::network::{addresses, ports, ranges};
use crate::node::container;
use crate::preflight::{self, Requirements};
use crate::resources::{self, LocalResource, NODE, ObservedResources, ResourceState, SWITCH, UPLINK, find};
use crate::{discovery, shared_dirs};

/// A node cannot work if a directory of backups is mounted over one of these, or anywhere in those that end in a slash.
const NEEDED_BY_NODES: &str = "/bin/ /dev/ /etc/ /lib/ /lib64/ /proc/ /sbin/ /sys/ /usr/bin/ /usr/lib/ /usr/sbin/ \
    /opt/cni/ /opt/keelyard/ /var/lib/containerd/ /var/lib/etcd/ /var/lib/kubelet/ /var/lib/keelyard-node/ \
    /var/log /run";

pub fn survey(local: &LocalContext) -> Result<Survey> {
    let spec = &local.cluster.spec;
    let data = &local.layout.data;
    container::await_transitions(&local.layout.nodes());
    // Only root can observe the nodes. Other users still get the full list of what this machine lacks.
    let observed = if preflight::is_root() { resources::observe(&local.layout)? } else { ObservedResources::new() };
    let is_running = |kind, name: &str| {
        find(&observed, kind, name).is_some_and(|resource| resource.state() == ResourceState::Running)
    };
    let nodes = spec.nodes();
    let to_start = |role| nodes.iter().filter(|node| node.role == role && !is_running(NODE, &node.name)).count() as u64;
    let new_disks = nodes.iter().any(|node| address_on_disk(&observed, &node.name).is_none());
    let needs = Requirements {
        control_planes: to_start(Role::ControlPlane),
        workers: to_start(Role::Worker),
        new_disks,
        uplink: matches!(&spec.provider, ProviderSpec::Local(local) if local.uplink) && !is_running(UPLINK, &spec.name),
        node_root: new_disks && preflight::is_root() && local.cache.cached_node_root().is_none(),
    };

    let mut problems = Vec::from_iter(backups_problem(&spec.backups.to));
    problems.extend(ports::problems(&local.layout, spec.local_ports()));
    let starts_nodes = needs.control_planes + needs.workers > 0;
    if starts_nodes {
        for mount in spec.mounts() {
            if let Err(error) = shared_dirs::require_shareable_with(&mount.from, data) {
                problems.push(format!("{error:#}; put it back, or apply a spec without this mount"));
            }
        }
    }
    let result = range(local, is_running(SWITCH, &spec.name)).and_then(|(range, warning)| {
        let mut survey = compare(&local.cluster, range, &observed)?;
        survey.warnings.extend(warning);
        Ok(survey)
    });
    if result.is_err() || !problems.is_empty() || needs.uplink || starts_nodes {
        // Picking a range fails without `ip`, but the preflight check reports that more clearly.
        if let Err(error) = &result
            && crate::host::tool::find("ip").is_some()
        {
            problems.push(format!("{error:#}"));
        }
        preflight::check(data, &needs, problems)?;
    }
    let mut survey = result?;
    survey.warnings.extend(inotify::warning(needs.control_planes + needs.workers));
    if !local.layout.directory.exists() {
        survey.warnings.extend(discovery::duplicate_name_warnings(&local.layout, spec));
    }
    Ok(survey)
}

fn backups_problem(to: &Location) -> Option<String> {
    let Location::Directory(directory) = to else { return None };
    let clashes = |needed: &&str| {
        Path::new(needed).starts_with(directory) || needed.ends_with('/') && directory.starts_with(needed)
    };
    let needed = NEEDED_BY_NODES.split(' ').find(clashes)?;
    Some(format!(
        "backups.to {to} would hide the nodes' own files in {needed}: use a directory such as /var/backups/keelyard"
    ))
}

/// The nodes' range, and a warning about it.
fn range(local: &LocalContext, is_in_use: bool) -> Result<(Ipv4Net, Option<String>)> {
    let LocalContext { cluster, layout, .. } = local;
    let configured = cluster.spec.network.node_cidr;
    let claimed = ranges::claimed(layout)?;
    if let (Some(configured), Some(claimed)) = (configured, claimed) {
        ensure!(
            configured == claimed,
            "the cluster was created with network.nodeCIDR {claimed}: set it back from {configured}"
        );
    }
    let from_state = cluster.known_nodes.first().map(|place| Ipv4Net::new_assert(place.address, 24).trunc());
    match configured.or(claimed).or(from_state) {
        Some(range) if is_in_use => Ok((range, None)),
        Some(range) => Ok((range, ranges::check(range, &ranges::taken(layout)?)?)),
        None => {
            let mut reservation = local.reservation.lock().unwrap_or_else(PoisonError::into_inner);
            let reserved = match reservation.take() {
                Some(reserved) => reserved,
                None => ranges::pick(&layout.id, &cluster.spec.network, &ranges::taken(layout)?)?,
            };
            Ok((reservation.insert(reserved).range, None))
        }
    }
}

/// Returns `None` unless the node has a complete disk.
pub fn address_on_disk(observed: &ObservedResources, name: &str) -> Option<Ipv4Addr> {
    if let LocalResource::Node { address, .. } = find(observed, NODE, name)? { *address } else { None }
}

/// The known nodes that the spec lacks. They run until they are removed, since they must be drained or leave etcd.
pub fn leaving(cluster: &ProviderConfig) -> Vec<&NodeEndpoint> {
    let nodes = cluster.spec.nodes();
    cluster.known_nodes.iter().filter(|place| nodes.iter().all(|node| node.name != place.node.name)).collect()
}

fn compare(cluster: &ProviderConfig, range: Ipv4Net, observed: &ObservedResources) -> Result<Survey> {
    let ProviderConfig { id, spec, known_nodes: known } = cluster;
    let on_disk =
        observed.iter().filter_map(|item| Some((item.key.name.clone(), address_on_disk(observed, &item.key.name)?)));
    let assigned: BTreeMap<_, _> =
        on_disk.chain(known.iter().map(|place| (place.node.name.clone(), place.address))).collect();
    let nodes = spec.nodes();
    let node_addresses =
        addresses::assign(range, &Vec::from_iter(nodes.iter().map(|node| node.name.as_str())), &assigned)?;
    addresses::check_load_balancer_overlap(
        node_addresses.iter().chain(assigned.values()),
        &spec.network.load_balancer,
    )?;
    let places = nodes.into_iter().zip(node_addresses).map(|(node, address)| NodeEndpoint {
        node,
        address,
        ssh_ports: Vec::new(),
    });
    let node_cidr = spec.network.node_cidr.is_none().then_some(range);
    let mut survey = Survey { node_cidr, node_endpoints: places.collect(), ..Survey::default() };

    let desired = resources::desired(spec, range, &survey.node_endpoints);
    survey.changes = keelyard_engine::plan(&desired, observed, id)?.plan().changes.clone();
    for change in &mut survey.changes {
        let state = find(observed, &change.kind, &change.name).map(LocalResource::state);
        if state == Some(ResourceState::Stopped) {
            // A stopped resource has no settings to differ from.
            change.fields.retain(|field| field.path == "state");
        }
        let is_non_disruptive =
            change.action == Action::Update && change.fields.iter().all(|field| field.path == "uplink");
        if is_non_disruptive || matches!(state, Some(ResourceState::Stopped | ResourceState::Incomplete)) {
            change.disrupted_nodes.clear();
        }
    }

    let is_running =
        |name| find(observed, NODE, name).is_some_and(|resource| resource.state() == ResourceState::Running);
    for name in survey.node_endpoints.iter().map(|place| &place.node.name).filter(|name| !is_running(name)) {
        survey.absent.insert(name.clone());
        if known.iter().any(|place| place.node.name == *name) && address_on_disk(observed, name).is_none() {
            survey
                .warnings
                .push(format!("{name} has no disk in the data directory (KEELYARD_DATA), so it is recreated"));
        }
    }
    for name in leaving(cluster).into_iter().map(|place| &place.node.name).filter(|name| !is_running(name)) {
        if address_on_disk(observed, name).is_some() {
            survey.absent.insert(name.clone());
        } else {
            survey.unreachable.insert(name.clone(), "its disk is gone".to_owned());
        }
        if find(observed, NODE, name).is_none() {
            survey.changes.push(Change::new(Action::Delete, NODE, name));
        }
    }
    Ok(survey)
}

#[cfg(test)]
mod tests {
    use keelyard_engine::ObservedResource;

    use super::*;
    use crate::testing::{ID, spec};

    fn range() -> Ipv4Net {
        "10.200.7.0/24".parse().unwrap()
    }

    fn survey(text: &str, known: &[NodeEndpoint], existing: &[LocalResource]) -> Survey {
        let observed = existing
            .iter()
            .map(|resource| ObservedResource::from_resource(resource, Some(ID.into()), resource.clone()).unwrap())
            .collect();
        compare(&ProviderConfig { id: ID.into(), spec: spec(text), known_nodes: known.to_vec() }, range(), &observed)
            .unwrap()
    }

    fn lines(survey: &Survey) -> Vec<String> {
        let line = |change: &Change| format!("{change}{}", if change.disrupted_nodes.is_empty() { "" } else { "!" });
        let mut lines: Vec<_> = survey.changes.iter().map(line).collect();
        lines.sort();
        lines
    }

    /// The default cluster, running.
    fn running_cluster() -> (Vec<NodeEndpoint>, Vec<LocalResource>) {
        let places = survey("", &[], &[]).node_endpoints;
        let existing = resources::desired(&spec(""), range(), &places);
        (places, existing)
    }

    fn stop(resource: &mut LocalResource) {
        if let LocalResource::Node { state, settings, .. } = resource {
            *state = ResourceState::Stopped;
            *settings = None;
        }
    }

    #[test]
    fn a_new_cluster_is_all_absent_and_a_running_one_has_no_changes() {
        let new = survey("", &[], &[]);
        assert_eq!((new.changes.len(), new.absent.len(), new.node_cidr), (5, 3, Some(range())));
        let (places, existing) = running_cluster();
        let again = survey("", &places, &existing);
        assert_eq!((again.changes, again.absent, again.warnings), Default::default());
        assert_eq!(again.node_endpoints, places);
    }

    #[test]
    fn a_stopped_node_is_started_and_one_without_a_disk_is_recreated() {
        let (places, mut existing) = running_cluster();
        existing.pop();
        stop(&mut existing[2]);
        let result = survey("", &places, &existing);
        assert_eq!(lines(&result), ["create machine workers-2", "update machine control-1"]);
        assert_eq!(Vec::from_iter(result.absent), ["control-1", "workers-2"]);
        assert!(result.warnings[0].starts_with("workers-2 has no disk") && result.node_endpoints == places);
    }

    #[test]
    fn a_new_mtu_restarts_nodes_and_losing_the_uplink_does_not() {
        let (places, existing) = running_cluster();
        let changes = |text| lines(&survey(text, &places, &existing));
        assert_eq!(
            changes("provider: {local: {mtu: 1460}}")[..2],
            ["update machine control-1!", "update machine workers-1!"]
        );
        assert_eq!(
            changes("provider: {local: {uplink: false}}")[..2],
            ["delete uplink demo", "update machine control-1"]
        );
    }

    #[test]
    fn a_new_mount_restarts_every_node_and_a_new_order_none() {
        let with = |mounts: &str| format!("provider: {{local: {{mounts: [{mounts}]}}}}");
        let first = "{from: a, path: /a}";
        let second = "{from: b, path: /b}";
        let places = running_cluster().0;
        let existing = resources::desired(&spec(&with(&format!("{first}, {second}"))), range(), &places);
        assert!(survey(&with(&format!("{second}, {first}")), &places, &existing).changes.is_empty());
        let result = survey(&with(first), &places, &existing);
        assert_eq!(
            lines(&result),
            ["control-1", "workers-1", "workers-2"].map(|name| format!("update machine {name}!"))
        );
        assert_eq!(result.changes[0].fields[0].path, "mounts");
    }

    #[test]
    fn leaving_nodes_are_deleted_and_no_new_node_gets_their_addresses() {
        let (places, mut existing) = running_cluster();
        existing.pop();
        stop(&mut existing[3]);
        let result = survey("pools: [{name: control, role: control-plane}, {name: new, count: 1}]", &places, &existing);
        assert_eq!(lines(&result), ["create machine new-1", "delete machine workers-1", "delete machine workers-2"]);
        assert_eq!(result.node_endpoints[1].address, addresses::nth(range(), 6));
        assert!(result.absent.contains("workers-1") && result.unreachable.keys().eq(["workers-2"]));
    }

    #[test]
    fn ports_are_added_and_removed_without_disrupting_a_node() {
        let (places, existing) = running_cluster();
        let with = |to: u16| format!("provider: {{local: {{ports: {{host: 8080, to: {to}}}}}}}");
        assert_eq!(lines(&survey(&with(80), &places, &existing)), ["create ports demo"]);
        let existing = resources::desired(&spec(&with(80)), range(), &places);
        assert_eq!(lines(&survey(&with(81), &places, &existing)), ["update ports demo"]);
        assert_eq!(lines(&survey("", &places, &existing)), ["delete ports demo"]);
    }

    #[test]
    fn backups_may_not_hide_what_a_node_needs() {
        let is_refused = |directory: &str| backups_problem(&Location::Directory(directory.into())).is_some();
        assert!(["/", "/var", "/var/lib", "/opt", "/etc/backups", "/var/lib/etcd"].into_iter().all(is_refused));
        assert!(!["/var/backups/keelyard", "/srv", "/opt/backups", "/etcetera"].into_iter().any(is_refused));
    }
}
