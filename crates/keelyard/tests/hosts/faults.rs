//! Hosts that fail, and nodes that keelyard does not manage.

use keelyard_testbed::{HostSetup, Testbed, count_ssh_commands, kubeadm};

use crate::harness::{VERSION, eventually_ok};
use crate::{Fixture, host_firewalls};

const FIREWALL: &str = "firewall: {enabled: true}";

#[test]
#[ignore = "needs root"]
fn a_host_at_fault_is_named_and_no_other_is_harmed_and_delete_puts_all_back() {
    let preconfigured = HostSetup { containerd: true, sudo_user: Some("ops"), port: 2222, ..HostSetup::default() };
    let fixture =
        Fixture::new("faults", Testbed::with(&[HostSetup::default(), preconfigured, HostSetup::default()]).unwrap());
    let cluster = &fixture.cluster;
    let bed = &fixture.bed;
    let inventory = |index: usize| {
        let script = "find /etc /opt /usr/local /var/lib -xdev -maxdepth 3 | grep -v -e ^/var/lib/containerd -e ^/var/lib/systemd -e ^/var/lib/sudo | sort
            cat /etc/containerd/config.toml 2>&1 || true; nft list tables; ip -o link | cut -d: -f2; systemctl is-active containerd || true
            ps -C containerd -o args= || true";
        bed[index].run(script).unwrap()
    };
    // As on Flatcar, its unit names a config below /usr. No pod starts there unless keelyard's settings are read.
    let drop_in = "[Service]\nEnvironment=CONTAINERD_CONFIG=/usr/share/containerd.toml\n\
                   ExecStart=\nExecStart=/usr/bin/containerd --config ${CONTAINERD_CONFIG}\n";
    bed[1].write("/usr/lib/systemd/system/containerd.service.d/config.conf", drop_in).unwrap();
    bed[1].write("/usr/share/containerd.toml", "version = 2\n# the owner's\n").unwrap();
    bed[1].run("systemctl daemon-reload; systemctl restart containerd").unwrap();
    host_firewalls::drop_forwarded_packets(&bed[0], "iptables-nft");
    let before = [0, 1].map(inventory);
    let settings = format!("{FIREWALL}\n{}", host_firewalls::load_balancer(&fixture));
    fixture.apply(&[0], &[1], &settings);
    bed[1].run("grep \"# the owner's\" /etc/containerd/config.toml").unwrap();
    cluster.chapter("round trips", || {
        let (_, commands) = count_ssh_commands(&bed[..2], || cluster.keelyard("apply --yes").ok()).unwrap();
        assert_eq!(commands, [1, 1], "an apply with nothing to do takes one round trip to each host");
    });
    cluster.chapter("legacy iptables", || host_firewalls::drop_with_legacy_iptables_later(&bed[1]));
    cluster.start_web();
    cluster.chapter("verify", || {
        cluster.keelyard("verify").ok().says("0 failed");
    });
    cluster.chapter("nftables service", || {
        host_firewalls::firewall_and_services_survive_nftables_service(&fixture, &bed[1])
    });
    let running = cluster.running(&["host-1", "host-2"]);

    fixture.write(&[0], &[1, 2], "1.34.3", &settings);
    bed[2].power_off().unwrap();
    cluster.keelyard("apply --yes").exits(1).says("host-3");
    bed[2].power_on().unwrap();
    bed[2].run("mv /root/.ssh/authorized_keys /root/keys").unwrap();
    cluster.keelyard("apply --yes").exits(1).says("host-3").says("key");
    bed[2].run("mv /root/keys /root/.ssh/authorized_keys").unwrap();
    bed[2].small_disk("/opt", 20).unwrap();
    cluster.keelyard("apply --yes").exits(1).says("host-3").says("/opt");
    assert_eq!(cluster.running(&["host-1", "host-2"]), running);
    cluster.assert_ready(&["host-1", "host-2"]);

    host_firewalls::add_leftovers_of_calico_and_cilium(&bed[0]);
    cluster.keelyard("delete --yes").ok();
    bed[..2].iter().for_each(host_firewalls::assert_only_the_hosts_own_rules_are_left);
    for (index, before) in before.iter().enumerate() {
        let after = inventory(index);
        let only_in = |one: &str, other: &str| {
            one.lines().filter(|line| !other.lines().any(|known| known == *line)).collect::<Vec<_>>().join("\n")
        };
        assert_eq!(
            (only_in(before, &after), only_in(&after, before)),
            (String::new(), String::new()),
            "host {}",
            index + 1
        );
    }
}

#[test]
#[ignore = "needs root"]
fn stock_kubeadm_joins_a_node_and_apply_leaves_it_alone() {
    let spare = HostSetup { containerd: true, ..HostSetup::default() };
    let fixture =
        Fixture::new("unmanaged", Testbed::with(&[HostSetup::default(), spare, HostSetup::default()]).unwrap());
    let cluster = &fixture.cluster;
    let unmanaged = &fixture.bed[1];
    fixture.apply(&[0], &[], FIREWALL);
    let bundle = keelyard_testbed::bundle(VERSION).unwrap();
    kubeadm::install(unmanaged, &bundle).unwrap();
    let cache = keelyard_testbed::cache().unwrap();
    let binary = env!("CARGO_BIN_EXE_keelyard-node").as_ref();
    unmanaged.import(&futures::executor::block_on(cache.node_image(&bundle, binary)).unwrap().1).unwrap();

    kubeadm::join(unmanaged, cluster.keelyard("token --ttl 10m").ok().out.trim()).unwrap();
    cluster.kubectl("wait --for condition=Ready node/host-2 --timeout 2m");
    let identity = || {
        (
            cluster.get("node host-2")["metadata"]["uid"].clone(),
            unmanaged.run("systemctl show -p InvocationID kubelet").unwrap(),
        )
    };
    let before = identity();
    fixture.apply(&[0], &[2], FIREWALL);
    cluster.assert_ready(&["host-1", "host-2", "host-3"]);
    assert_eq!(identity(), before);
    assert_eq!(cluster.plan(), [] as [serde_json::Value; 0]);

    crate::adopt::lose_state_and_rebuild_it(cluster);

    let pods = cluster.start_web();
    let on = |node: &str| pods.iter().find(|pod| pod["spec"]["nodeName"] == node).unwrap();
    let call = format!("wget -T 3 -qO- {}:8080", on("host-2")["status"]["podIP"].as_str().unwrap());
    eventually_ok("a pod on the unmanaged node is reached", || {
        cluster.in_pod(on("host-3")["metadata"]["name"].as_str().unwrap(), &call)
    });
    cluster.keelyard("rotate ca --yes").exits(2).says("host-2");
}
