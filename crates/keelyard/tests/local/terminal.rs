//! What a person at a terminal sees, through the pseudo-terminal of `script`.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::harness::{Cluster, NO_UPLINK};

#[test]
#[ignore = "needs root"]
fn a_terminal_shows_each_nodes_step_and_ctrl_c_stops_cleanly() {
    let cluster = Cluster::new("terminal", NO_UPLINK);
    interrupt(&cluster, "apply", "[y/N]");
    interrupt(&cluster, "apply --yes", "> wait for the control plane on control-1 (");

    let piped = cluster.apply().says("is Ready");
    assert!(!piped.err.contains(['\x1b', '\r', '>']), "{}", piped.err);
}

/// Presses Ctrl-C once the screen shows `text`.
fn interrupt(cluster: &Cluster, arguments: &str, text: &str) {
    let mut script = Command::new("script");
    let line = format!("stty rows 40 cols 100; exec \"$KEELYARD\" {arguments}");
    script.args(["--quiet", "--return", "--command", &line, "/dev/null"]).current_dir(&cluster.directory);
    script.env("KEELYARD", env!("CARGO_BIN_EXE_keelyard")).env("KEELYARD_STATE", cluster.path("state"));
    script.envs([("SHELL", "/bin/sh"), ("TERM", "xterm"), ("NO_COLOR", "1")]).env_remove("KEELYARD_PASSPHRASE");
    let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut keys = terminal.stdin.take().unwrap();
    let mut screen = terminal.stdout.take().unwrap();

    let mut seen = Vec::new();
    let mut chunk = [0; 4096];
    while !String::from_utf8_lossy(&seen).contains(text) {
        let count = screen.read(&mut chunk).unwrap();
        assert_ne!(count, 0, "it ended without showing `{text}`:\n{}", String::from_utf8_lossy(&seen));
        seen.extend(&chunk[..count]);
    }
    keys.write_all(b"\x03").unwrap();
    screen.read_to_end(&mut seen).unwrap();
    let seen = String::from_utf8_lossy(&seen);
    assert_eq!(terminal.wait().unwrap().code(), Some(130), "{seen}");
    assert!(seen.contains("error: interrupted; run the same command again"), "{seen}");
    cluster.keelyard("unlock").ok().says("is not locked");
}
