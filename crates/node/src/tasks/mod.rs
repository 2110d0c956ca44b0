//! What keelyard asks of a node besides its phases.

pub mod backup;
pub(crate) mod members;
pub(crate) mod report;
mod reset;
mod restore;
pub(crate) mod turn;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use keelyard_model::node_files::{Component, paths, units};
pub use reset::reset;
use serde_json::{Value, to_value};

use crate::machine::disk::Disk;
use crate::machine::runtime::{CONTAINERD_SOCKET, Containerd};
use crate::machine::{pods, systemd};
use crate::phases::{self, recorded_cri_socket};
use crate::protocol::Request;
use crate::services::probe;

pub async fn answer(request: Request) -> Result<Value> {
    // An inspection too, since what it finds in the middle of a roll is untrue a moment later.
    let needs_turn = matches!(
        request,
        Request::Converge(_)
            | Request::SetDataAside
            | Request::RestoreSnapshot(_)
            | Request::StandDown
            | Request::LoadImages { .. }
    );
    let _turn = needs_turn.then(turn::take).transpose()?;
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

fn containerd() -> Result<Option<Containerd>> {
    Ok(Containerd::at(recorded_cri_socket(&Disk::open(true)?)?.as_deref().unwrap_or(CONTAINERD_SOCKET)))
}

fn load_images(sha256: &str) -> Result<()> {
    let archive = paths::stored(sha256);
    let imported = containerd()?.context("only containerd can load an archive")?.import(&archive, "user");
    fs_err::remove_file(archive)?;
    imported
}
