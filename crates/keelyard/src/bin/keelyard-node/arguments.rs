//! The command line. Doc comments here are the text of `--help`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;
use keelyard_node::services::port_forwarder::PortMapping;
use keelyard_spec::Ipv4Net;

use crate::help::Examples;
use crate::{agent, credential_provider, probe};

const AFTER_HELP: &str = "\
Examples:
  sudo keelyard-node reset                      # on a host that `keelyard delete` could not reach
  keelyard-node probe connect 192.0.2.1:6443    # test the connection to an API server";

/// The part of keelyard that runs on a node. keelyard installs and calls it.
#[derive(Parser)]
#[command(name = "keelyard-node", version, after_help = AFTER_HELP)]
pub enum Command {
    /// Handle one request: JSON on standard input, JSON on standard output
    Call,
    /// Give kubelet the kernel settings and mounts that it needs
    PrepareKubelet,
    /// Proxy this node's connections to a ready API server
    ApiProxy {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Hold the API's virtual IP while this node is its elected holder
    ApiVip {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Keep the host's firewall from blocking pods and Services
    Netfilter {
        #[arg(long, value_name = "CIDR")]
        pod_cidr: Ipv4Net,
    },
    /// Forward loopback ports of this machine to a local cluster's load balancers
    ForwardPorts {
        #[arg(value_name = "HOST:TO[:NAMESPACE/NAME]", required = true)]
        ports: Vec<PortMapping>,
        /// The directory that holds the nodes' disks
        #[arg(long, value_name = "DIRECTORY")]
        nodes: PathBuf,
    },
    /// Take a backup at each multiple of a period, while this node is the etcd leader
    BackupSchedule {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
        every_seconds: u64,
    },
    /// Renew this node's certificates and defragment its etcd member, whenever they need it
    Maintenance {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Write one encrypted backup to standard output
    Backup {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Write it even if this node's etcd member has no quorum, and may lack the latest writes
        #[arg(long)]
        allow_stale: bool,
    },
    /// Proxy pods' requests to GCE's metadata server, except those that would reveal the instance's identity
    MetadataProxy {
        #[arg(long, value_name = "ADDRESS")]
        listen: SocketAddr,
        #[arg(long, value_name = "URL")]
        upstream: String,
    },
    /// Answer kubelet's request for the cloud registry's credentials: JSON on standard input and output
    #[command(subcommand)]
    CredentialProvider(credential_provider::Command),
    /// Run the parts of the node agent that the flags enable
    #[command(alias = "pod-network")]
    Agent(agent::Arguments),
    /// Connect standard input and output to a TCP port
    Relay { address: SocketAddr },
    /// Let the workers of the cluster's scaling groups join
    JoinService {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Try once to join a cluster as a worker of a scaling group. The worker's user data runs this
    Join {
        /// The join CA's certificate
        #[arg(long, value_name = "FILE")]
        ca: PathBuf,
        #[arg(long, value_name = "ID")]
        cluster: String,
        #[arg(long, value_name = "NAME")]
        pool: String,
        #[arg(long, value_name = "HOST:PORT")]
        endpoint: String,
    },
    /// Remove this machine from its cluster, and undo keelyard's changes to it
    Reset {
        /// Refuse if the machine belongs to a cluster with another id
        #[arg(long, value_name = "ID")]
        cluster: Option<String>,
    },
    /// Test the network from this machine
    #[command(subcommand)]
    Probe(probe::Command),
}

pub const EXAMPLES: Examples = Examples(&[
    ("keelyard-node call < request.json", "as keelyard does, through SSH"),
    ("keelyard-node prepare-kubelet", "as kubelet's unit does before each start"),
    ("keelyard-node api-proxy --config /etc/keelyard/api-proxy.json", "as its unit does"),
    ("keelyard-node api-vip --config /etc/keelyard/api-vip.json", "as its unit does"),
    ("keelyard-node netfilter --pod-cidr 10.244.0.0/16", "as its unit does"),
    ("keelyard-node forward-ports 8080:80 --nodes /var/lib/keelyard/clusters/CLUSTER/nodes", "as keelyard does"),
    ("keelyard-node backup-schedule --config /etc/keelyard/backup.json --every-seconds 900", "every 15 minutes"),
    ("keelyard-node maintenance --config /etc/keelyard/maintenance.json", "as its unit does"),
    ("sudo keelyard-node backup --config /etc/keelyard/backup.json > now.kybackup", "for `keelyard restore`"),
    (
        "keelyard-node metadata-proxy --listen 127.0.0.1:8080 --upstream http://127.0.0.1:8081",
        "in front of an emulator",
    ),
    (
        "keelyard-node agent --node-name workers-1 --pod-cidr 10.244.0.0/16 --service-cidr 10.96.0.0/12 --port 8472",
        "as its DaemonSet does",
    ),
    ("keelyard-node credential-provider ecr < request.json", "as kubelet does before a pull"),
    (
        "keelyard-node credential-provider artifact-registry --metadata 169.254.169.254 < request.json",
        "the same on GCE",
    ),
    ("keelyard-node relay 127.0.0.1:6444", "to this node's API proxy"),
    ("keelyard-node join-service --config /etc/keelyard/join-service.json", "as its unit does"),
    ("keelyard-node join --ca ca.crt --cluster ID --pool workers --endpoint HOST:PORT", "as user data does"),
    ("sudo keelyard-node reset", "on a host that `keelyard delete` could not reach"),
    ("keelyard-node probe listen --seconds 60 8080 8053/udp", "on one node"),
    ("keelyard-node probe connect 192.0.2.1:8080 192.0.2.1:8053/udp", "and this on another"),
    ("keelyard-node probe transfer 192.0.2.1:8080", "do large packets get there?"),
    ("keelyard-node probe write /mnt/probe", "does that disk take data?"),
    ("keelyard-node probe dns 10.96.0.10 kubernetes.default.svc.cluster.local 10.96.0.1", "test cluster DNS"),
]);

#[test]
fn every_command_has_an_example_that_parses() {
    EXAMPLES.assert_valid::<Command>();
}
