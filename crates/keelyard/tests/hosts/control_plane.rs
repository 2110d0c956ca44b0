//! The control plane grows, shrinks and rotates its CAs.

use keelyard_pki::Kubeconfig;
use keelyard_testbed::Testbed;

use crate::harness::run;
use crate::harness::steps::StepMatch;
use crate::{Fixture, names};

const FIREWALL: &str = "firewall: {enabled: true}";

#[test]
#[ignore = "needs root"]
fn the_control_plane_grows_shrinks_and_gets_new_cas() {
    let fixture = Fixture::new("grow", Testbed::new(4).unwrap());
    let cluster = &fixture.cluster;
    fixture.apply(&[0], &[3], FIREWALL);
    fixture.write(&[0, 1, 2], &[3], "1.34.3", FIREWALL);
    cluster.kill_at("apply --yes", StepMatch::action("join-etcd").on("host-2"), 1500);
    cluster.apply();
    assert_eq!(cluster.etcd_members("host-2"), (names(&[1, 2, 3]), 3));

    fixture.write(&[2], &[3], "1.34.3", FIREWALL);
    cluster.kill_at("apply --yes", StepMatch::action("remove-etcd-member").on("host-2"), 1500);
    cluster.apply();
    assert_eq!(cluster.etcd_members("host-3"), (names(&[3]), 1));
    assert!(!fixture.bed[0].path("/etc/kubernetes").exists());

    let read = |file| std::fs::read_to_string(cluster.path(file)).unwrap();
    let authority = || Kubeconfig::parse(&read("kubeconfig")).unwrap().embedded_ca().unwrap().to_owned();
    let old_authority = authority();
    cluster.write("old", &read("kubeconfig"));
    let with_old = || run(cluster.kubectl_command("get nodes").env("KUBECONFIG", cluster.path("old")), "");
    cluster.keelyard("rotate ca --yes --keep-old").ok();
    cluster.fetch_kubeconfig();
    with_old().ok();
    cluster.kubectl("get nodes");
    cluster.keelyard("rotate ca --yes").ok();
    cluster.kubectl("get nodes");
    with_old().exits(1);
    cluster.fetch_kubeconfig();
    assert!(!authority().contains(old_authority.trim()));
    cluster.assert_ready(&["host-3", "host-4"]);
}
