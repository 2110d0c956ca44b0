//! `keelyard-node`: the binary that keelyard, systemd and pods run on a node.
//!
//! This binary only parses arguments. Start at `run`, which calls each command's code in the crate `keelyard-node`.

#[cfg(not(target_os = "linux"))]
compile_error!("keelyard-node runs only on Linux; add `--bin keelyard` to build keelyard alone");

mod agent;
mod arguments;
mod credential_provider;
#[path = "../../help.rs"]
mod help;
mod output;
mod probe;

use std::io::{self, BufWriter, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::FromArgMatches;
use keelyard_node::join::{self, worker};
use keelyard_node::services::{
    api_proxy, api_vip, maintenance, metadata_proxy, netfilter, pod_network, port_forwarder,
};
use keelyard_node::tasks;
use keelyard_protocol::request::Request;

use crate::arguments::{Command, EXAMPLES};
use crate::output::print_json;

fn main() -> ExitCode {
    let matches = EXAMPLES.describe::<Command>().get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // One thread is enough: several of these processes run on every node, and each mostly waits.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.context("cannot start").and_then(|runtime| runtime.block_on(run(command))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Call => print_json(&tasks::handle_request(read_request()?).await?),
        Command::PrepareKubelet => {
            keelyard_node::prepare_kubelet()?;
            pod_network::restore_after_boot().await
        }
        Command::ApiProxy { config } => api_proxy::run(&config).await,
        Command::ApiVip { config } => api_vip::run(&config).await,
        Command::Netfilter { pod_cidr } => netfilter::run(pod_cidr),
        Command::ForwardPorts { ports, nodes } => port_forwarder::run(ports, &nodes).await,
        Command::BackupSchedule { config, every_seconds } => {
            tasks::backup::schedule(&config, Duration::from_secs(every_seconds)).await
        }
        Command::Maintenance { config } => maintenance::run(&config).await,
        Command::Backup { config, allow_stale } => {
            let mut out = BufWriter::new(io::stdout().lock());
            tasks::backup::stream(&config, allow_stale, &mut out).await?;
            out.flush().context("cannot write the backup")
        }
        Command::MetadataProxy { listen, upstream } => metadata_proxy::run(listen, &upstream).await,
        Command::CredentialProvider(registry) => credential_provider::run(registry).await,
        Command::Agent(arguments) => agent::run(arguments).await,
        Command::Relay { address } => relay(address),
        Command::JoinService { config } => join::service::run(&config).await,
        Command::Join { ca, cluster, pool, endpoint } => {
            let ca = std::fs::read(&ca).with_context(|| format!("cannot read {}", ca.display()))?;
            worker::run(worker::JoinClient::new(&ca, &endpoint, &cluster, &pool).await?, Path::new(".")).await
        }
        Command::Reset { cluster } => tasks::reset(cluster.as_deref()).await,
        Command::Probe(probe) => probe::run(probe).await,
    }
}

fn relay(address: SocketAddr) -> Result<()> {
    let stream = TcpStream::connect_timeout(&address, Duration::from_secs(10));
    let mut stream = stream.with_context(|| format!("cannot reach {address}"))?;
    let mut sender = stream.try_clone()?;
    std::thread::spawn(move || {
        // Either peer may close the connection at any time, so errors are ignored in both directions.
        let _ = copy_unbuffered(io::stdin(), &mut sender);
        let _ = sender.shutdown(Shutdown::Write);
    });
    // `io::stdout` is line-buffered, and would hold back everything after the last newline.
    let mut out = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let _ = copy_unbuffered(&mut stream, &mut out);
    Ok(())
}

/// `io::copy` would splice, which keeps a pipe locked against its reader while it waits for the socket.
fn copy_unbuffered(mut from: impl Read, mut to: impl io::Write) -> io::Result<()> {
    let mut buffer = [0; 32 * 1024];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}

fn read_request() -> Result<Request> {
    let mut json = Vec::new();
    io::stdin().read_to_end(&mut json).context("cannot read the request")?;
    // serde's error message may quote a value, and requests contain private keys.
    Request::parse(&json).map_err(|error| {
        if error.is_eof() {
            return anyhow!("the request is cut short after {} bytes", json.len());
        }
        anyhow!(
            "cannot read the request at line {}, column {}; keelyard and keelyard-node must come from one build",
            error.line(),
            error.column()
        )
    })
}
