//! `keelyard-node probe`. Doc comments here are the text of `--help`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use keelyard_node::services::probe::{self, ProbePort, ProbeTarget, StopCondition};

use crate::output::print_json;

#[derive(Subcommand)]
pub enum Command {
    /// Echo on each free port until standard input closes. Prints one line of JSON once it is listening
    Listen {
        #[arg(long, default_value = "0.0.0.0")]
        address: IpAddr,
        /// Stop after this many seconds, and ignore standard input
        #[arg(long)]
        seconds: Option<u64>,
        /// Ports, such as 80 or 53/udp
        ports: Vec<ProbePort>,
    },
    /// Connect to each target, and print the results as JSON
    Connect {
        /// How long to wait for each reply
        #[arg(long, value_name = "MILLISECONDS", default_value_t = 1000)]
        timeout_ms: u64,
        /// Targets, such as 192.0.2.1:80 or 192.0.2.1:53/udp
        targets: Vec<ProbeTarget>,
    },
    /// Send data to a listener of `probe listen`, and check its echo
    Transfer {
        /// How much to send
        #[arg(long, default_value_t = 8)]
        megabytes: usize,
        /// The listener, such as 192.0.2.1:80
        target: SocketAddr,
    },
    /// Create a file, and read it back
    Write {
        /// The file to create, which must not exist
        file: PathBuf,
    },
    /// Wait until a DNS server resolves a name to an address
    Dns {
        /// The server's address
        server: IpAddr,
        name: String,
        /// The address that the name must have
        expected: Ipv4Addr,
        #[arg(long, default_value_t = 53)]
        port: u16,
        /// How long to keep retrying
        #[arg(long, default_value_t = 30)]
        seconds: u64,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Listen { address, seconds, ports } => {
            let listening = probe::listen(address, &ports).await?;
            print_json(&listening)?;
            let until = match seconds {
                Some(seconds) => StopCondition::Elapsed(Duration::from_secs(seconds)),
                None => StopCondition::StdinCloses,
            };
            listening.serve(until).await
        }
        Command::Connect { timeout_ms, targets } => {
            print_json(&probe::connect(&targets, Duration::from_millis(timeout_ms)).await)
        }
        Command::Transfer { megabytes, target } => probe::transfer(target, megabytes, Duration::from_secs(8)).await,
        Command::Write { file } => probe::write_and_read_back(&file),
        Command::Dns { server, name, expected, port, seconds } => {
            probe::dns(SocketAddr::new(server, port), &name, expected, Duration::from_secs(seconds)).await
        }
    }
}
