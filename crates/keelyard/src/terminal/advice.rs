//! Makes the commands that messages recommend act on the spec that the user named.
//!
//! A bare `keelyard apply` reads ./cluster.yaml, which may be another cluster or only the base of this one.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::format::shell_quote;

const OPENING: &str = "`keelyard ";
/// The commands that take no spec.
const WITHOUT_SPEC: [&str; 6] = ["up", "init", "schema", "completions", "bundle import", "--"];
const CLUSTER_OPTIONS: [&str; 3] = ["-f", "--name", "--id"];

/// The user's `-f` options, such as ` -f base.yaml -f prod.yaml`.
static FILE_OPTIONS: OnceLock<String> = OnceLock::new();

pub fn repeat_files(files: &[PathBuf]) {
    let options = files.iter().map(|file| format!(" -f {}", shell_quote(&file.to_string_lossy())));
    FILE_OPTIONS.get_or_init(|| options.collect());
}

/// The message, with the user's `-f` options in each command that it quotes.
pub fn with_files(message: &str) -> String {
    with_options(message, FILE_OPTIONS.get().map_or("", String::as_str))
}

fn with_options(message: &str, options: &str) -> String {
    let mut parts = message.split(OPENING);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (command, _) = part.split_once('`').unwrap_or_default();
        let (own_args, _) = command.split_once(" -- ").unwrap_or((command, ""));
        let (before, after) = part.split_at(own_args.len());
        text.extend([OPENING, before, if needs_spec(own_args) { options } else { "" }, after]);
    }
    text
}

fn needs_spec(command: &str) -> bool {
    let names_cluster = command.split(' ').any(|word| CLUSTER_OPTIONS.contains(&word));
    !command.is_empty() && !names_cluster && !WITHOUT_SPEC.iter().any(|start| command.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commands_that_would_read_the_default_file_get_the_options() {
        let advise = |message| with_options(message, " -f a -f b");
        assert_eq!(
            advise("run `keelyard replace web-1`, then `keelyard exec web-1 -- ls -f`"),
            "run `keelyard replace web-1 -f a -f b`, then `keelyard exec web-1 -f a -f b -- ls -f`"
        );
        for same in ["`keelyard unlock --name a`", "`keelyard init NAME > x`", "keelyard stops", "`keelyard apply"] {
            assert_eq!(advise(same), same);
        }
    }
}
