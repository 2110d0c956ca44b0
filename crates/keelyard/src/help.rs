//! Puts examples at the end of each command's `--help`. Both binaries use this file.

use clap::{Command, Parser};

/// Command lines, each with its description. An example is shown in the help of its command and of the parent commands.
pub struct Examples(pub &'static [(&'static str, &'static str)]);

impl Examples {
    /// The definition of the command line, with the examples added to each subcommand's help.
    pub fn describe<P: Parser>(&self) -> Command {
        let root = P::command();
        let path = root.get_name().to_owned();
        self.add_below(root, &path)
    }

    fn add_below(&self, command: Command, path: &str) -> Command {
        command.mut_subcommands(|inner| {
            let path = format!("{path} {}", inner.get_name());
            self.add_below(inner, &path).after_help(self.text(&path))
        })
    }

    fn text(&self, path: &str) -> String {
        let prefix = format!("{path} ");
        let is_for_command = |line: &str| format!("{} ", line.trim_start_matches("sudo ")).starts_with(&prefix);
        let examples: Vec<_> = self.0.iter().filter(|(line, _)| is_for_command(line)).collect();
        let width = examples.iter().map(|(line, _)| line.len()).max().unwrap_or_default();
        let mut text = "Examples:".to_owned();
        for (line, description) in examples {
            text += &format!("\n  {line:width$}   # {description}");
        }
        text
    }

    #[cfg(test)]
    pub fn assert_valid<P: Parser>(&self) {
        fn assert_has_example(command: &Command, path: &str) {
            let help = command.clone().render_long_help().to_string();
            let examples = help.split_once("\nExamples:\n").map(|(_, examples)| examples);
            assert!(examples.is_some_and(|examples| examples.contains(path)), "`{path} --help` has no example");
            for inner in command.get_subcommands() {
                assert_has_example(inner, &format!("{path} {}", inner.get_name()));
            }
        }
        let root = self.describe::<P>();
        assert_has_example(&root, root.get_name());
        for (line, _) in self.0 {
            let args = line.trim_start_matches("sudo ").split(' ').take_while(|arg| !["<", ">"].contains(arg));
            if let Err(error) = P::try_parse_from(args) {
                panic!("`{line}`: {error}");
            }
        }
    }
}
