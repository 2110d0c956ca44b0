//! The things that a cluster has on OpenStack.

mod rules;
mod types;
mod wanted;

use keelyard_engine::{Action, Effect, Key};
use serde::Serialize;

pub use self::rules::{Remote, Rule};
pub use self::types::*;
pub use self::wanted::wanted;

pub mod kind {
    pub const NETWORK: &str = "network";
    pub const SUBNET: &str = "subnet";
    pub const ROUTER: &str = "router";
    pub const INTERFACE: &str = "router-interface";
    pub const GROUP: &str = "security-group";
    pub const RULE: &str = "security-group-rule";
    pub const PORT: &str = "port";
    pub const FLOATING_IP: &str = "floating-ip";
    pub const SERVER_GROUP: &str = "server-group";
    pub const SERVER: &str = "server";
    pub const BALANCER: &str = "load-balancer";
    pub const POOL: &str = "load-balancer-pool";
    pub const LISTENER: &str = "load-balancer-listener";
    pub const MONITOR: &str = "load-balancer-monitor";
    pub const MEMBER: &str = "load-balancer-member";
}

/// The name of the network, the subnet, the router and its interface.
pub const NODES: &str = "nodes";
/// The name of the load balancer, its parts and its floating IP.
pub const API: &str = "api";
/// The name of the server group.
pub const CONTROL_PLANE: &str = "control-plane";

#[derive(Clone, Debug, Serialize)]
pub struct Resource {
    /// Unique among those of its kind.
    #[serde(skip)]
    pub part: String,
    /// What it must wait for, though it does not refer to it.
    #[serde(skip)]
    pub after: Vec<Key>,
    #[serde(flatten)]
    pub body: Body,
    /// Only of what was found: a state that waiting or starting it ends.
    pub status: Option<String>,
    /// Only of what was found: a state that it never leaves.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Body {
    Network(Network),
    Subnet(Subnet),
    Router(Router),
    Interface(Interface),
    Group(Group),
    Rule(Rule),
    Port(Port),
    FloatingIp(FloatingIp),
    ServerGroup(ServerGroup),
    Server(Server),
    Balancer(Balancer),
    Pool(Pool),
    Listener(Listener),
    Monitor(Monitor),
    Member(Member),
}

/// What is known once a resource exists.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Made {
    pub id: String,
    /// An interface's router, or a member's pool.
    pub parent: String,
    /// The load balancer that it is, or is a part of.
    pub balancer: String,
    /// A load balancer's own port.
    pub port: String,
}

impl Made {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }
}

impl Resource {
    pub fn new(part: impl Into<String>, body: Body) -> Self {
        Self { part: part.into(), after: Vec::new(), body, status: None, failure: None }
    }

    pub fn kind(&self) -> &'static str {
        match self.body {
            Body::Network(_) => kind::NETWORK,
            Body::Subnet(_) => kind::SUBNET,
            Body::Router(_) => kind::ROUTER,
            Body::Interface(_) => kind::INTERFACE,
            Body::Group(_) => kind::GROUP,
            Body::Rule(_) => kind::RULE,
            Body::Port(_) => kind::PORT,
            Body::FloatingIp(_) => kind::FLOATING_IP,
            Body::ServerGroup(_) => kind::SERVER_GROUP,
            Body::Server(_) => kind::SERVER,
            Body::Balancer(_) => kind::BALANCER,
            Body::Pool(_) => kind::POOL,
            Body::Listener(_) => kind::LISTENER,
            Body::Monitor(_) => kind::MONITOR,
            Body::Member(_) => kind::MEMBER,
        }
    }

    fn references(&self) -> Vec<Key> {
        let key = |kind, name: &str| Some(Key::new(kind, name));
        let keys = match &self.body {
            Body::Network(_) | Body::Router(_) | Body::Group(_) | Body::ServerGroup(_) => Vec::new(),
            Body::Subnet(_) => vec![key(kind::NETWORK, NODES)],
            Body::Interface(_) => vec![key(kind::ROUTER, NODES), key(kind::SUBNET, NODES)],
            Body::Rule(rule) => match &rule.remote {
                Remote::Group(remote) => vec![key(kind::GROUP, &rule.group), remote.key(kind::GROUP)],
                _ => vec![key(kind::GROUP, &rule.group)],
            },
            Body::Port(port) => {
                let groups = port.security_groups.iter().map(|group| group.key(kind::GROUP));
                groups.chain([port.network.key(kind::NETWORK), port.subnet.key(kind::SUBNET)]).collect()
            }
            Body::FloatingIp(address) => vec![address.target.as_ref().map(Target::key)],
            Body::Server(server) => {
                vec![key(kind::PORT, &self.part), server.group.as_ref().and_then(|name| key(kind::SERVER_GROUP, name))]
            }
            Body::Balancer(balancer) => vec![balancer.subnet.key(kind::SUBNET)],
            Body::Pool(_) => vec![key(kind::BALANCER, API)],
            Body::Listener(_) => vec![key(kind::BALANCER, API), key(kind::POOL, API)],
            Body::Monitor(_) => vec![key(kind::POOL, API)],
            Body::Member(member) => vec![key(kind::POOL, API), member.subnet.key(kind::SUBNET)],
        };
        keys.into_iter().flatten().collect()
    }
}

/// A floating IP works only while its subnet has a way out.
pub fn way_out() -> Vec<Key> {
    vec![Key::new(kind::ROUTER, NODES), Key::new(kind::INTERFACE, NODES)]
}

impl keelyard_engine::Resource for Resource {
    fn key(&self) -> Key {
        Key::new(self.kind(), &self.part)
    }

    fn depends_on(&self) -> Vec<Key> {
        [self.references(), self.after.clone()].concat()
    }

    fn on_change(&self, path: &str) -> Effect {
        match (&self.body, path.split('.').next().unwrap_or(path)) {
            (Body::Rule(_), "reason") | (Body::Server(_), "zone" | "group") => Effect::Nothing,
            (Body::Balancer(Balancer { labels: None, .. }), "labels") => Effect::Nothing,
            (_, "name" | "labels" | "status")
            | (Body::Subnet(_), "dnsServers" | "dynamic")
            | (Body::Router(_), "externalNetwork")
            | (Body::Port(_), "address" | "securityGroups" | "allowedSources" | "portSecurity")
            | (Body::FloatingIp(_), "target")
            | (Body::Pool(_), "algorithm")
            | (Body::Listener(_), "pool" | "allowedRanges" | "idleMilliseconds")
            | (Body::Monitor(_), "everySeconds" | "timeoutSeconds" | "tries") => Effect::Update,
            _ => Effect::Replace,
        }
    }

    fn on_replaced(&self, dependency: &Key) -> Effect {
        match (&self.body, dependency.kind.as_str()) {
            _ if self.after.contains(dependency) => Effect::Nothing,
            (_, kind::SERVER_GROUP) => Effect::Nothing,
            (Body::FloatingIp(_), _) | (Body::Port(_), kind::GROUP) | (Body::Listener(_), kind::POOL) => Effect::Update,
            _ => Effect::Replace,
        }
    }

    fn is_replaced_by_lifecycle(&self) -> bool {
        matches!(self.body, Body::Server(_))
    }

    fn disturbs(&self, action: Action) -> Vec<String> {
        match (&self.body, action) {
            (Body::Server(server), Action::Replace | Action::Delete) => vec![server.name.clone()],
            _ => Vec::new(),
        }
    }
}
