//! The host ports that a workload's pods take, and how many pods there are.

use std::collections::HashMap;
use std::net::IpAddr;

use keelyard_spec::Protocol;

use super::field::{Field, FieldError};
use super::selector::{AntiAffinityTerm, Scheduling};
use crate::{Bind, Object};

const PROBE: &str = "probe port";

pub(crate) struct Workload<'a> {
    pub object: &'a Object,
    pub pod_count: PodCount,
    pub ports: Vec<HostPort<'a>>,
    pub scheduling: Scheduling<'a>,
    pub is_in_host_network: bool,
    /// The labels of the workload's pods.
    pub labels: Vec<(&'a str, &'a str)>,
    namespace: &'a str,
    anti_affinity: Vec<AntiAffinityTerm<'a>>,
}

/// How many pods a workload has, and how it rolls them.
#[derive(Clone, Copy)]
pub(crate) enum PodCount {
    /// With `surges_first`, a rollout stops no old pod before a new one is ready.
    Replicas {
        count: u64,
        surges_first: bool,
    },
    EveryNode {
        surges: bool,
    },
    /// A Job's pods, which wait their turn for a port.
    RunToCompletion,
}

pub(crate) struct HostPort<'a> {
    pub number: u16,
    pub protocol: Protocol,
    pub bind: Bind,
    pub container: &'a str,
    pub declared_as: &'static str,
    /// Whether the port belongs to an init container, which exits before the pod's other containers start.
    pub is_init_only: bool,
}

/// One pod's ports. They are indexed, because a media server has thousands.
#[derive(Default)]
struct HostPorts<'a> {
    all: Vec<HostPort<'a>>,
    by_number: HashMap<(u16, Protocol), Vec<usize>>,
}

impl<'a> HostPorts<'a> {
    /// Adds a port, or returns the port that it conflicts with.
    fn add(&mut self, port: HostPort<'a>) -> Option<&HostPort<'a>> {
        let same_number = self.by_number.entry((port.number, port.protocol)).or_default();
        if let Some(&index) = same_number.iter().find(|&&index| self.all[index].bind.overlaps(port.bind)) {
            return Some(&self.all[index]);
        }
        same_number.push(self.all.len());
        self.all.push(port);
        None
    }
}

impl<'a> Workload<'a> {
    /// Returns `None` for an object that creates no pods.
    pub fn read(object: &'a Object, namespace: &'a str) -> Result<Option<Self>, FieldError> {
        let Some(path) = object.pod_template_path() else { return Ok(None) };
        let root = Field::root(&object.value);
        let template = path.iter().try_fold(root.clone(), |field, key| field.get(key))?;
        let pod = template.get("spec")?;
        Ok(Some(Self {
            object,
            pod_count: pod_count(object.kind(), &root.get("spec")?)?,
            ports: host_ports(&pod)?,
            scheduling: Scheduling::read(&pod)?,
            is_in_host_network: pod.get("hostNetwork")?.boolean()?,
            namespace,
            labels: template.at("metadata.labels")?.pairs()?,
            anti_affinity: AntiAffinityTerm::read_all(&pod, namespace)?,
        }))
    }

    /// Whether anti-affinity keeps their pods on separate nodes. A DaemonSet's pod has no other node to go to.
    pub fn avoids(&self, other: &Self) -> bool {
        let can_move = |workload: &Self| !matches!(workload.pod_count, PodCount::EveryNode { .. });
        let repels =
            |one: &Self, other: &Self| one.anti_affinity.iter().any(|term| term.covers(other.namespace, &other.labels));
        can_move(self) && can_move(other) && (repels(self, other) || repels(other, self))
    }

    /// Whether nothing tells the scheduler to keep its pods apart.
    pub fn may_share_a_node(&self) -> bool {
        self.ports.iter().all(|port| port.declared_as == PROBE) && !self.avoids(self)
    }
}

fn pod_count(kind: &str, spec: &Field) -> Result<PodCount, FieldError> {
    Ok(match kind {
        "Job" | "CronJob" => PodCount::RunToCompletion,
        "Pod" => PodCount::Replicas { count: 1, surges_first: false },
        "DaemonSet" => {
            let rolls = spec.at("updateStrategy.type")?.text()? != "OnDelete";
            let surge = int_or_percent(&spec.at("updateStrategy.rollingUpdate.maxSurge")?, 0, 1, u64::div_ceil)?;
            PodCount::EveryNode { surges: rolls && surge > 0 }
        }
        _ => {
            let count = spec.get("replicas")?.count()?.unwrap_or(1);
            let rolls = kind == "Deployment" && spec.at("strategy.type")?.text()? != "Recreate";
            let surge = int_or_percent(&spec.at("strategy.rollingUpdate.maxSurge")?, 25, count, u64::div_ceil)?;
            let unavailable =
                int_or_percent(&spec.at("strategy.rollingUpdate.maxUnavailable")?, 25, count, u64::div_euclid)?;
            PodCount::Replicas { count, surges_first: rolls && surge > 0 && unavailable == 0 }
        }
    })
}

/// A number, or a percentage of `total` that `divide` rounds.
fn int_or_percent(
    field: &Field,
    default_percent: u64,
    total: u64,
    divide: fn(u64, u64) -> u64,
) -> Result<u64, FieldError> {
    let percent = match field.value.as_str() {
        Some(text) => text.strip_suffix('%').and_then(|digits| digits.parse().ok()),
        None if field.is_set() => return Ok(field.count()?.unwrap_or_default()),
        None => Some(default_percent),
    };
    let percent: u64 = percent.ok_or_else(|| field.error("is not a number or a percentage", "write 1 or 25%"))?;
    Ok(divide(total.saturating_mul(percent), 100))
}

fn host_ports<'a>(pod: &Field<'a>) -> Result<Vec<HostPort<'a>>, FieldError> {
    let on_host = pod.get("hostNetwork")?.boolean()?;
    let main = pod.get("containers")?.items()?;
    if main.is_empty() {
        return Err(pod.error("has no containers", "list them in the pod's spec, and check the indentation"));
    }
    let mut containers: Vec<(Field, bool)> = main.into_iter().map(|container| (container, false)).collect();
    for container in pod.get("initContainers")?.items()? {
        let is_init_only = container.get("restartPolicy")?.text()? != "Always";
        containers.push((container, is_init_only));
    }

    let mut ports = HostPorts::default();
    for (container, is_init_only) in &containers {
        for field in container.get("ports")?.items()? {
            let Some(port) = declared_port(&field, container.get("name")?.text()?, on_host, *is_init_only)? else {
                continue;
            };
            let Some(other) = ports.add(port) else { continue };
            if !other.is_init_only && !is_init_only {
                let HostPort { number, container, .. } = other;
                let cause = format!("takes host port {number}, which container {container} has already");
                return Err(field.error(&cause, "give one of them another port"));
            }
        }
    }
    if !on_host {
        return Ok(ports.all);
    }
    for (container, _) in &containers {
        let name = container.get("name")?.text()?;
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let probe = container.get(probe)?;
            for action in ["httpGet", "tcpSocket", "grpc"] {
                if let Some(port) = probed_port(&probe.get(action)?, name)? {
                    ports.add(port);
                }
            }
        }
    }
    Ok(ports.all)
}

fn declared_port<'a>(
    field: &Field,
    container: &'a str,
    on_host: bool,
    is_init_only: bool,
) -> Result<Option<HostPort<'a>>, FieldError> {
    let protocol = field.get("protocol")?;
    let protocol = match protocol.text()? {
        "" | "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        "SCTP" => Protocol::Sctp,
        _ => return Err(protocol.error("is not a protocol", "write TCP, UDP or SCTP, in capitals")),
    };
    let address = field.get("hostIP")?;
    let bind = match address.text()? {
        "" => Bind::Any,
        text => match text.parse::<IpAddr>() {
            Ok(address) if address.is_unspecified() => Bind::Any,
            Ok(address) => Bind::Address(address),
            Err(_) => return Err(address.error("is not an IP address", "write one, or leave hostIP out")),
        },
    };
    let (number, declared_as) = match (field.get("hostPort")?.port()?, field.get("containerPort")?.port()?) {
        (Some(outer), Some(inner)) if on_host && outer != inner => {
            let fix = "in the host network, make them equal";
            return Err(field.error("has a hostPort that is not its containerPort", fix));
        }
        (Some(number), _) => (number, "hostPort"),
        (None, Some(number)) if on_host => (number, "host-network port"),
        (None, _) => return Ok(None),
    };
    Ok(Some(HostPort { number, protocol, bind, container, declared_as, is_init_only }))
}

/// The port that a probe shows to be in use on the node. A named port is skipped, since it is a declared one.
fn probed_port<'a>(action: &Field, container: &'a str) -> Result<Option<HostPort<'a>>, FieldError> {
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
        declared_as: PROBE,
        is_init_only: false,
    }))
}
