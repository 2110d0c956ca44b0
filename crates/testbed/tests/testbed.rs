//! Tests of the SSH hosts and of the kubeadm baseline.

use std::process::Command;

use keelyard_spec::{BundleSource, release};
use keelyard_testbed::{Testbed, bundle, kubeadm};

#[test]
#[ignore = "needs root and runc"]
fn beds_are_sealed_from_each_other_and_leave_nothing() {
    let one = Testbed::new(2).unwrap();
    let other = Testbed::new(1).unwrap();
    let greeting = |address| one[0].run(&format!("timeout 2 bash -c 'head -c 4 </dev/tcp/{address}/22'"));
    assert_eq!(greeting(one[1].address()).unwrap(), "SSH-");
    assert!(greeting(other[0].address()).is_err());

    let directory = one.directory().display().to_string();
    let slot = one[0].address().octets()[2];
    let traces = || {
        let all = "ip -o link; ip netns; cat /proc/mounts; find /sys/fs/cgroup -type d";
        let script = format!("({all}) | grep -E 'kybed{slot}\\b|{directory}/'; ls -d {directory}");
        String::from_utf8(Command::new("sh").args(["-c", &script]).output().unwrap().stdout).unwrap()
    };
    assert!(traces().contains("cgroup"));
    drop(one);
    assert_eq!(traces(), "");
}

#[test]
#[ignore = "needs root, runc and the bundle"]
fn stock_kubeadm_makes_a_cluster_whose_dns_answers() {
    let (_, timings) = kubeadm::baseline(&bundle(release::newest(BundleSource::Packages)).unwrap(), 1, 2).unwrap();
    println!("{timings:.1?}");
    assert!(
        [timings.booted, timings.initialised, timings.joined, timings.nodes_ready, timings.dns_answers].is_sorted()
    );
}
