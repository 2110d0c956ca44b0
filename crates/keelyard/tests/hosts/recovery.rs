//! Recovery from lost nodes, lost state and expired certificates.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use keelyard_pki::{Authority, Certificate, CertificateProfile, KeyPair, Kubeconfig, KubeconfigCredentials};
use keelyard_testbed::{Host, Testbed};

use crate::harness::steps::StepMatch;
use crate::harness::{eventually, eventually_ok};
use crate::{Fixture, failover, names};

const BACKUPS: &str = "backups: {every: 10s, keep: 2}";

#[test]
#[ignore = "needs root"]
fn a_scheduled_backup_brings_back_a_lost_control_plane_with_lost_state_and_a_deleted_cluster() {
    restore_from_scheduled_backups(1);
}

#[test]
#[ignore = "needs root"]
fn three_lost_control_plane_nodes_come_back_from_a_scheduled_backup() {
    restore_from_scheduled_backups(3);
}

/// The first host is the worker, and the control plane follows. The last restore is onto the third host alone.
fn restore_from_scheduled_backups(members: usize) {
    let fixture = Fixture::new("restore", Testbed::new(members.max(2) + 1).unwrap());
    let cluster = &fixture.cluster;
    let control_plane = &fixture.bed[1..=members];
    let member_names = Vec::from_iter(control_plane.iter().map(Host::name));
    fixture.apply(&Vec::from_iter(1..=members), &[0], BACKUPS);
    cluster.start_web();
    cluster.kubectl("create secret generic precious --from-literal key=a-secret-value");
    let stored = |host: &Host| host.run("ls /var/backups/keelyard/*/*.kybackup 2>/dev/null || true").unwrap();
    let all =
        || control_plane.iter().flat_map(|host| stored(host).lines().map(|file| host.path(file)).collect::<Vec<_>>());
    let written = Timestamp::now();
    let scheduled = eventually("a backup has the Secret", || {
        let is_later = |file: &std::path::PathBuf| {
            keelyard_protocol::backup::peek(file).is_ok_and(|backup| backup.created > written + Duration::from_secs(1))
        };
        all().find(is_later).ok_or("there is no new one".to_owned())
    });
    std::fs::copy(scheduled, cluster.path("scheduled")).unwrap();
    let bytes = std::fs::read(cluster.path("scheduled")).unwrap();
    assert!(!bytes.windows(9).any(|window| window == b"/registry"));
    cluster.kubectl("create configmap too-late");

    std::fs::write(cluster.path("damaged"), &bytes[..bytes.len() - 100]).unwrap();
    cluster.keelyard("restore damaged --yes").exits(2).says("damaged");
    cluster.kubectl("get configmap too-late");

    control_plane.iter().for_each(|host| host.wipe().unwrap());
    cluster.keelyard("apply --yes").exits(1).says("keelyard restore");
    cluster.write("key", &cluster.keelyard("backup --print-key").ok().out);
    std::fs::remove_dir_all(cluster.path("state")).unwrap();
    cluster.kill_at("restore scheduled --key key --yes", StepMatch::action("restore-etcd"), 300);
    cluster.keelyard("apply --yes").exits(2).says("restore");
    cluster.keelyard("restore scheduled --yes").ok();
    let has_data = || {
        assert_eq!(cluster.get("secret precious")["data"]["key"], "YS1zZWNyZXQtdmFsdWU=");
        eventually_ok("the workload serves", || cluster.in_pod("deployment/web", "wget -T 3 -qO- web"));
    };
    has_data();
    cluster.try_kubectl("get configmap too-late").exits(1).says("NotFound");
    assert_eq!(cluster.etcd_members(&control_plane[members - 1].name()), (member_names, members));
    cluster.assert_ready(&["host-1", "host-2", "host-3", "host-4"][..=members]);

    cluster.keelyard("backup --out on-demand").ok();
    eventually("a scheduled backup is made", || all().next().ok_or("there is none".to_owned()));
    cluster.keelyard("delete --yes").ok();
    assert!(all().count() > 0 && control_plane.iter().all(|host| stored(host).lines().count() <= 2));
    fixture.write(&[2], &[0], "1.34.3", BACKUPS);
    cluster.keelyard("restore on-demand --yes").ok();
    cluster.fetch_kubeconfig();
    has_data();
    cluster.assert_ready(&["host-1", "host-3"]);
}

#[test]
#[ignore = "needs root"]
fn certificates_are_renewed_before_and_after_they_expire() {
    let fixture = Fixture::new("expired", Testbed::new(2).unwrap());
    let cluster = &fixture.cluster;
    fixture.apply(&[0], &[1], "backups: {every: never}\ncertificates: {autoRenew: false}");
    age_certificates(&fixture.bed, 350);
    cluster.keelyard("status").says("`keelyard apply` renews it");
    cluster.apply();
    assert_eq!(cluster.status()["warnings"], serde_json::json!([]));

    age_certificates(&fixture.bed, 400);
    for host in fixture.bed.iter() {
        host.power_off().unwrap();
        host.power_on().unwrap();
    }
    assert_eq!(cluster.status()["ready"], false);
    cluster.keelyard("status").says("expired on");
    cluster.keelyard("rotate certs --yes").ok();
    cluster.assert_ready(&["host-1", "host-2"]);
    cluster.start_web();
    eventually_ok("kubectl exec works", || cluster.in_pod("deployment/web", "true"));
}

/// Replaces every certificate except the CAs with one that was issued this many days ago.
fn age_certificates(hosts: &[Host], days: i64) {
    let authorities = ["ca", "etcd/ca", "front-proxy-ca"].map(|name| {
        let read = |end| hosts[0].run(&format!("cat /etc/kubernetes/pki/{name}.{end}")).unwrap();
        Authority::from_pem(&read("crt"), &read("key")).unwrap()
    });
    let aged = |pem: &str| -> Option<KeyPair> {
        let old = Certificate::from_pem(pem).ok().filter(|old| !old.is_ca)?;
        let signer = authorities.iter().find(|authority| old.signed_by(&authority.certificate().unwrap()))?;
        let profile = CertificateProfile {
            organizations: old.organizations.into_iter().collect(),
            dns_names: old.dns_names.into_iter().collect(),
            ips: old.ips.into_iter().collect(),
            usages: old.usages.into_iter().collect(),
            ..CertificateProfile::client(old.common_name, &[])
        };
        signer.issue(&profile, Timestamp::now() - SignedDuration::from_hours(24 * days)).ok()
    };
    for host in hosts {
        let put = |file: &str, text: &str| crate::harness::run(&mut host.command(&["tee", file]), text).ok();
        let files = host
            .run("find /etc/kubernetes /var/lib/kubelet/pki -name '*.crt' -o -name '*.conf' -o -name '*current.pem'");
        for file in files.unwrap().lines() {
            let text = host.run(&format!("cat {file}")).unwrap();
            if let Ok(kubeconfig) = Kubeconfig::parse(&text) {
                if let Some(pair) = kubeconfig.embedded_client().and_then(|client| aged(&client.cert)) {
                    put(
                        file,
                        &Kubeconfig { credentials: KubeconfigCredentials::Embedded(pair), ..kubeconfig }.render(),
                    );
                }
            } else if let Some(pair) = aged(&text) {
                if let Some(stem) = file.strip_suffix(".crt") {
                    put(file, &pair.cert);
                    put(&format!("{stem}.key"), &pair.key);
                } else {
                    put(file, &pair.combined());
                }
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_dead_control_plane_node_is_survived_and_replaced_but_quorum_is_never_given_up() {
    let fixture = Fixture::new("replace", Testbed::new(4).unwrap());
    let cluster = &fixture.cluster;
    failover::apply_with_shared_addresses(&fixture);
    let victim = failover::cut_the_holder_of_both_addresses(&fixture);
    let dead = fixture.bed[victim].name();
    let mut alive = names(&[1, 2, 3]);
    alive.remove(victim);
    eventually_ok("the API takes writes", || cluster.try_kubectl("annotate --overwrite namespace default alive=yes"));
    cluster.kubectl("rollout restart deployment/web");
    cluster.kubectl("rollout status deployment/web --timeout 2m");
    cluster.keelyard(&format!("replace {} --yes", alive[0])).exits(2).says("quorum");
    assert_eq!(cluster.etcd_members(&alive[0]), (alive.clone(), 3));

    cluster.keelyard(&format!("replace {dead} --yes")).exits(1).says("cannot be rebuilt");
    assert_eq!(cluster.etcd_members(&alive[0]), (alive.clone(), 2));
    fixture.bed[victim].wipe().unwrap();
    cluster.keelyard(&format!("replace {dead} --yes")).ok();
    assert_eq!(cluster.etcd_members(&dead), (names(&[1, 2, 3]), 3));
    cluster.assert_ready(&["host-1", "host-2", "host-3", "host-4"]);

    cluster.keelyard("delete --yes").ok();
    assert!(fixture.bed.iter().all(|host| !host.run("ip -4 address").unwrap().contains("/32")));
}
