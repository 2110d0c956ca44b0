//! What to tell someone who typed a command or a flag that does not exist.
//!
//! clap suggests any name that looks similar, so it would suggest `restore` for `destroy`. Its suggestions are
//! therefore replaced: another tool's command gets keelyard's equivalent, and any other word is corrected only if it is
//! a typo.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, Error};
use keelyard_spec::misspelling_of;

const COMMANDS: &[(&[&str], &str)] = &[
    (
        &["destroy", "down", "teardown", "rm", "remove", "del", "uninstall", "reset"],
        "`keelyard delete` deletes the whole cluster and its data; `keelyard stop` stops a local one, and keeps it",
    ),
    (&["upgrade"], "to upgrade, raise `kubernetes.version` in the spec, and run `keelyard apply`"),
    (
        &["create", "new", "bootstrap", "provision", "launch"],
        "`keelyard apply` creates the cluster of a spec; `keelyard up` starts a local one with no spec",
    ),
    (
        &["update", "edit", "deploy", "install", "sync", "reconcile", "set"],
        "to change the cluster or its add-ons, edit the spec, and run `keelyard apply`",
    ),
    (&["scale", "resize", "add", "node"], "to add or remove nodes, edit `pools` in the spec, and run `keelyard apply`"),
    (&["ls", "clusters"], "`keelyard list` lists the clusters"),
    (
        &["get", "show", "describe", "info", "ps", "nodes", "health", "stat", "stats", "state"],
        "`keelyard status` shows a cluster, and `keelyard list` lists them all",
    ),
    (
        &["validate", "lint", "test"],
        "`keelyard check` validates the spec, offline; `keelyard verify` tests a running cluster",
    ),
    (&["diff", "preview", "dry-run"], "`keelyard plan` shows what would change"),
    (&["template", "build", "export"], "`keelyard render` prints the files that are generated from the spec"),
    (&["pause", "halt", "suspend", "shutdown"], "`keelyard stop` stops a local cluster, and keeps its data"),
    (&["resume", "unpause"], "`keelyard start` starts a local cluster that was stopped"),
    (
        &["restart"],
        "`keelyard reboot` reboots nodes in turn; a local cluster also has `keelyard stop` and `keelyard start`",
    ),
    (
        &["rollback", "revert", "undo", "downgrade"],
        "to undo a change, put the former spec back, and run `keelyard apply`; Kubernetes cannot be downgraded",
    ),
    (&["repair", "fix"], "`keelyard apply` repairs what differs from the spec; `keelyard plan` shows that first"),
    (&["drain", "cordon", "uncordon", "top", "kubectl"], "use kubectl, after `keelyard kubeconfig --merge`"),
    (&["ssh", "shell", "sh"], "`keelyard exec NODE -- bash` opens a shell on a node"),
    (
        &["logs", "log", "debug", "doctor", "dump"],
        "`keelyard diagnose` collects logs; `keelyard exec NODE -- journalctl` reads those of one node",
    ),
    (&["config", "credentials", "login", "use", "context"], "`keelyard kubeconfig` prints a kubeconfig"),
    (&["port-forward", "forward", "proxy", "tunnel"], "`keelyard open` forwards a local port to a Service"),
    (&["snapshot"], "`keelyard backup` writes a backup of etcd"),
    (&["renew"], "`keelyard rotate certs` reissues every certificate"),
    (&["join"], "`keelyard token` prints a `kubeadm join` command"),
    (&["load"], "`keelyard image load` loads images onto the nodes"),
    (&["lock"], "there is no such command; a command that changes a cluster takes its lock by itself"),
    (&["version"], "`keelyard --version` prints the version"),
];

/// Subcommands that do not exist, each with its parent command.
const SUBCOMMANDS: &[(&[&str], &str)] = &[
    (&["backup create", "backup now", "backup save"], "`keelyard backup` alone writes one"),
    (&["backup restore"], "`keelyard restore BACKUP` restores the whole cluster from a backup"),
    (&["rotate certificates"], "the certificates are `certs`, and their authorities are `ca`"),
    (&["image import", "image push"], "`keelyard image load` loads images onto the nodes"),
];

const FLAGS: &[(&[&str], &str)] = &[
    (&["--dry-run"], "there is no such flag; `keelyard plan` shows what `keelyard apply` would do"),
    (&["--auto-approve", "--non-interactive", "--assume-yes"], "`--yes` skips the confirmation"),
    (&["--config", "--filename", "--spec", "-c"], "the spec is named with `-f FILE`"),
    (&["--set", "--values", "--var", "--env"], "put the changes in a second file, as in `-f base.yaml -f prod.yaml`"),
    (&["--cluster"], "a cluster is named with `--name NAME`, or by its spec with `-f FILE`"),
    (&["--debug"], "`-v` logs each step, and `-vv` each request"),
];

/// Replaces clap's suggestion with keelyard's advice. `args` is the command line without the binary's name.
pub fn improve(mut error: Error, root: &Command, args: &[String]) -> Error {
    let context = match error.kind() {
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        _ => return error,
    };
    let Some(ContextValue::String(unknown)) = error.get(context).cloned() else { return error };
    let mut commands = vec![root];
    for arg in args.iter().take_while(|arg| arg.split('=').next() != Some(&unknown)) {
        if let Some(subcommand) = commands.last().copied().and_then(|command| command.find_subcommand(arg)) {
            commands.push(subcommand);
        }
    }
    let tip = match context {
        ContextKind::InvalidSubcommand => Some(for_command(&unknown, &commands)),
        _ => for_argument(&unknown, &commands),
    };
    error.remove(ContextKind::SuggestedSubcommand);
    // The usage line shows the flag that clap has guessed.
    if error.remove(ContextKind::SuggestedArg).is_some() {
        error.remove(ContextKind::Usage);
    }
    if let Some(tip) = tip {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// `commands` are the root command and the subcommands that precede the unknown word.
fn for_command(word: &str, commands: &[&Command]) -> String {
    let parent = commands[commands.len() - 1];
    let names: Vec<&str> = parent.get_subcommands().map(Command::get_name).collect();
    let is_top_level = commands.len() == 1;
    let known = if is_top_level {
        look_up(COMMANDS, &word.to_lowercase())
    } else {
        look_up(SUBCOMMANDS, &format!("{} {word}", parent.get_name()))
    };
    match (known, misspelling_of(word, names.iter().copied())) {
        (Some(advice), _) => advice.to_owned(),
        (None, Some(name)) => format!("did you mean `{name}`?"),
        (None, None) if is_top_level => "`keelyard --help` lists the commands".to_owned(),
        (None, None) => format!("`{}` is followed by one of: {}", parent.get_name(), names.join(", ")),
    }
}

fn for_argument(word: &str, commands: &[&Command]) -> Option<String> {
    if !word.starts_with('-') {
        let is_file = [".yaml", ".yml", ".json"].iter().any(|end| word.ends_with(end));
        return is_file.then(|| "each file of a spec needs its own `-f`, as in `-f base.yaml -f prod.yaml`".to_owned());
    }
    // A flag after `exec` may be meant for the command on the node, and clap's own tip says how to pass it.
    let innermost = commands[commands.len() - 1];
    if innermost.get_name() == "exec" {
        return None;
    }
    if let Some(advice) = look_up(FLAGS, word) {
        return Some(advice.to_owned());
    }
    let common = commands[0].get_arguments();
    let flags = common.chain(innermost.get_arguments()).filter_map(|argument| argument.get_long());
    misspelling_of(word, flags).map(|flag| format!("did you mean `--{flag}`?"))
}

fn look_up(table: &[(&[&str], &'static str)], word: &str) -> Option<&'static str> {
    table.iter().find(|(words, _)| words.contains(&word)).map(|(_, advice)| *advice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arguments::Arguments;

    #[test]
    fn the_tables_hold_only_words_that_are_no_command_and_name_only_commands_that_exist() {
        let root = Arguments::with_examples();
        for word in COMMANDS.iter().flat_map(|(words, _)| *words) {
            assert!(root.find_subcommand(word).is_none(), "`{word}` is a command now");
        }
        for (_, advice) in [COMMANDS, SUBCOMMANDS, FLAGS].concat() {
            let named = advice.split("`keelyard ").skip(1).filter_map(|rest| rest.split([' ', '`']).next());
            for name in named.filter(|name| !name.starts_with('-')) {
                assert!(root.find_subcommand(name).is_some(), "{advice}");
            }
        }
    }
}
