//! `man-pages`: the text of `--help`, for `man`.

use std::path::Path;

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::arguments::Arguments;
use crate::terminal;

pub fn write(directory: &Path) -> Result<()> {
    let mut root = Arguments::with_examples().disable_help_subcommand(true);
    root.build();
    fs_err::create_dir_all(directory)?;
    write_pages(&root, directory)
}

fn write_pages(command: &Command, directory: &Path) -> Result<()> {
    // The examples are rendered separately, because clap_mangen would join their lines.
    let man = Man::new(command.clone().after_help(None::<&str>));
    let man = man.date(env!("CARGO_PKG_VERSION")).source("keelyard");
    let path = directory.join(man.get_filename());
    let mut page = Vec::new();
    man.render(&mut page)?;
    sections(&command.get_after_help().map(ToString::to_string).unwrap_or_default()).to_writer(&mut page)?;
    fs_err::write(&path, page)?;
    terminal::print_line(path.display())?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, directory))
}

/// Renders a section for each paragraph, with the paragraph's first line as its heading.
fn sections(text: &str) -> Roff {
    let mut roff = Roff::new();
    for (heading, body) in text.split("\n\n").filter_map(|paragraph| paragraph.split_once(":\n")) {
        roff.control("SH", [heading.to_uppercase().as_str()]).control("nf", []);
        for line in body.lines() {
            roff.text([roman(line.trim_start())]);
        }
        roff.control("fi", []);
    }
    roff
}
