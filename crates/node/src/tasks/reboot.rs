//! Handles the requests of `keelyard reboot`. They change no file.

use anyhow::Result;
use keelyard_model::node_files::{ControlPlaneComponent, units};
use keelyard_protocol::request::{self, Handler};

use super::this_node::ThisNode;
use crate::machine::containers::{self, Container};
use crate::machine::files::has_etcd_data;
use crate::machine::gate::Permit;
use crate::machine::runtime::running_containerd;
use crate::machine::{boot, command, node_lock, systemd};

impl Handler<request::ReadBootId> for ThisNode {
    async fn handle(&self, _: request::ReadBootId) -> Result<String> {
        boot::id()
    }
}

impl Handler<request::Reboot> for ThisNode {
    async fn handle(&self, request: request::Reboot) -> Result<()> {
        let _lock = node_lock::acquire()?;
        if boot::id()? != request.boot_id {
            return Ok(());
        }
        let permit = Permit::for_task();
        if has_etcd_data() {
            // A node may be rebooted because its runtime is broken, and the shutdown stops these two in any case.
            let _ = stop_api_server_and_etcd(permit);
        }
        let requested = command::run(permit, "systemctl", &["reboot"]);
        if requested.is_err() {
            // kubelet is started again in case the node stays up, as under an inhibitor lock. During a shutdown,
            // systemd refuses this.
            let _ = systemd::control(permit, "start", units::KUBELET);
        }
        requested.map(drop)
    }
}

/// Stops the API server before etcd. systemd would stop both at once, so the API server would fail its last requests
/// and then wait for etcd in vain. An etcd leader that is stopped gracefully transfers its leadership.
fn stop_api_server_and_etcd(permit: Permit) -> Result<()> {
    let Some(containerd) = running_containerd()? else { return Ok(()) };
    let running = containers::running(&containerd)?;
    // kubelet would start each container again.
    systemd::control(permit, "stop", units::KUBELET)?;
    for component in [ControlPlaneComponent::ApiServer, ControlPlaneComponent::Etcd] {
        let is_component =
            |container: &&Container| container.namespace == "kube-system" && container.name == component.name();
        let selected: Vec<_> = running.iter().filter(is_component).cloned().collect();
        containers::stop(permit, &containerd, &selected);
    }
    Ok(())
}
