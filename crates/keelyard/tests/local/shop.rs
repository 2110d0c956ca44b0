//! Runs the commands of docs/getting-started.md, and compares what they print with what the guide shows.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use crate::harness::{Cluster, binary, run};

const GUIDE: &str = include_str!("../../../../docs/getting-started.md");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/shop");

/// Each command of the guide, with the lines of output that it shows.
fn commands(guide: &str) -> Vec<(&str, Vec<&str>)> {
    let mut commands: Vec<(&str, Vec<&str>)> = Vec::new();
    let blocks = guide.split("```console\n").skip(1).map(|block| block.split("```").next().unwrap());
    for line in blocks.flat_map(str::lines).filter(|line| *line != "…") {
        match line.strip_prefix("$ ") {
            Some(command) => commands.push((command, Vec::new())),
            None => commands.last_mut().unwrap().1.push(line),
        }
    }
    commands
}

/// The words of a line that are the same in every run. Times, addresses and generated names all have digits.
fn stable_words(line: &str) -> Vec<&str> {
    let is_a_count = line.starts_with("<p>") || line.starts_with("Checks:");
    line.split_whitespace().filter(|word| is_a_count || !word.contains(|c: char| c.is_ascii_digit())).collect()
}

#[test]
#[ignore = "needs root, and the network on its first run"]
fn the_guide_runs_the_shop_whose_data_survives_a_stop_and_an_upgrade() {
    let cluster = Cluster::new("shop", "");
    // Other tests run at the same time, so the guide's name and port become this test's own.
    // The port is below those that the kernel hands out, so no connection takes it while the cluster is stopped.
    let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let port = (12_080..13_000).find(is_free).unwrap().to_string();
    let adapt = |text: &str| text.replace("name: shop\n", &format!("name: {}\n", cluster.name)).replace("8080", &port);
    run(Command::new("cp").arg("-r").arg(Path::new(EXAMPLE).join("app")).arg(cluster.directory.path()), "").ok();
    cluster.write("cluster.yaml", &adapt(&std::fs::read_to_string(Path::new(EXAMPLE).join("cluster.yaml")).unwrap()));
    std::fs::create_dir(cluster.path("bin")).unwrap();
    std::os::unix::fs::symlink(binary("kubectl"), cluster.path("bin/kubectl")).unwrap();

    let mut definitions = format!(
        "PATH=$PWD/bin:$PATH; sudo() {{ \"$@\"; }}; keelyard() {{ {} \"$@\"; }}\n",
        env!("CARGO_BIN_EXE_keelyard")
    );
    let guide = adapt(GUIDE);
    let commands = commands(&guide);
    assert!(commands.len() > 15, "the guide's commands were not found");
    for (command, shown) in commands {
        if command.starts_with("export ") || command.contains("() {") {
            definitions += &format!("{command}\n");
            continue;
        }
        let mut shell = Command::new("bash");
        shell.args(["-ec", &format!("{definitions}{command}")]).current_dir(cluster.directory.path());
        shell.env("KEELYARD_STATE", cluster.path("state")).env("KUBECACHEDIR", cluster.path("kube-cache"));
        let output = run(shell.env("NO_PROXY", "*").env("no_proxy", "*").env_remove("KEELYARD_PASSPHRASE"), "").ok();
        let printed = (output.err + &output.out).replace(&cluster.name, "shop");
        eprintln!("$ {command}\n{printed}");
        for line in shown {
            assert!(
                printed.lines().any(|own| stable_words(own) == stable_words(line)),
                "`{command}` does not print `{line}`"
            );
        }
    }
}
