//! Operations that a client must not notice. `scripts/test` runs nothing else beside them.

use keelyard_testbed::Testbed;

use crate::Fixture;
use crate::harness::load::Load;
use crate::harness::steps::StepMatch;

const ALL: [&str; 5] = ["host-1", "host-2", "host-3", "host-4", "host-5"];
const FIREWALL: &str = "firewall: {enabled: true}";

impl Fixture {
    fn start_load(&self) -> Load {
        self.cluster.start_web();
        let address = |index: usize| self.bed[index].address();
        let serves =
            || crate::harness::http_get((address(0), crate::harness::WEB_PORT), std::time::Duration::from_secs(2));
        crate::harness::eventually("the Service answers", serves);
        Load::start(&self.cluster, "load", (0..3).map(address).collect(), address(0))
    }
}

#[test]
#[ignore = "needs root"]
fn an_upgrade_that_is_killed_twice_finishes_and_no_client_notices() {
    let fixture = Fixture::new("upgrade", Testbed::new(5).unwrap());
    let cluster = &fixture.cluster;
    let write = |version| fixture.write(&[0, 1, 2], &[3, 4], version, FIREWALL);
    write("1.34.3");
    cluster.keelyard("bundle fetch").ok();
    write("1.33.4");
    cluster.apply();
    let own_settings = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 77\n";
    fixture.bed[3].write("/etc/kubernetes/kubelet.conf.d/50-mine.conf", own_settings).unwrap();
    let socket = || cluster.on("host-4", "cat /var/lib/kubelet/instance-config.yaml");
    let socket_before = socket();
    let load = fixture.start_load();

    write("1.34.3");
    let output = cluster.kill_at("apply --yes", StepMatch::roll_of("control-plane").on("host-2"), 3000);
    assert!(output.contains("backed up to"), "{output}");
    let kubelets = || cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}");
    assert_eq!(kubelets().matches("v1.33.4").count(), 5);
    cluster.keelyard("status").says("upgrade is not finished");
    cluster.kill_at("apply --yes", StepMatch::action("drain"), 0);
    for host in &fixture.bed[..3] {
        cluster
            .try_kubectl(&format!("--server https://{}:6443 get --raw /version", host.address()))
            .ok()
            .says("v1.34.3");
    }
    cluster.kill_at("apply --yes", StepMatch::roll_of("kubelet-start").on("host-4"), 500);
    cluster.apply();
    load.assert_undisturbed(cluster);

    cluster.assert_ready(&ALL);
    assert_eq!(kubelets().matches("v1.34.3").count(), 5);
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..unschedulable}"), "");
    assert_eq!(cluster.get("node host-4")["status"]["capacity"]["pods"], "77");
    assert_eq!(socket(), socket_before);
    assert_eq!(cluster.plan(), [] as [serde_json::Value; 0]);
    write("1.33.4");
    cluster.keelyard("apply --yes").exits(2).says("downgrade");
}

#[test]
#[ignore = "needs root"]
fn a_rotation_of_the_cas_that_is_killed_finishes_and_no_client_notices() {
    let fixture = Fixture::new("cas", Testbed::new(4).unwrap());
    let cluster = &fixture.cluster;
    fixture.apply(&[0, 1, 2], &[3], FIREWALL);
    let load = fixture.start_load();
    cluster.kill_at("rotate ca --yes --keep-old", StepMatch::roll_of("control-plane").on("host-2"), 1000);
    cluster.keelyard("rotate ca --yes --keep-old").ok();
    cluster.fetch_kubeconfig();
    cluster.keelyard("rotate ca --yes").ok();
    cluster.fetch_kubeconfig();
    load.assert_undisturbed(cluster);
    cluster.assert_ready(&ALL[..4]);
}
