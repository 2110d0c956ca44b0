//! The examples at the end of each command's `--help`.

use clap::Command;

/// A command line, and what it does. It shows under its command, and under that command's group.
const EXAMPLES: &[(&str, &str)] = &[
    ("sudo keelyard up", "the cluster `demo`, with two workers"),
    ("sudo keelyard up lab --workers 5", "another one, or a new size for it"),
    ("keelyard init lab > cluster.yaml", "for this machine"),
    ("keelyard init prod --provider aws > prod.yaml", "for AWS"),
    ("keelyard check", "./cluster.yaml"),
    ("keelyard check -f prod.yaml", "another spec"),
    ("keelyard plan", "the changes that ./cluster.yaml asks for"),
    ("keelyard plan --exit-code -o json", "for a script that watches for drift"),
    ("keelyard apply", "show the plan, ask, and carry it out"),
    ("keelyard apply -f prod.yaml --yes", "without asking"),
    ("keelyard apply --skip-phases addons/coredns", "leave CoreDNS out"),
    ("keelyard delete", "the cluster of ./cluster.yaml"),
    ("sudo keelyard delete --name demo --yes", "the one that `up` made, without asking"),
    ("keelyard open prometheus --port 9091", "at http://127.0.0.1:9091"),
    ("keelyard status", "the cluster of ./cluster.yaml"),
    ("keelyard status --name prod -o json", "another, for a script"),
    ("keelyard list", "those in $KEELYARD_STATE"),
    ("keelyard list -f prod.yaml", "those in the state that this spec names"),
    ("keelyard kubeconfig --merge", "make it kubectl's current context"),
    ("keelyard kubeconfig --user ada --group dev > ada.conf", "for a teammate"),
    ("keelyard exec workers-1 -- journalctl -u kubelet", "read a node's log"),
    ("keelyard exec control-1 -- bash", "open a shell"),
    ("keelyard image load app.tar", "after `docker save app -o app.tar`"),
    ("keelyard explain ports", "before you give a workload a host port"),
    ("keelyard explain firewall -o mermaid", "as a diagram"),
    ("keelyard explain reach workers control 2379", "can workers reach etcd?"),
    ("keelyard explain reach 192.0.2.7 workers 53/udp", "from an address, over UDP"),
    ("keelyard explain credentials -f prod.yaml", "for a spec on a cloud"),
    ("keelyard render spec", "see the defaults"),
    ("keelyard render manifests > addons.yaml", "to review or to diff"),
    ("keelyard render user-data workers", "what that pool boots with"),
    ("keelyard render terraform --out infra", "for a cluster yet to be made"),
    ("keelyard render terraform --out infra --import", "for one that keelyard has made"),
    ("sudo keelyard rehearse -f prod.yaml", "try it, and remove the twin"),
    ("sudo keelyard rehearse --keep", "leave the twin to look around in"),
    ("keelyard phase list --all", "every name that `run` takes"),
    ("keelyard phase run certs/apiserver --node control-1", "one step on one node"),
    ("keelyard backup --out monday.kybackup", "take one now"),
    ("keelyard backup --print-key > backup.key", "keep this somewhere safe"),
    ("keelyard restore monday.kybackup", "with the key in state"),
    ("keelyard restore monday.kybackup --key backup.key", "after state was lost"),
    ("keelyard certs -o json", "for a script that watches their ends"),
    ("keelyard rotate certs", "new certificates from the same CAs"),
    ("keelyard rotate ca --keep-old", "new CAs; the old ones stay trusted"),
    ("keelyard rotate ca", "end that, or do it all in one go"),
    ("keelyard replace control-2", "after its disk was lost"),
    ("keelyard token --ttl 15m", "run what it prints on the new machine"),
    ("keelyard bundle fetch", "ahead of `apply`"),
    ("keelyard bundle export bundle.tar", "on a machine with a network"),
    ("keelyard bundle import bundle.tar", "on the one without"),
    ("keelyard diagnose --out report.tar.gz", "to attach to a bug report"),
    ("keelyard unlock --name prod", "once you are sure that its holder is gone"),
    ("keelyard schema > keelyard.schema.json", "then point your editor's YAML support at it"),
    ("keelyard completions bash > keelyard.bash", "then source it from ~/.bashrc"),
    ("keelyard man-pages --out ~/.local/share/man/man1", "then `man keelyard-apply`"),
];

/// Gives each command below `root` its examples.
pub fn add_to(root: Command) -> Command {
    let path = root.get_name().to_owned();
    add_below(root, &path)
}

fn add_below(command: Command, path: &str) -> Command {
    command.mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        add_below(inner, &path).after_help(text(&path))
    })
}

fn text(path: &str) -> String {
    let is_its = |line: &str| format!("{} ", line.trim_start_matches("sudo ")).starts_with(&format!("{path} "));
    let examples = || EXAMPLES.iter().filter(|(line, _)| is_its(line));
    let width = examples().map(|(line, _)| line.len()).max().unwrap_or_default();
    examples().fold("Examples:".to_owned(), |text, (line, meaning)| format!("{text}\n  {line:width$}   # {meaning}"))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::arguments::Arguments;

    fn assert_has_example(command: &Command, path: &str) {
        let help = command.clone().render_long_help().to_string();
        let examples = help.split_once("\nExamples:\n").map(|(_, examples)| examples);
        assert!(examples.is_some_and(|examples| examples.contains(path)), "`{path} --help` has no example");
        for inner in command.get_subcommands() {
            assert_has_example(inner, &format!("{path} {}", inner.get_name()));
        }
    }

    #[test]
    fn every_command_has_an_example() {
        assert_has_example(&Arguments::described(), "keelyard");
    }

    #[test]
    fn every_example_parses() {
        for (line, _) in EXAMPLES {
            let words = line.trim_start_matches("sudo ").split(' ').take_while(|word| *word != ">");
            if let Err(error) = Arguments::try_parse_from(words) {
                panic!("`{line}`: {error}");
            }
        }
    }
}
