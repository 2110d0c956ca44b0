use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use futures::future::try_join_all;
use keelyard_provider::CommandFailed;
use keelyard_testbed::{Host, HostSetup};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

use super::*;

fn root_and_sudo() -> Testbed {
    Testbed::with(&[HostSetup::default(), HostSetup { sudo_user: Some("admin"), ..HostSetup::default() }]).unwrap()
}

fn connections(host: &Host) -> usize {
    host.run("ss -Htn state established sport = 22").unwrap().lines().count()
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn args_streams_and_exit_codes_pass_unchanged() {
    let bed = root_and_sudo();
    let args = ["", "a  b", "it's", "\"$HOME\" `id` $(id) !1", "\\", "*", "~", "one\ntwo", "-oX=y", "A=b", "é"];
    let bytes: Vec<u8> = b"\n~.\r\n".iter().copied().chain((0..=255).cycle().take(1 << 20)).collect();
    for machine in TestSpec::new(&bed, &[0, 1]).apply().await {
        let stdout = output(&machine, &[&["printf", "%s\\0"], &args[..]].concat()).await;
        assert_eq!(stdout, args.map(|arg| format!("{arg}\0")).concat());
        assert!(machine.run(&["cat"], &bytes).await.unwrap() == bytes);
        for code in [3, 255] {
            let script = format!("echo Connection refused >&2; exit {code}");
            let exited: CommandFailed = machine.run(&["sh", "-c", &script], &[]).await.unwrap_err().downcast().unwrap();
            assert_eq!((exited.status.code(), exited.stderr.as_str()), (Some(code), "Connection refused"));
        }
        let mut in_terminal = machine.command(&["test", "-t", "1"], true);
        assert!(in_terminal.stdin(Stdio::null()).output().await.unwrap().status.success());
        // More than sshd allows on one connection.
        try_join_all((0..12).map(|_| machine.run(&["sleep", "1"], &[]))).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_file_arrives_whole_or_not_at_all() {
    let bed = root_and_sudo();
    let mut test_spec = TestSpec::new(&bed, &[0, 1]);
    let machines = test_spec.apply().await;
    let [small, large] = ["small", "large"].map(|name| bed.directory().join(name));
    fs_err::write(&small, "small").unwrap();
    fs_err::write(&large, vec![7; 8 << 20]).unwrap();

    let odd = "/srv/new folder/it's $x";
    machines[1].put(&large, odd, 0o750).await.unwrap();
    assert!(fs_err::read(bed[1].path(odd)).unwrap() == fs_err::read(&large).unwrap());
    assert_eq!(fs_err::metadata(bed[1].path(odd)).unwrap().permissions().mode() & 0o7777, 0o750);
    assert!(machines[0].put(&small, "~/file", 0o600).await.unwrap_err().to_string().contains("not absolute"));

    bed[0].small_disk("/srv", 2).unwrap();
    machines[0].put(&small, "/srv/file", 0o600).await.unwrap();
    let error = machines[0].put(&large, "/srv/file", 0o600).await.unwrap_err().to_string();
    assert_one_line_has(&error, &["host-1", "the disk is full", "/srv/file"]);
    assert_eq!(bed[0].run("ls -A /srv; cat /srv/file").unwrap(), "file\nsmall");

    // The kernel says that this file has 4096 bytes and returns only a few, as a lost connection would.
    let error = machines[0].put("/sys/class/net/lo/mtu".as_ref(), "/srv/file", 0o600).await.unwrap_err().to_string();
    assert_one_line_has(&error, &["host-1", "cut short"]);
    assert_eq!(bed[0].run("ls -A /srv; cat /srv/file").unwrap(), "file\nsmall");
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_forward_reaches_loopback_outlasts_a_lost_connection_and_closes() {
    let bed = Testbed::with(&[HostSetup::default(), HostSetup { behind: Some(0), ..HostSetup::default() }]).unwrap();
    let machine = TestSpec::new(&bed, &[1]).apply().await.remove(0);
    let forward = machine.forward(6444).await.unwrap();
    bed[1].run("systemd-run systemd-socket-activate --listen 127.0.0.1:6444 --accept --inetd cat").unwrap();
    eventually("the echo listens", || bed[1].run("ss -Hltn | grep 6444").is_ok()).await;
    let address = forward.address;
    let echo = async |number: u8| {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_u8(number).await?;
        stream.read_u8().await
    };
    assert_eq!(try_join_all((0..20).map(echo)).await.unwrap(), Vec::from_iter(0..20));

    let hang_up = "p=$$; until [ $(cat /proc/$p/comm) = sshd-session ]; do p=$(ps -o ppid= -p $p | tr -d ' '); done; \
                   kill -9 $p; sleep 5";
    let error = machine.run(&["sh", "-c", hang_up], &[]).await.unwrap_err();
    assert_one_line_has(&error.to_string(), &["cannot reach host-2"]);
    assert_eq!(output(&machine, &["hostname"]).await, "host-2\n");
    assert_eq!(echo(42).await.unwrap(), 42);

    drop(forward);
    eventually("the port closes", || std::net::TcpStream::connect(address).is_err()).await;
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_command_connects_by_itself_and_says_why_it_cannot() {
    let bed = Testbed::new(1).unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0]);
    test_spec.apply().await;
    eventually("the dropped provider's connection ends", || connections(&bed[0]) == 0).await;
    let mut command = test_spec.provider().machine(&test_spec.known[0]).unwrap().command(&["hostname"], false);
    assert_eq!(command.output().await.unwrap().stdout, b"host-1\n");

    bed[0].run("systemctl stop ssh").unwrap();
    let machine = test_spec.provider().machine(&test_spec.known[0]).unwrap();
    let done = machine.command(&["true"], false).output().await.unwrap();
    let error = machine.failure(done.status, &String::from_utf8_lossy(&done.stderr));
    assert_one_line_has(&error.to_string(), &["cannot reach host-1", "Connection refused"]);
}

/// The test runs a second copy of itself, with a spec in this variable, as the process to kill.
const CHILD_SPEC_VARIABLE: &str = "KEELYARD_TEST_VICTIMS_SPEC";

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_killed_process_leaves_no_connection_file_or_held_pipe() {
    if let Ok(spec) = std::env::var(CHILD_SPEC_VARIABLE) {
        let _machines = TestSpec { id: ID, spec: spec.parse().unwrap(), known: Vec::new() }.apply().await;
        println!("connected");
        tokio::io::stdin().read_u8().await.unwrap_err();
        return;
    }
    let bed = Testbed::with(&[HostSetup::default(), HostSetup { behind: Some(0), ..HostSetup::default() }]).unwrap();
    let temporary = tempfile::tempdir_in("/tmp").unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--ignored", "--nocapture", "a_killed_process_leaves"]).env("TMPDIR", temporary.path());
    child.env(CHILD_SPEC_VARIABLE, TestSpec::new(&bed, &[0, 1]).spec.to_string());
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().unwrap().ends_with("connected") {}
    let files = || fs_err::read_dir(temporary.path()).unwrap().count();
    assert_eq!((connections(&bed[0]), connections(&bed[1]), files()), (2, 1, 1));

    child.start_kill().unwrap();
    child.wait_with_output().await.unwrap();
    assert_eq!(lines.next_line().await.unwrap(), None);
    eventually("all is gone", || (connections(&bed[0]), connections(&bed[1]), files()) == (0, 0, 0)).await;
}
