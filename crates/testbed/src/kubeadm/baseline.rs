//! The baseline for keelyard's speed. kubeadm gets every fair advantage: unpacked images, parallel joins, and static
//! routes instead of a pod network that would have to start.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keelyard_bundle::Bundle;

use super::Cluster;
use crate::{Host, HostSetup, Testbed, in_parallel};

/// Each time is measured from the moment that the hosts were powered on.
#[derive(Clone, Copy, Debug)]
pub struct Timings {
    pub booted: Duration,
    pub initialised: Duration,
    pub joined: Duration,
    pub nodes_ready: Duration,
    /// Until DNS answers on every node, which is when keelyard calls a cluster Ready.
    pub dns_answers: Duration,
}

/// Creates a cluster on hosts of its own, and times that. The cluster runs until the hosts are dropped.
pub fn baseline(bundle: &Bundle, control_plane: usize, workers: usize) -> Result<(Testbed, Timings)> {
    let bed = Testbed::with(&vec![HostSetup { containerd: true, ..HostSetup::default() }; control_plane + workers])?;
    let cluster = Cluster::new(&bed, bundle, control_plane)?;
    cluster.install()?;
    in_parallel(&bed, Host::power_off)?;
    rustix::fs::sync();

    let start = Instant::now();
    in_parallel(&bed, |host| {
        host.power_on()?;
        cluster.add_routes(host)
    })?;
    let booted = start.elapsed();
    cluster.init()?;
    let initialised = start.elapsed();
    cluster.join_the_others()?;
    let joined = start.elapsed();
    cluster.await_nodes()?;
    let nodes_ready = start.elapsed();

    let lookup = "busybox timeout 0.5 busybox nslookup -type=a kubernetes.default.svc.cluster.local 10.96.0.10";
    let wait = format!("timeout 180 sh -c 'until {lookup} 2>&1 | grep -q \" 10.96.0.1$\"; do sleep 0.2; done'");
    in_parallel(&bed, |host| host.run(&wait).map(drop).context("cluster DNS does not answer"))?;
    let timings = Timings { booted, initialised, joined, nodes_ready, dns_answers: start.elapsed() };
    Ok((bed, timings))
}
