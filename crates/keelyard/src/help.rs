//! Puts examples at the end of each command's `--help`. Both programs use this file.

use clap::{Command, Parser};

/// Command lines, and what each does. One shows under its command, and under that command's group.
pub struct Examples(pub &'static [(&'static str, &'static str)]);

impl Examples {
    /// The command line, with its examples under each command below the root.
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
        let is_its = |line: &str| format!("{} ", line.trim_start_matches("sudo ")).starts_with(&format!("{path} "));
        let examples = || self.0.iter().filter(|(line, _)| is_its(line));
        let width = examples().map(|(line, _)| line.len()).max().unwrap_or_default();
        let add = |text, (line, meaning): &(&str, &str)| format!("{text}\n  {line:width$}   # {meaning}");
        examples().fold("Examples:".to_owned(), add)
    }

    #[cfg(test)]
    pub fn assert_fit<P: Parser>(&self) {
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
            let words = line.trim_start_matches("sudo ").split(' ').take_while(|word| !["<", ">"].contains(word));
            if let Err(error) = P::try_parse_from(words) {
                panic!("`{line}`: {error}");
            }
        }
    }
}
