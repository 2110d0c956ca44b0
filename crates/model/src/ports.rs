//! The listeners of the components that every cluster has. An add-on declares its own in its directory.

use keelyard_spec::PortRange;

use crate::listener::{Listener, ListenerClient};

pub const API_SERVER: Listener =
    Listener::tcp(6443, "the Kubernetes API").reached_by(&[ListenerClient::AllNodes, ListenerClient::ApiUsers]);

pub const ETCD_CLIENT: Listener = Listener::tcp(2379, "clients").reached_by(&[ListenerClient::ControlPlane]);
pub const ETCD_PEER: Listener = Listener::tcp(2380, "peers").reached_by(&[ListenerClient::ControlPlane]);
pub const ETCD_METRICS: Listener = Listener::tcp(2381, "health and metrics").on_loopback();

pub const KUBELET: Listener =
    Listener::tcp(10250, "logs, exec and metrics").reached_by(&[ListenerClient::ControlPlane]);
pub const KUBELET_HEALTH: Listener = Listener::tcp(10248, "health").on_loopback();

pub const CONTROLLER_MANAGER: Listener = Listener::tcp(10257, "health and metrics");
pub const SCHEDULER: Listener = Listener::tcp(10259, "health and metrics");

/// The proxy on every node that forwards to any ready API server.
pub const API_PROXY: Listener = Listener::tcp(6444, "proxy to any API server").on_loopback();
/// The proxy on control-plane nodes that forwards to the node's own API server.
pub const API_PROXY_OWN: Listener = Listener::tcp(6445, "proxy to the node's own API server").on_loopback();

pub const KUBE_PROXY_METRICS: Listener = Listener::tcp(10249, "metrics").on_loopback();
pub const KUBE_PROXY_HEALTH: Listener = Listener::tcp(10256, "health");

/// The tunnel of the `builtin` pod network.
pub const BUILTIN_VXLAN: Listener =
    Listener::udp(8472, "the pod network's VXLAN").reached_by(&[ListenerClient::AllNodes]);
pub const BUILTIN_READY: Listener = Listener::tcp(6446, "readiness").on_loopback();

/// With these heartbeats, the node that holds a load balancer's address tells the others that it is alive.
pub const LOAD_BALANCER_HEARTBEATS: Listener = Listener {
    bind: crate::Bind::NodeAddress,
    ..Listener::udp(6450, "heartbeats").reached_by(&[ListenerClient::AllNodes])
};
/// The heartbeats for `apiVIP`, between control-plane nodes.
pub const API_VIP_HEARTBEATS: Listener =
    Listener { port: 6451, ..LOAD_BALANCER_HEARTBEATS.reached_by(&[ListenerClient::ControlPlane]) };

/// The join service on control-plane nodes, where workers in a scaling group authenticate with their instance identity.
pub const JOIN: Listener = Listener::tcp(6447, "workers that join").reached_by(&[ListenerClient::AllNodes]);

/// The proxy between pods and GCE's metadata server, on nodes that conceal their metadata.
pub const METADATA_PROXY: Listener =
    Listener { bind: crate::Bind::NodeAddress, ..Listener::tcp(6448, "pods' requests for metadata") };

/// The SSH port of a host for which the spec names no other.
pub const SSH: Listener = Listener::tcp(22, "SSH");

/// The API server's default. Its `service-node-port-range` argument moves the range: see
/// [`crate::Blueprint::node_ports`].
pub const NODE_PORTS: PortRange = PortRange::new(30000, 32767);
