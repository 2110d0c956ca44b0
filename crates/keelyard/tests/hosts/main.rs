//! Day 2 on real sshd hosts, with real Kubernetes.
#![allow(clippy::unwrap_used)]

mod adopt;
mod control_plane;
mod failover;
mod faults;
#[path = "../harness/mod.rs"]
mod harness;
mod host_firewalls;
mod pool_settings;
mod reboot;
mod recovery;
mod under_load;

use harness::Cluster;
use keelyard_testbed::Testbed;

/// A cluster on hosts of its own. The fields drop in this order.
struct Fixture {
    cluster: Cluster,
    bed: Testbed,
}

impl Fixture {
    fn new(name: &str, bed: Testbed) -> Self {
        Self { cluster: Cluster::new(name, ""), bed }
    }

    fn write(&self, control_plane: &[usize], workers: &[usize], version: &str, more: &str) {
        let hosts = self.bed.spec(control_plane, workers);
        self.cluster.write_spec(&format!("{hosts}\nkubernetes: {{source: packages, version: {version}}}\n{more}"));
    }

    fn apply(&self, control_plane: &[usize], workers: &[usize], more: &str) {
        self.write(control_plane, workers, "1.34.3", more);
        self.cluster.apply();
    }
}

fn names(numbers: &[u8]) -> Vec<String> {
    numbers.iter().map(|number| format!("host-{number}")).collect()
}
