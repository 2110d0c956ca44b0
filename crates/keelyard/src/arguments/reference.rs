//! Generates the reference in docs/commands.md from the definition of the command line.

#[path = "../../tests/cli/manual/generated.rs"]
mod generated;

use clap::{Arg, Command};

use super::Arguments;

/// Splits a help text such as `The cluster's name [default: demo]` into its meaning and its default.
fn split_default(help: &str) -> (&str, &str) {
    match help.split_once(" [default: ") {
        Some((meaning, default)) => (meaning, default.trim_end_matches(']')),
        None => (help, ""),
    }
}

fn table_row(name: &str, meaning: &str, default: &str) -> String {
    let is_literal = !default.is_empty() && !default.contains(' ');
    let default = if is_literal { format!("`{default}`") } else { default.to_owned() };
    format!("| `{name}` | {meaning} | {default} |\n")
}

fn argument_row(argument: &Arg) -> String {
    let help = argument.get_help().unwrap_or_else(|| panic!("{argument} has no help")).to_string();
    let (meaning, mut default) = split_default(&help);
    let mut meaning = format!("{meaning}.");
    if argument.get_action().takes_values() {
        let choices: Vec<_> =
            argument.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        if !choices.is_empty() {
            meaning += &format!(" Values: {}.", choices.join(", "));
        }
        if let Some(value) = argument.get_default_values().first() {
            default = value.to_str().unwrap();
        }
    }
    let name = match argument.get_short() {
        Some(short) => format!("-{short}, {argument}"),
        None => argument.to_string(),
    };
    table_row(&name, &meaning, default)
}

fn argument_table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let rows: String = arguments.filter(|argument| argument.get_id() != "help").map(argument_row).collect();
    if rows.is_empty() { rows } else { format!("| Argument | Meaning | Default |\n|---|---|---|\n{rows}\n") }
}

/// The variables that the paragraph `Environment` of `keelyard --help` lists.
fn environment_table(root: &Command) -> String {
    let help = root.get_after_help().unwrap().to_string();
    let (_, paragraph) = help.split_once("Environment:\n").unwrap();
    let mut table = "| Variable | Meaning | Default |\n|---|---|---|\n".to_owned();
    for line in paragraph.lines().take_while(|line| !line.is_empty()) {
        let (name, help) = line.trim().split_once(' ').unwrap();
        let (meaning, default) = split_default(help.trim());
        table += &table_row(name, meaning, default);
    }
    table
}

/// A section for the command if it can be run without a subcommand, and then those of its subcommands.
fn command_sections(command: &Command) -> String {
    let mut text = String::new();
    if !command.is_subcommand_required_set() {
        let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
        let paragraphs: Vec<_> = about.split("\n\n").map(|paragraph| paragraph.trim_end_matches('.')).collect();
        let usage = command.clone().render_usage().to_string();
        text += &format!("### {}\n\n", command.get_bin_name().unwrap());
        text += &format!("{}.\n\n", paragraphs.join(". "));
        text += &format!("```text\n{}\n```\n\n", usage.trim_start_matches("Usage: "));
        text += &argument_table(command.get_arguments().filter(|argument| !argument.is_global_set()));
    }
    text.extend(command.get_subcommands().map(command_sections));
    text
}

#[test]
fn the_command_reference_is_current() {
    Arguments::with_examples().debug_assert();
    let mut root = Arguments::with_examples().disable_help_subcommand(true);
    root.build();
    let mut text = "### Common options\n\nEvery command takes these, anywhere on its command line.\n\n".to_owned();
    text += &argument_table(root.get_arguments().filter(|argument| argument.is_global_set()));
    text += &format!("{}\n", environment_table(&root));
    text += &command_sections(&root);
    generated::assert_current("docs/commands.md", "cargo test -p keelyard --bin keelyard reference", &text);
}
