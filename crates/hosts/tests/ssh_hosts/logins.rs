use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use keelyard_testbed::HostSetup;
use tokio::process::Command;

use super::*;

async fn new_key(path: &Path, passphrase: &str) {
    let status = Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", passphrase, "-f"]).arg(path).status();
    assert!(status.await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_key_sudo_another_port_and_a_jump_host_all_lead_to_root() {
    let sudo = HostSetup { sudo_user: Some("admin"), port: 2222, ..HostSetup::default() };
    let bed =
        Testbed::with(&[HostSetup::default(), sudo, HostSetup { behind: Some(1), ..HostSetup::default() }]).unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0, 1, 2]);
    let directory = bed.directory().join("it's \"100%d\" [odd] *");
    fs_err::create_dir(&directory).unwrap();
    for (field, file) in [("keyFile", bed.key_file()), ("sshConfig", bed.ssh_config())] {
        fs_err::rename(file, directory.join(field)).unwrap();
        test_spec.settings()[field] = json!(directory.join(field));
    }
    test_spec.settings()["knownHostsFile"] = json!(directory.join("new/known"));

    for (machine, host) in test_spec.apply().await.iter().zip(bed.iter()) {
        let stdout = output(machine, &["sh", "-c", "echo $(hostname) $(id -un) $(command -v nft) $(umask) $PWD"]).await;
        assert_eq!(stdout, format!("{} root /usr/sbin/nft 0022 /\n", host.name()));
    }
    let places: Vec<_> = test_spec.known.iter().map(|place| (place.address, place.ssh_ports.clone())).collect();
    assert_eq!(places, [(bed[0].address(), vec![22]), (bed[1].address(), vec![2222]), (bed[2].address(), vec![22])]);
    assert!(fs_err::read_to_string(directory.join("new/known")).unwrap().lines().count() >= 3);
    assert_eq!(bed[0].run("journalctl --unit ssh | grep -c Accepted").unwrap(), "1\n", "one connection serves all");
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn the_agent_and_the_users_config_are_used() {
    let hidden = HostSetup { sudo_user: Some("admin"), port: 2200, behind: Some(0), ..HostSetup::default() };
    let bed = Testbed::with(&[HostSetup::default(), hidden]).unwrap();
    let socket = bed.directory().join("agent");
    let mut agent = Command::new("ssh-agent");
    let _agent = agent.arg("-Da").arg(&socket).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually("the agent listens", || socket.exists()).await;
    let added = Command::new("ssh-add").arg("-q").arg(bed.key_file()).env("SSH_AUTH_SOCK", &socket).status();
    assert!(added.await.unwrap().success());
    let config = format!(
        "Host gate\n HostName {}\n User root\nHost inner\n HostName {}\n User admin\n Port 2200\n ProxyJump gate\n\
         Host *\n IdentityAgent {}\n RequestTTY force\n RemoteCommand tmux\n ControlMaster auto\n ControlPersist 1h\n",
        bed[0].address(),
        bed[1].address(),
        socket.display()
    );
    fs_err::write(bed.ssh_config(), config).unwrap();

    let mut test_spec = TestSpec::new(&bed, &[1]);
    *test_spec.settings() = json!({"sshConfig": bed.ssh_config(), "knownHostsFile": bed.known_hosts_file()});
    test_spec.spec["pools"][0]["hosts"] = json!(["inner"]);
    assert_eq!(output(&test_spec.apply().await[0], &["hostname"]).await, "host-2\n");
    assert_eq!((test_spec.known[0].address, &test_spec.known[0].ssh_ports), (bed[1].address(), &vec![2200]));
    assert_eq!(test_spec.provider().api_endpoint(&test_spec.known[0]), None);
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_changed_host_key_is_refused_on_a_host_and_on_a_jump_host() {
    let bed = Testbed::with(&[HostSetup::default(), HostSetup { behind: Some(0), ..HostSetup::default() }]).unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0, 1]);
    fs_err::write(bed.ssh_config(), "StrictHostKeyChecking yes\n").unwrap();
    assert_one_line_has(&test_spec.survey_error().await, &["host-1", "allows known keys only"]);

    fs_err::write(bed.ssh_config(), "StrictHostKeyChecking no\n").unwrap();
    test_spec.apply().await;
    bed[0].reinstall().unwrap();
    let unreachable = test_spec.provider().survey().await.unwrap().unreachable;
    let changed = format!("the host key of {} has changed", bed[0].address());
    for name in ["host-1", "host-2"] {
        assert_one_line_has(&unreachable[name], &[&changed]);
    }

    let advice = unreachable["host-1"].split('`').nth(1).unwrap();
    assert!(Command::new("sh").args(["-c", advice]).output().await.unwrap().status.success());
    let survey = test_spec.provider().survey().await.unwrap();
    assert!(survey.unreachable.is_empty(), "{survey:?}");
    assert_eq!(Vec::from_iter(survey.absent), ["host-1"]);
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn each_failed_login_names_its_host_and_cause_and_no_host_is_touched() {
    let mut setups = vec![HostSetup::default(); 9];
    setups[4].sudo_user = Some("admin");
    let bed = Testbed::with(&setups).unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0, 1, 2, 3, 4, 5, 6, 7, 8]);
    let [wrong, locked, open] = ["wrong", "locked", "open"].map(|name| bed.directory().join(name));
    new_key(&wrong, "").await;
    new_key(&locked, "a passphrase").await;
    fs_err::copy(bed.key_file(), &open).unwrap();
    fs_err::set_permissions(&open, PermissionsExt::from_mode(0o644)).unwrap();

    let workers = &mut test_spec.spec["pools"][1]["hosts"];
    workers[0]["keyFile"] = json!(wrong);
    bed[2].power_off().unwrap();
    workers[2]["port"] = json!(2222);
    bed[4].write("/etc/sudoers.d/testbed", "admin ALL=(ALL) ALL\n").unwrap();
    bed[5].copy(&locked.with_extension("pub"), "/root/.ssh/authorized_keys").unwrap();
    workers[4]["keyFile"] = json!(locked);
    bed[6].write("/root/.bashrc", "echo Welcome\n").unwrap();
    workers[6]["keyFile"] = json!(bed.directory().join("missing"));
    workers[7]["keyFile"] = json!(open);

    let error = test_spec.survey_error().await;
    let causes = [
        "the key was refused",
        "check that the host is on",
        "Connection refused",
        "sudo: a password is required",
        "ssh-agent",
        "the login prints \"Welcome\"",
        "No such file",
        "chmod 600",
    ];
    for (host, cause) in bed[1..].iter().zip(causes) {
        assert_one_line_has(&error, &[&host.name(), &host.address().to_string(), cause]);
    }
    assert!(!error.contains("host-1") && !bed[0].path("/var/lib/keelyard-node").exists(), "{error}");
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_jump_host_is_not_flooded_with_logins() {
    let mut setups = vec![HostSetup { behind: Some(0), ..HostSetup::default() }; 15];
    setups[0].behind = None;
    let bed = Testbed::with(&setups).unwrap();
    bed[0].run("echo MaxStartups 10 >/etc/ssh/sshd_config.d/strict.conf; systemctl restart ssh").unwrap();
    let survey = TestSpec::new(&bed, &Vec::from_iter(1..15)).provider().survey().await.unwrap();
    assert_eq!(survey.node_endpoints.len(), 14);
}
