//! From flows to security groups and their rules.

use std::collections::BTreeSet;
use std::fmt;

use ipnet::{IpNet, Ipv4Net};
use keelyard_model::{Blueprint, Flow, Nodes, Sender};
use keelyard_spec::{Pool, Protocol, Role, Spec};
use serde::Serialize;
use serde_json::Value;

use super::Ref;
use crate::api::Fields;

/// In one spelling, so that two that mean the same are the same.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub group: String,
    pub direction: String,
    pub ethertype: String,
    /// `None` for any.
    pub protocol: Option<String>,
    /// `None` for all.
    pub ports: Option<(u16, u16)>,
    pub remote: Remote,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Remote {
    Anywhere,
    Range(IpNet),
    Group(Ref),
}

impl Remote {
    fn range(range: IpNet) -> Self {
        if range.prefix_len() == 0 { Self::Anywhere } else { Self::Range(range.trunc()) }
    }
}

impl Rule {
    fn open(group: &str, direction: &str, ethertype: &str, reason: &str) -> Self {
        let [group, direction, ethertype, reason] = [group, direction, ethertype, reason].map(str::to_owned);
        Self { group, direction, ethertype, protocol: None, ports: None, remote: Remote::Anywhere, reason }
    }

    /// One of Neutron's. `refer` tells a group by its id.
    pub fn found(group: &str, rule: &Value, refer: impl Fn(&str) -> Ref) -> Self {
        let spelled = rule.text("protocol").to_lowercase();
        let known = Protocol::ALL.iter().find(|one| one.as_str() == spelled || one.number().to_string() == spelled);
        let port = |name| rule[name].as_u64().and_then(|port| u16::try_from(port).ok());
        let ports = port("port_range_min").map(|first| (first, port("port_range_max").unwrap_or(first)));
        let others = ["remote_group_id", "remote_address_group_id"].map(|name| rule.text(name));
        Self {
            protocol: known.map(|one| one.to_string()).or(Some(spelled)).filter(|name| !["", "any"].contains(&&**name)),
            ports: ports.filter(|ports| *ports != (1, u16::MAX)),
            remote: match (others.into_iter().find(|id| !id.is_empty()), rule.text("remote_ip_prefix").parse()) {
                (Some(id), _) => Remote::Group(refer(id)),
                (None, Ok(range)) => Remote::range(range),
                (None, Err(_)) => Remote::Anywhere,
            },
            ..Self::open(group, rule.text("direction"), rule.text("ethertype"), rule.text("description"))
        }
    }

    /// Older releases know IP-in-IP only by its number.
    pub fn protocol_for_neutron(&self) -> Option<String> {
        let ipip = Protocol::Ipip;
        self.protocol.clone().map(|name| if name == ipip.as_str() { ipip.number().to_string() } else { name })
    }

    /// A new group has these by itself.
    pub fn is_open_egress(&self) -> bool {
        self.direction == "egress" && self.protocol.is_none() && self.remote == Remote::Anywhere
    }

    fn covers(&self, other: &Self) -> bool {
        let has_remote = match (&self.remote, &other.remote) {
            (Remote::Anywhere, Remote::Range(_)) => true,
            (Remote::Range(own), Remote::Range(theirs)) => own.contains(theirs),
            (own, theirs) => own == theirs,
        };
        let has_ports = |(first, last)| other.ports.is_some_and(|theirs| first <= theirs.0 && theirs.1 <= last);
        (&self.group, &self.direction, &self.ethertype) == (&other.group, &other.direction, &other.ethertype)
            && has_remote
            && (self.protocol.is_none() || self.protocol == other.protocol && self.ports.is_none_or(has_ports))
    }
}

/// As in `worker: 8472/udp from control-plane`. It is the rule's name.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.group)?;
        match self.ports {
            Some((first, last)) if first == last => write!(f, "{first}/")?,
            Some((first, last)) => write!(f, "{first}-{last}/")?,
            None => {}
        }
        let way = if self.direction == "egress" { "to" } else { "from" };
        write!(f, "{} {way} ", self.protocol.as_deref().unwrap_or("all"))?;
        match &self.remote {
            Remote::Anywhere => f.write_str(if self.ethertype == "IPv6" { "::/0" } else { "0.0.0.0/0" }),
            Remote::Range(range) => range.fmt(f),
            Remote::Group(Ref::Own(name) | Ref::Lent(name)) => name.fmt(f),
        }
    }
}

/// One group for each role, and one for each pool that a rule tells from the others of its role.
pub struct Firewall {
    pub groups: BTreeSet<String>,
    pub rules: Vec<Rule>,
}

fn pool_group(pool: &str) -> String {
    format!("pool-{pool}")
}

fn groups_for(spec: &Spec, nodes: &Nodes) -> Vec<String> {
    match nodes {
        Nodes::All => Role::ALL.iter().map(Role::to_string).collect(),
        Nodes::Role(role) => vec![role.to_string()],
        Nodes::Pool(name) => {
            let is_alone = |pool: &&Pool| spec.pools.iter().filter(|other| other.role == pool.role).count() == 1;
            vec![spec.pool(name).filter(is_alone).map_or_else(|| pool_group(name), |pool| pool.role.to_string())]
        }
    }
}

impl Firewall {
    /// `more` is what the cloud's own parts need, after the blueprint's flows.
    pub fn new(blueprint: &Blueprint, more: Option<Flow>) -> Self {
        let spec = blueprint.spec();
        let mut firewall = Self { groups: BTreeSet::from_iter(groups_for(spec, &Nodes::All)), rules: Vec::new() };
        if spec.firewall.enabled {
            blueprint.flows().iter().chain(&more).for_each(|flow| firewall.add(spec, flow));
        } else {
            let (from, reasons) = (Sender::Range(Ipv4Net::default()), vec!["firewall.enabled is false".to_owned()]);
            firewall.add(spec, &Flow { from, to: Nodes::All, protocol: None, ports: None, reasons });
        }
        for group in &firewall.groups {
            let egress = ["IPv4", "IPv6"].map(|family| Rule::open(group, "egress", family, "all outgoing traffic"));
            firewall.rules.extend(egress);
        }
        firewall
    }

    fn add(&mut self, spec: &Spec, flow: &Flow) {
        let remotes: Vec<Remote> = match &flow.from {
            Sender::Range(range) => vec![Remote::range((*range).into())],
            Sender::Nodes(nodes) => groups_for(spec, nodes).into_iter().map(Ref::Own).map(Remote::Group).collect(),
        };
        // Neutron's limit for a description.
        let reason: String = flow.reason().chars().take(255).collect();
        for group in groups_for(spec, &flow.to) {
            for remote in &remotes {
                let rule = Rule {
                    protocol: flow.protocol.map(|protocol| protocol.to_string()),
                    ports: flow.ports.map(|ports| (ports.start, ports.end)).filter(|ports| *ports != (1, u16::MAX)),
                    remote: remote.clone(),
                    ..Rule::open(&group, "ingress", "IPv4", &reason)
                };
                if !self.allows(spec, &rule) {
                    self.groups.insert(group.clone());
                    if let Remote::Group(Ref::Own(remote)) = remote {
                        self.groups.insert(remote.clone());
                    }
                    self.rules.push(rule);
                }
            }
        }
    }

    /// Whether an earlier rule lets all of it in. The user's rules come late, so one that adds nothing changes nothing.
    fn allows(&self, spec: &Spec, rule: &Rule) -> bool {
        let with_role = |group: &str| {
            let pool = spec.pools.iter().find(|pool| pool_group(&pool.name) == group);
            [group.to_owned(), pool.map_or_else(|| group.to_owned(), |pool| pool.role.to_string())]
        };
        let remotes = match &rule.remote {
            Remote::Group(Ref::Own(group)) => with_role(group).map(Ref::Own).map(Remote::Group).to_vec(),
            other => vec![other.clone()],
        };
        with_role(&rule.group).into_iter().any(|group| {
            remotes.iter().any(|remote| {
                let wider = Rule { group: group.clone(), remote: remote.clone(), ..rule.clone() };
                self.rules.iter().any(|earlier| earlier.covers(&wider))
            })
        })
    }

    pub fn groups_of(&self, pool: &Pool) -> Vec<String> {
        [pool.role.to_string(), pool_group(&pool.name)].into_iter().filter(|name| self.groups.contains(name)).collect()
    }
}
