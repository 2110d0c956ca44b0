//! Help, usage errors, and output that cannot be written.

use std::process::Stdio;

use crate::sandbox::{CommandOutput, Sandbox};

#[test]
fn help_and_version_are_results() {
    let sandbox = Sandbox::empty();
    sandbox.run("--help").exits(0).prints(&["apply", "Exit codes", "KEELYARD_STATE"]);
    sandbox.run("--version").exits(0).prints(&[env!("CARGO_PKG_VERSION")]);
}

#[test]
fn a_bad_command_line_is_refused() {
    let sandbox = Sandbox::with("");
    for (command, cause) in [
        ("", "Usage"),
        ("aply", "apply"),
        ("init Demo_1", "DNS name"),
        ("init demo --provider azure", "openstack"),
        ("status -o xml", "json"),
        ("status --name ../demo", "DNS name"),
        ("--name demo check -f cluster.yaml", "not both"),
        ("up --workers many", "--workers"),
        ("up -f cluster.yaml", "keelyard apply"),
        ("up one --name other", "two names"),
        ("kubeconfig --group team", "--user"),
        ("kubeconfig --user ada --ttl 8", "a unit"),
        ("exec control-1", "COMMAND"),
    ] {
        sandbox.refuses(command, &[cause]);
    }
}

#[test]
fn common_options_may_stand_anywhere() {
    let sandbox = Sandbox::empty();
    sandbox.write("other.yaml", "name: other");
    for command in ["-f other.yaml render spec", "render -f other.yaml spec", "render spec --file=other.yaml --yes"] {
        sandbox.run(command).exits(0).prints(&["name: other"]);
    }
}

#[test]
fn hidden_and_experimental_phases_are_listed_on_request() {
    let sandbox = Sandbox::empty();
    let listed = sandbox.run("phase list").exits(0).prints(&["preflight", "certs/apiserver", "upload-config"]).stdout;
    assert!(!listed.contains("annotate-cri-socket") && !listed.contains("etcd/defragment"));
    sandbox.run("phase list --all").prints(&["kubelet-finalize/annotate-cri-socket", "(hidden)", "(experimental)"]);
}

#[test]
fn editors_and_shells_get_their_help() {
    let sandbox = Sandbox::empty();
    assert_eq!(sandbox.run("schema").json()["required"], serde_json::json!(["name"]));
    for shell in ["bash", "zsh", "fish"] {
        sandbox.run(&format!("completions {shell}")).exits(0).prints(&["skip-phases"]);
    }
}

#[test]
fn help_and_man_pages_have_examples() {
    let sandbox = Sandbox::empty();
    for command in ["rotate ca -h", "rotate --help", "help rotate ca"] {
        sandbox.run(command).exits(0).prints(&["Examples:\n", "  keelyard rotate ca --keep-old "]);
    }
    sandbox.run("man-pages --out new/man1").exits(0).prints(&["new/man1/keelyard.1\n"]);
    let page = |name: &str| std::fs::read_to_string(sandbox.path(&format!("new/man1/{name}.1"))).unwrap();
    assert!(page("keelyard").contains(".SH \"EXIT CODES\"\n.nf\n0 done"));
    assert!(page("keelyard-rotate-ca").contains(".SH EXAMPLES\n.nf\nkeelyard rotate ca \\-\\-keep\\-old"));
    sandbox.write("file", "").run("man-pages --out file").exits(1).says(&["`file`"]);
}

fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

#[test]
fn a_closed_pipe_changes_no_exit_code() {
    let sandbox = Sandbox::with("");
    for (command, code) in [
        ("--help", 0),
        ("completions bash", 0),
        ("schema", 0),
        ("render manifests", 0),
        ("explain reach workers control 2379", 1),
        ("check -f missing.yaml", 2),
        ("no-such-command", 2),
    ] {
        let status = sandbox.command(command).stdout(closed_pipe()).stderr(closed_pipe()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{command}");
    }
}

#[test]
fn a_result_that_cannot_be_written_is_a_failure() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let output = Sandbox::empty().command("init demo").stdout(full).output().unwrap();
    CommandOutput::from(output).exits(1).says(&["cannot write to standard output"]);
}

#[test]
fn errors_have_no_colour_without_a_terminal() {
    let output = CommandOutput::of(Sandbox::with("pools: 7").command("check").env("TERM", "xterm"), b"").exits(2);
    assert!(!output.stderr.contains('\x1b'));
}
