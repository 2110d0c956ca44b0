//! One real local cluster, from its first `apply` to `delete`.
#![allow(clippy::unwrap_used)]

mod control_plane;
#[path = "../harness/mod.rs"]
mod harness;
mod load_balancers;
mod log;
mod node_agent;
mod policies;
mod storage;
mod workloads;

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use harness::chapters::Chapters;
use harness::steps::StepMatch;
use harness::{Cluster, leftovers, pools, run};

const NODES: [&str; 3] = ["control-1", "workers-1", "workers-2"];
const SETTINGS: &str = "
provider: {local: {uplink: false, mtu: 1460}}
kubernetes:
  audit: true
  extraFiles: [{path: /etc/extra/note.txt, from: note.txt}]
  registries: {images.invalid: {credentialsFile: login.txt}}
";

#[test]
#[ignore = "needs root, and the network on its first run"]
fn a_cluster_from_apply_to_delete() {
    let [port, later_port] = load_balancers::free_ports();
    let mut cluster = Cluster::new("quick", &(load_balancers::with_port(SETTINGS, port) + &pools(1, 2)));
    cluster.write("note.txt", "from the spec's directory");
    cluster.write("login.txt", log::REGISTRY_LOGIN);
    cluster.keelyard("plan --exit-code").exits(3);
    load_balancers::a_taken_port_is_refused_before_anything_is_made(&cluster, port);
    let creation = a_second_apply_at_the_same_time_is_refused(&cluster);
    cluster.assert_ready(&NODES);
    cluster.chapter("log", || log::shows_calls_and_holds_no_secret(&cluster, &creation));
    cluster.chapter("first pods", || workloads::the_controllers_keep_the_first_pods(&cluster, &creation));
    cluster.chapter("second apply", || a_second_apply_changes_and_restarts_nothing(&cluster));

    cluster.chapter("sudo", || up_hands_the_cluster_to_the_user_behind_sudo(&cluster));
    cluster.chapter("workloads", || workloads::pods_services_and_kubectl_work(&cluster));
    cluster.chapter("load balancers", || {
        load_balancers::a_service_is_reached_at_its_address_and_on_loopback(&cluster, port)
    });
    cluster.chapter("image load", || workloads::a_loaded_image_runs(&cluster));
    cluster.chapter("storage", || storage::claims_get_volumes_and_their_reclaim_policy_is_carried_out(&cluster));
    cluster.chapter("network policies", || policies::are_enforced(&cluster));
    cluster.chapter("kubeadm certs", || control_plane::kubeadm_reads_the_certificates(&cluster));
    cluster.chapter("encryption and audit", || control_plane::secrets_are_encrypted_and_requests_audited(&cluster));
    cluster.chapter("authorization", || control_plane::nobody_has_more_rights_than_they_were_given(&cluster));
    cluster.chapter("agent's permissions", || node_agent::has_no_pod_and_only_its_accounts_permissions(&cluster));
    cluster.chapter("agent's certificate", || node_agent::its_client_follows_a_renewed_certificate(&cluster));
    cluster.chapter("stopped agent", || node_agent::status_names_a_stopped_agent_and_apply_starts_it(&cluster));
    cluster.chapter("kubelet renewal", || control_plane::kubelet_renews_its_client_certificate(&cluster));
    cluster.chapter("diagnose", || control_plane::a_diagnosis_holds_no_key(&cluster));

    // The passphrase is set only now, because it makes every command slower.
    cluster.env.push(("KEELYARD_PASSPHRASE".to_owned(), log::PASSPHRASE.to_owned()));
    cluster.write_spec(&(load_balancers::with_port(SETTINGS, later_port) + policies::SWITCHED_OFF + &pools(1, 3)));
    let growth = cluster.keelyard("apply --yes --timeout 3m -vv").ok().err;
    cluster.assert_ready(&[&NODES[..], &["workers-3"]].concat());
    cluster.chapter("moved port", || load_balancers::the_loopback_port_has_moved(port, later_port));
    cluster.chapter("policies switched off", || policies::are_no_longer_enforced(&cluster));
    cluster.chapter("passphrase", || {
        let keys = std::fs::read(cluster.path("state").join(&cluster.name).join("keys.state.json")).unwrap();
        assert!(!String::from_utf8_lossy(&keys).contains("PRIVATE KEY"), "a late passphrase has encrypted nothing");
        let token = cluster.keelyard("token -vv -o json").ok().err;
        log::holds_no_secret(&cluster, &(growth + &token));
    });

    let id = cluster.id();
    assert_ne!(leftovers(&id), "");
    cluster.keelyard("delete").exits(2).says("--yes");
    cluster.keelyard("delete --yes").ok();
    assert_eq!(leftovers(&id), "");
    assert_eq!(cluster.keelyard("list -o json").json(), serde_json::json!([]));
}

#[test]
fn failed_chapters_fail_their_test_after_the_later_ones_have_run() {
    let chapters = Chapters::default();
    assert!(!chapters.run("first", || panic!("on purpose")));
    assert!(chapters.run("second", || {}));
    assert!(!chapters.run("third", || panic!("on purpose")));
    let panic = std::panic::catch_unwind(move || drop(chapters)).unwrap_err();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "these chapters failed: first, third");
}

#[test]
fn a_step_is_recognized_by_the_whole_values_of_its_fields() {
    let roll = "1.0 s  info: step: update kubelet on host-20 action=roll phases=certs,kubelet-start nodes=host-20\n";
    assert!(StepMatch::roll_of("kubelet-start").on("host-20").matches(roll));
    assert!(StepMatch::action("roll").in_pool("host").matches(roll));
    assert!(!StepMatch::action("roll").on("host-2").matches(roll));
    assert!(!StepMatch::action("roll").in_pool("ho").matches(roll));
    assert!(!StepMatch::roll_of("control-plane").matches(roll));

    let wait = "1.0 s  info: step: wait for the API action=wait condition=api";
    assert!(StepMatch::wait_for("api").matches(wait));
    assert!(!StepMatch::wait_for("dns").matches(wait));
    assert!(!StepMatch::action("wait").matches("error: action=wait is only quoted here"));
}

/// Returns the log of the first `apply`.
fn a_second_apply_at_the_same_time_is_refused(cluster: &Cluster) -> String {
    let file = std::fs::File::create(cluster.path("log")).unwrap();
    let log = || String::from_utf8_lossy(&std::fs::read(cluster.path("log")).unwrap()).into_owned();
    let mut command = cluster.command("apply --yes -vv");
    let mut first = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(file).spawn().unwrap();
    while !log().lines().any(|line| StepMatch::action("ensure-machines").matches(line)) {
        assert!(first.try_wait().unwrap().is_none(), "it ended too soon:\n{}", log());
        std::thread::sleep(Duration::from_millis(20));
    }
    let second = cluster.keelyard("apply --yes").says(&first.id().to_string());
    assert_ne!(second.code, Some(0));
    assert!(first.wait().unwrap().success(), "{}", log());
    cluster.fetch_kubeconfig();
    log()
}

fn a_second_apply_changes_and_restarts_nothing(cluster: &Cluster) {
    let versions = || {
        cluster.kubectl(
            "get -A daemonsets,deployments,configmaps,rolebindings -o jsonpath={.items[*].metadata.resourceVersion}",
        )
    };
    let before = (cluster.running(&NODES), versions());
    assert_eq!(cluster.plan(), [] as [serde_json::Value; 0]);
    cluster.apply();
    assert_eq!((cluster.running(&NODES), versions()), before);
    assert_eq!(cluster.kubectl("get pods -A -o jsonpath={..restartCount}").replace(['0', ' '], ""), "");
}

fn up_hands_the_cluster_to_the_user_behind_sudo(cluster: &Cluster) {
    const NOBODY: u32 = 65534;
    let mut up = cluster.command(&format!("up {}", cluster.name));
    let output = run(up.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string()), "").ok().out;
    let kubeconfig = output.split_whitespace().find_map(|word| word.strip_prefix("KUBECONFIG=")).expect(&output);
    let as_user = |user: u32| {
        let mut kubectl = Command::new(std::path::Path::new(kubeconfig).with_file_name("kubectl"));
        run(
            kubectl.uid(user).gid(user).env_clear().current_dir("/").args(["--kubeconfig", kubeconfig, "get", "nodes"]),
            "",
        )
    };
    as_user(NOBODY).ok().says("workers-2");
    as_user(NOBODY - 1).exits(1).says("permission denied");
}
