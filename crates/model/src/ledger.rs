//! The host-port ledger: who takes which port on which nodes, and where two would collide.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use keelyard_spec::{ObjectWarning, PortRange, Protocol, Report, Role};

use crate::catalog::Placement;
use crate::object::items;
use crate::object_findings::ObjectFindings;
use crate::object_index::{AddonObject, ObjectIndex, WorkloadPods};
use crate::workload::{ClusterNodes, NodeSet, PodCount, Workload};
use crate::{Bind, Blueprint, Object, PortClaim, ports};

pub(crate) fn build(blueprint: &Blueprint, index: &ObjectIndex, findings: &mut ObjectFindings) -> Vec<PortClaim> {
    let mut ledger = Ledger {
        cluster_nodes: &index.cluster_nodes,
        findings,
        entries: Vec::new(),
        by_port: HashMap::new(),
        ranges: Vec::new(),
        service_ports: HashMap::new(),
    };
    ledger.add_builtin_components(blueprint);
    for item in index.user_objects() {
        match &item.pods {
            Some(pods) => ledger.add_workload(item, pods),
            None => ledger.add_service(item.object, blueprint.node_ports(), || item.full_name()),
        }
    }
    ledger.entries.into_iter().map(|entry| entry.claim).collect()
}

struct LedgerEntry<'a> {
    claim: PortClaim,
    nodes: Rc<NodeSet>,
    /// `None` for a built-in component.
    workload: Option<Rc<Workload<'a>>>,
}

impl LedgerEntry<'_> {
    fn clashes_with(&self, other: &Self) -> bool {
        let workloads = self.workload.as_ref().zip(other.workload.as_ref());
        self.claim.protocol == other.claim.protocol
            && self.claim.ports.overlaps(other.claim.ports)
            && self.claim.bind.overlaps(other.claim.bind)
            && self.nodes.first_shared(&other.nodes).is_some()
            && !workloads.is_some_and(|(one, other)| one.avoids(other))
    }
}

struct Ledger<'a, 'f> {
    cluster_nodes: &'a ClusterNodes<'a>,
    findings: &'a mut ObjectFindings<'f>,
    entries: Vec<LedgerEntry<'a>>,
    /// A claim that clashes is not kept, so each list holds claims that share no node or no address, and stays short.
    by_port: HashMap<(Protocol, u16), Vec<usize>>,
    ranges: Vec<usize>,
    service_ports: HashMap<u64, &'a Object>,
}

impl<'a> Ledger<'a, '_> {
    fn add_builtin_components(&mut self, blueprint: &Blueprint) {
        let everywhere = self.cluster_nodes.pools(|_| true);
        let control_plane = self.cluster_nodes.pools(|pool| pool.role == Role::ControlPlane);
        let mut ssh: BTreeMap<u16, Vec<usize>> = BTreeMap::new();
        for (index, pool) in blueprint.spec().pools.iter().enumerate() {
            for port in blueprint.ssh_ports(pool) {
                ssh.entry(port).or_default().push(index);
            }
        }
        let ssh: Vec<_> = ssh.into_iter().map(|(port, pools)| (port, self.cluster_nodes.pools_at(pools))).collect();

        let mut add = |owner: &str, purpose: &str, protocol, ports, bind, nodes: &Rc<NodeSet>| {
            let claim = PortClaim {
                owner: owner.to_owned(),
                purpose: purpose.to_owned(),
                protocol,
                ports,
                bind,
                pools: nodes.pools.clone(),
            };
            self.add(LedgerEntry { claim, nodes: nodes.clone(), workload: None });
        };
        for component in blueprint.components() {
            let nodes = match blueprint.placement(component) {
                Placement::EveryNode => &everywhere,
                Placement::ControlPlane | Placement::WithCredentials => &control_plane,
                Placement::PodNetwork => continue,
            };
            for listener in blueprint.listeners_of(component) {
                let ports = PortRange::single(listener.port);
                add(component.name, listener.purpose, listener.protocol, ports, listener.bind, nodes);
            }
        }
        // An SSH port in the NodePort range is not refused, because it may belong to a router that forwards it.
        for (port, nodes) in ssh.iter().filter(|(port, _)| !blueprint.node_ports().contains(*port)) {
            add("sshd", ports::SSH.purpose, Protocol::Tcp, PortRange::single(*port), Bind::Any, nodes);
        }
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            add("NodePort range", "Services", protocol, blueprint.node_ports(), Bind::NodeAddress, &everywhere);
        }
    }

    fn add_workload(&mut self, item: &AddonObject, WorkloadPods { workload, nodes }: &WorkloadPods<'a>) {
        if workload.ports.is_empty() || matches!(workload.pod_count, PodCount::Replicas { count: 0, .. }) {
            return;
        }
        // A hook for an upgrade or a delete may run only once the port's other user is gone.
        if !item.object.is_sent_at_install() {
            return;
        }
        self.check_own_pods(item, workload, nodes);
        let owner = item.full_name();
        for port in &workload.ports {
            let claim = PortClaim {
                owner: owner.clone(),
                purpose: format!("{} of container {}", port.declared_as, port.container),
                protocol: port.protocol,
                ports: PortRange::single(port.number),
                bind: port.bind,
                pools: nodes.pools.clone(),
            };
            self.add(LedgerEntry { claim, nodes: nodes.clone(), workload: Some(workload.clone()) });
        }
    }

    /// Refuses a workload whose own pods would need the same port on one node.
    fn check_own_pods(&mut self, item: &AddonObject, workload: &Workload, nodes: &NodeSet) {
        let (named, rest) = workload.ports.split_at(workload.ports.len().min(5));
        let named: Vec<_> = named.iter().map(|port| format!("{}/{}", port.number, port.protocol)).collect();
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        let port = named.join(", ") + &more;
        let node_count = u64::from(nodes.len());
        let (cause, fix, is_error) = match workload.pod_count {
            PodCount::Replicas { count, .. } if count > node_count => (
                format!(
                    "has more replicas ({count}) than nodes to run on ({node_count}), and each takes {port} on its node"
                ),
                "lower replicas, add nodes, widen its selectors and tolerations, or use a Service and no host port",
                true,
            ),
            PodCount::Replicas { count, surges_first: true } if count == node_count => (
                format!("could never roll out: its surge pod needs {port}, which an old pod holds on every node"),
                "set strategy.rollingUpdate to maxSurge: 0 and maxUnavailable: 1, or strategy.type to Recreate",
                true,
            ),
            PodCount::EveryNode { surges: true } => (
                format!("could never roll out: its surge pod needs {port}, which the old pod holds"),
                "set updateStrategy.rollingUpdate to maxSurge: 0 and maxUnavailable: 1",
                true,
            ),
            PodCount::Replicas { count, surges_first }
                if (count > 1 || surges_first) && workload.may_share_a_node() =>
            {
                (
                    format!("declares no port, so two of its pods may land on one node and both take {port}"),
                    "list the port under the container's `ports`, which the scheduler reads",
                    false,
                )
            }
            _ => return,
        };
        if is_error {
            item.object.mark(self.findings.report.error(format!("{} {cause}", item.full_name())).fix(fix), "");
        } else {
            self.findings.warn(item, ObjectWarning::UndeclaredPort, cause, fix);
        }
    }

    fn add(&mut self, entry: LedgerEntry<'a>) {
        let PortClaim { protocol, ports, .. } = entry.claim;
        let is_range = ports.start != ports.end;
        let conflicting = if is_range {
            self.entries.iter().find(|other| entry.clashes_with(other))
        } else {
            let candidates = self.by_port.get(&(protocol, ports.start)).into_iter().flatten().chain(&self.ranges);
            candidates.map(|&index| &self.entries[index]).find(|other| entry.clashes_with(other))
        };
        if let Some(conflicting) = conflicting {
            let can_report = !self.findings.report.is_full() || !self.findings.report.has_errors();
            if can_report {
                report_clash(self.cluster_nodes, conflicting, &entry, self.findings.report);
            }
            return;
        }
        let list = if is_range { &mut self.ranges } else { self.by_port.entry((protocol, ports.start)).or_default() };
        list.push(self.entries.len());
        self.entries.push(entry);
    }

    /// The API server would refuse these Services, but only once the cluster is built.
    fn add_service(&mut self, object: &'a Object, range: PortRange, owner: impl Fn() -> String) {
        if (object.group(), object.kind()) != ("", "Service") {
            return;
        }
        let numbers = items(&object.value["spec"]["ports"]).iter().filter_map(|port| port["nodePort"].as_u64());
        for port in numbers.filter(|port| *port != 0).collect::<BTreeSet<_>>() {
            if !u16::try_from(port).is_ok_and(|port| range.contains(port)) {
                let finding =
                    self.findings.report.error(format!("{} asks for nodePort {port}, outside {range}", owner()));
                object.mark(finding.fix("choose a port in that range, or leave nodePort out"), "");
            } else if let Some(first) = self.service_ports.insert(port, object) {
                let finding =
                    self.findings.report.error(format!("nodePort {port} is claimed by both {first} and {}", owner()));
                object.mark(finding.fix("choose another port for one, or leave nodePort out"), "");
                first.mark(finding, "");
            }
        }
    }
}

fn report_clash(cluster_nodes: &ClusterNodes, first: &LedgerEntry, second: &LedgerEntry, report: &mut Report) {
    let port = first.claim.ports.start.max(second.claim.ports.start);
    let protocol = second.claim.protocol;
    let pool = first.nodes.first_shared(&second.nodes).map_or("", |node| cluster_nodes.pool_of(node));
    let [one, other] = [first, second].map(|entry| match entry.claim.ports {
        PortRange { start, end } if start == end => entry.claim.owner.clone(),
        range => format!("the {} {range}", entry.claim.owner),
    });
    let finding = report.error(format!("port {port}/{protocol} is claimed by both {one} and {other} on pool {pool}"));
    for entry in [second, first] {
        if let Some(workload) = &entry.workload {
            workload.object.mark(finding, &format!("takes {port} as the {}", entry.claim.purpose));
        }
    }
    finding.fix(match (&first.workload, &second.workload) {
        (Some(_), Some(_)) => "give one another port, or keep them on separate pools with a nodeSelector",
        (None, Some(_)) => "give the workload another port, or put it in the pod network behind a Service",
        _ => "move service-node-port-range or the SSH port, whichever you set",
    });
}
