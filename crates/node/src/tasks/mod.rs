//! What keelyard asks of a node besides its phases.

pub mod backup;
pub(crate) mod members;
mod report;
mod reset;
mod restore;

use std::fs::TryLockError;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use keelyard_model::node_files::{Component, paths, units};
pub use reset::reset;
use serde_json::{Value, to_value};

use crate::machine::disk::Disk;
use crate::machine::runtime::{CONTAINERD_SOCKET, Containerd};
use crate::machine::{pods, systemd};
use crate::phases::{self, recorded_cri_socket};
use crate::protocol::{Mode, Request};
use crate::services::probe;

const TURN: &str = "/run/keelyard-node.lock";
const LONGEST_TURN: Duration = Duration::from_secs(1200);

pub async fn answer(request: Request) -> Result<Value> {
    let only_reads = match &request {
        Request::Converge(converge) => converge.mode == Mode::Inspect,
        Request::SetDataAside | Request::RestoreSnapshot(_) | Request::StandDown | Request::LoadImages { .. } => false,
        _ => true,
    };
    let _turn = if only_reads { None } else { Some(take_turn()?) };
    Ok(match request {
        Request::Converge(converge) => to_value(phases::converge(*converge).await?)?,
        Request::AwaitControlPlane { within } => {
            for component in Component::ALL {
                pods::await_ready(component, within).await?;
            }
            Value::Null
        }
        Request::AwaitDns { server, expected, within } => {
            let name = "kubernetes.default.svc.cluster.local";
            to_value(probe::dns(SocketAddr::from((server, 53)), name, expected, within).await?)?
        }
        Request::Members => to_value(members::list().await?)?,
        Request::AddMember { name, address } => to_value(members::add(&name, address).await?)?,
        Request::PromoteMember { address } => to_value(members::promote(address).await?)?,
        Request::RemoveMember { name, address } => to_value(members::remove(&name, address).await?)?,
        Request::StandDown => to_value(members::stand_down().await?)?,
        Request::SetDataAside => to_value(restore::set_data_aside().await?)?,
        Request::RestoreSnapshot(node) => to_value(restore::from_snapshot(&node).await?)?,
        Request::StoreBackup { to } => to_value(backup::store_now(to).await?)?,
        Request::Report => to_value(report::report()?)?,
        Request::Diagnose => to_value(report::diagnose().await)?,
        Request::LoadImages { sha256 } => to_value(load_images(&sha256)?)?,
        Request::Logs => to_value([units::KUBELET, units::CONTAINERD].map(|unit| systemd::log(unit, 8)).join(""))?,
    })
}

/// A run outlives the keelyard that started it when that is killed, and the next must wait for it.
fn take_turn() -> Result<fs_err::File> {
    let file = fs_err::File::create(TURN)?;
    let deadline = Instant::now() + LONGEST_TURN;
    while let Err(error) = file.file().try_lock() {
        ensure!(matches!(error, TryLockError::WouldBlock), "cannot lock {TURN}: {error}");
        ensure!(Instant::now() < deadline, "another keelyard-node has held {TURN} for {LONGEST_TURN:?}; end it");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(file)
}

fn containerd() -> Result<Option<Containerd>> {
    Ok(Containerd::at(recorded_cri_socket(&Disk::open(true)?)?.as_deref().unwrap_or(CONTAINERD_SOCKET)))
}

fn load_images(sha256: &str) -> Result<()> {
    let archive = paths::stored(sha256);
    let imported = containerd()?.context("only containerd can load an archive")?.import(&archive, "user");
    fs_err::remove_file(archive)?;
    imported
}
