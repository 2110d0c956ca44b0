//! `reboot` over SSH. A host is a container with its own PID namespace, so its reboot only stops that container.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelyard_testbed::{Host, HostSetup, Testbed};

use crate::Fixture;
use crate::harness::CommandOutput;

/// Powers the host on whenever it is off, as a machine's firmware does, until `is_over`. Returns the number of boots.
fn boot_whenever_off(host: &Host, is_over: &AtomicBool) -> usize {
    let mut boots = 0;
    while !is_over.load(Ordering::Relaxed) {
        if host.run("true").is_err() {
            host.power_off().unwrap();
            host.power_on().unwrap();
            boots += 1;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    boots
}

impl Fixture {
    /// Runs `keelyard reboot`, and returns its output and each host's number of boots.
    fn reboot(&self) -> (CommandOutput, Vec<usize>) {
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            let start = |host| scope.spawn(move || boot_whenever_off(host, is_over));
            let firmware: Vec<_> = self.bed.iter().map(start).collect();
            let output = self.cluster.keelyard("reboot --yes");
            is_over.store(true, Ordering::Relaxed);
            eprintln!("{}", output.err);
            (output, firmware.into_iter().map(|thread| thread.join().unwrap()).collect())
        })
    }
}

#[test]
#[ignore = "needs root"]
fn the_only_control_plane_node_and_a_worker_come_back() {
    let with_sudo = HostSetup { sudo_user: Some("ops"), ..HostSetup::default() };
    let fixture = Fixture::new("reboot", Testbed::with(&[with_sudo.clone(), with_sudo]).unwrap());
    fixture.apply(&[0], &[1], "firewall: {enabled: true}");
    let (output, boots) = fixture.reboot();
    output.ok().says("the API is unavailable").says("is Ready");
    assert_eq!(boots, [1, 1]);
    fixture.cluster.assert_ready(&["host-1", "host-2"]);
    assert_eq!(fixture.cluster.plan(), [] as [serde_json::Value; 0]);
}

#[test]
#[ignore = "needs root"]
fn three_control_plane_nodes_come_back_one_at_a_time() {
    let fixture = Fixture::new("reboot-three", Testbed::new(3).unwrap());
    fixture.apply(&[0, 1, 2], &[], "");
    let (output, boots) = fixture.reboot();
    output.ok().says("is Ready");
    assert_eq!(boots, [1, 1, 1]);
    assert_eq!(fixture.cluster.etcd_members("host-1"), (crate::names(&[1, 2, 3]), 3));
}
