//! Handles the requests that stop a node's pods before it is powered off. They change no file, so a boot undoes them.

use anyhow::Result;
use keelyard_model::node_files::{ControlPlaneComponent, units};
use keelyard_protocol::request::{self, Handler};

use super::this_node::ThisNode;
use crate::machine::containers::{self, Container};
use crate::machine::gate::Permit;
use crate::machine::runtime::running_containerd;
use crate::machine::{node_lock, systemd};

impl Handler<request::StopWorkloads> for ThisNode {
    async fn handle(&self, _: request::StopWorkloads) -> Result<()> {
        let _lock = node_lock::acquire()?;
        let permit = Permit::for_task();
        // kubelet would start each container again.
        if systemd::is_wanted_running(units::KUBELET) {
            systemd::control(permit, "stop", units::KUBELET)?;
        }
        let Some(containerd) = running_containerd()? else { return Ok(()) };
        let mut workloads = containers::running(&containerd)?;
        workloads.retain(|container| !serves_workloads(container));
        for container in workloads.extract_if(.., |container| container.ignores_stop_signal()) {
            container.kill(permit);
        }
        containers::stop(permit, &containerd, &workloads);
        Ok(())
    }
}

impl Handler<request::StopSystemPods> for ThisNode {
    async fn handle(&self, _: request::StopSystemPods) -> Result<()> {
        let _lock = node_lock::acquire()?;
        let permit = Permit::for_task();
        let Some(containerd) = running_containerd()? else { return Ok(()) };
        let system_containers = containers::running(&containerd)?.into_iter().filter(serves_workloads);
        let (etcd, stateless): (Vec<_>, Vec<_>) =
            system_containers.partition(|container| container.name == ControlPlaneComponent::Etcd.name());
        // These are killed, because they keep no data and would only wait for their clients to move to another replica.
        stateless.iter().for_each(|container| container.kill(permit));
        containers::stop(permit, &containerd, &etcd);
        Ok(())
    }
}

/// Returns whether other pods may need this container while they terminate.
fn serves_workloads(container: &Container) -> bool {
    let names = ["coredns", ControlPlaneComponent::ApiServer.name(), ControlPlaneComponent::Etcd.name()];
    container.namespace == "kube-system" && names.contains(&container.name.as_str())
}
