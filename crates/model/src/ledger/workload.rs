//! The host ports that a workload's pods take, and how many pods there are.

use std::collections::HashMap;
use std::net::IpAddr;

use keelyard_spec::Protocol;

use super::field::{Field, Flaw};
use super::selector::{Aversion, Scheduling};
use crate::{Bind, Object};

const PROBE: &str = "probe port";

pub(crate) struct Workload<'a> {
    pub object: &'a Object,
    pub shape: Shape,
    pub ports: Vec<HostPort<'a>>,
    pub scheduling: Scheduling<'a>,
    pub is_in_host_network: bool,
    /// Those of its pods.
    pub labels: Vec<(&'a str, &'a str)>,
    namespace: &'a str,
    aversions: Vec<Aversion<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// `surges_first`: a rollout stops no old pod before a new one is ready.
    Replicas {
        count: u64,
        surges_first: bool,
    },
    EveryNode {
        surges: bool,
    },
    /// A Job's pods, which wait their turn for a port.
    Queue,
}

pub(crate) struct HostPort<'a> {
    pub number: u16,
    pub protocol: Protocol,
    pub bind: Bind,
    pub container: &'a str,
    pub seen_as: &'static str,
    /// Whether its container ends before the pod's others start.
    pub is_brief: bool,
}

/// One pod's ports, of which a media server has thousands.
#[derive(Default)]
struct HostPorts<'a> {
    all: Vec<HostPort<'a>>,
    by_number: HashMap<(u16, Protocol), Vec<usize>>,
}

impl<'a> HostPorts<'a> {
    /// Adds a port, or gives the one that is in its way.
    fn add(&mut self, port: HostPort<'a>) -> Option<&HostPort<'a>> {
        let alike = self.by_number.entry((port.number, port.protocol)).or_default();
        if let Some(&index) = alike.iter().find(|&&index| self.all[index].bind.overlaps(port.bind)) {
            return Some(&self.all[index]);
        }
        alike.push(self.all.len());
        self.all.push(port);
        None
    }
}

impl<'a> Workload<'a> {
    /// `None` for an object that makes no pods.
    pub fn read(object: &'a Object, namespace: &'a str) -> Result<Option<Self>, Flaw> {
        let Some(path) = object.pod_template_path() else { return Ok(None) };
        let root = Field::root(&object.value);
        let template = path.iter().try_fold(root.clone(), |field, key| field.get(key))?;
        let pod = template.get("spec")?;
        Ok(Some(Self {
            object,
            shape: shape(object.kind(), &root.get("spec")?)?,
            ports: host_ports(&pod)?,
            scheduling: Scheduling::read(&pod)?,
            is_in_host_network: pod.get("hostNetwork")?.flag()?,
            namespace,
            labels: template.at("metadata.labels")?.pairs()?,
            aversions: Aversion::read_all(&pod, namespace)?,
        }))
    }

    /// Whether anti-affinity keeps their pods on separate nodes. A DaemonSet's pod has no other node to go to.
    pub fn avoids(&self, other: &Self) -> bool {
        let can_move = |workload: &Self| !matches!(workload.shape, Shape::EveryNode { .. });
        let shuns =
            |one: &Self, other: &Self| one.aversions.iter().any(|term| term.covers(other.namespace, &other.labels));
        can_move(self) && can_move(other) && (shuns(self, other) || shuns(other, self))
    }

    /// Whether nothing tells the scheduler to keep its pods apart.
    pub fn may_share_a_node(&self) -> bool {
        self.ports.iter().all(|port| port.seen_as == PROBE) && !self.avoids(self)
    }
}

fn shape(kind: &str, spec: &Field) -> Result<Shape, Flaw> {
    Ok(match kind {
        "Job" | "CronJob" => Shape::Queue,
        "Pod" => Shape::Replicas { count: 1, surges_first: false },
        "DaemonSet" => {
            let rolls = spec.at("updateStrategy.type")?.text()? != "OnDelete";
            let surge = share(&spec.at("updateStrategy.rollingUpdate.maxSurge")?, 0, 1, u64::div_ceil)?;
            Shape::EveryNode { surges: rolls && surge > 0 }
        }
        _ => {
            let count = spec.get("replicas")?.count()?.unwrap_or(1);
            let rolls = kind == "Deployment" && spec.at("strategy.type")?.text()? != "Recreate";
            let surge = share(&spec.at("strategy.rollingUpdate.maxSurge")?, 25, count, u64::div_ceil)?;
            let unavailable = share(&spec.at("strategy.rollingUpdate.maxUnavailable")?, 25, count, u64::div_euclid)?;
            Shape::Replicas { count, surges_first: rolls && surge > 0 && unavailable == 0 }
        }
    })
}

/// A number, or a percentage of `total` that `divide` rounds.
fn share(field: &Field, default_percent: u64, total: u64, divide: fn(u64, u64) -> u64) -> Result<u64, Flaw> {
    let percent = match field.value.as_str() {
        Some(text) => text.strip_suffix('%').and_then(|digits| digits.parse().ok()),
        None if field.is_set() => return Ok(field.count()?.unwrap_or_default()),
        None => Some(default_percent),
    };
    let percent: u64 = percent.ok_or_else(|| field.flaw("is not a number or a percentage", "write 1 or 25%"))?;
    Ok(divide(total.saturating_mul(percent), 100))
}

fn host_ports<'a>(pod: &Field<'a>) -> Result<Vec<HostPort<'a>>, Flaw> {
    let on_host = pod.get("hostNetwork")?.flag()?;
    let main = pod.get("containers")?.items()?;
    if main.is_empty() {
        return Err(pod.flaw("has no containers", "list them in the pod's spec, and check the indentation"));
    }
    let mut containers: Vec<(Field, bool)> = main.into_iter().map(|container| (container, false)).collect();
    for container in pod.get("initContainers")?.items()? {
        let is_brief = container.get("restartPolicy")?.text()? != "Always";
        containers.push((container, is_brief));
    }

    let mut ports = HostPorts::default();
    for (container, is_brief) in &containers {
        for field in container.get("ports")?.items()? {
            let Some(port) = declared(&field, container.get("name")?.text()?, on_host, *is_brief)? else { continue };
            if let Some(HostPort { number, container, .. }) =
                ports.add(port).filter(|other| !other.is_brief && !is_brief)
            {
                let cause = format!("takes host port {number}, which container {container} has already");
                return Err(field.flaw(&cause, "give one of them another port"));
            }
        }
    }
    for (container, _) in containers.iter().filter(|_| on_host) {
        let name = container.get("name")?.text()?;
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let probe = container.get(probe)?;
            for action in ["httpGet", "tcpSocket", "grpc"] {
                if let Some(port) = probed(&probe.get(action)?, name)? {
                    ports.add(port);
                }
            }
        }
    }
    Ok(ports.all)
}

fn declared<'a>(
    field: &Field,
    container: &'a str,
    on_host: bool,
    is_brief: bool,
) -> Result<Option<HostPort<'a>>, Flaw> {
    let protocol = field.get("protocol")?;
    let protocol = match protocol.text()? {
        "" | "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        "SCTP" => Protocol::Sctp,
        _ => return Err(protocol.flaw("is not a protocol", "write TCP, UDP or SCTP, in capitals")),
    };
    let address = field.get("hostIP")?;
    let bind = match address.text()? {
        "" => Bind::Any,
        text => match text.parse::<IpAddr>() {
            Ok(address) if address.is_unspecified() => Bind::Any,
            Ok(address) => Bind::Address(address),
            Err(_) => return Err(address.flaw("is not an IP address", "write one, or leave hostIP out")),
        },
    };
    let (number, seen_as) = match (field.get("hostPort")?.port()?, field.get("containerPort")?.port()?) {
        (Some(outer), Some(inner)) if on_host && outer != inner => {
            let fix = "in the host network, make them equal";
            return Err(field.flaw("has a hostPort that is not its containerPort", fix));
        }
        (Some(number), _) => (number, "hostPort"),
        (None, Some(number)) if on_host => (number, "host-network port"),
        (None, _) => return Ok(None),
    };
    Ok(Some(HostPort { number, protocol, bind, container, seen_as, is_brief }))
}

/// The port that a probe shows to be in use on the node. One that it gives by name is among the declared ones.
fn probed<'a>(action: &Field, container: &'a str) -> Result<Option<HostPort<'a>>, Flaw> {
    let bind = match action.get("host")?.text()? {
        "" => Bind::Any,
        "localhost" => Bind::LOOPBACK,
        host => match host.parse::<IpAddr>() {
            Ok(address) if address.is_unspecified() => Bind::Any,
            Ok(address) if address.is_loopback() => Bind::Address(address),
            Ok(IpAddr::V4(address)) if address.is_link_local() => Bind::Address(address.into()),
            _ => return Ok(None),
        },
    };
    let port = action.get("port")?;
    let number = if port.value.is_string() { None } else { port.port()? };
    Ok(number.map(|number| HostPort {
        number,
        protocol: Protocol::Tcp,
        bind,
        container,
        seen_as: PROBE,
        is_brief: false,
    }))
}
