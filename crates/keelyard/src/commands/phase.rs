//! `phase list` and `phase run`.

use anyhow::Result;
use keelyard_protocol::{Phase, PhaseSelection, Visibility};

use crate::arguments::CommonOptions;
use crate::exit::refusal;
use crate::target::open_cluster;
use crate::terminal::{self, Table};

pub fn list(all: bool) -> Result<()> {
    let rows = Phase::ALL.iter().filter(|phase| all || phase.visibility() == Visibility::Listed).map(|phase| {
        let note = match phase.visibility() {
            Visibility::Listed => "",
            Visibility::Hidden => " (hidden)",
            Visibility::Experimental => " (experimental)",
        };
        [phase.path().to_owned(), format!("{}{note}", phase.summary())]
    });
    terminal::print_line(Table::new(["phase", "what it does"], rows))
}

pub async fn run(phase: &str, node: Option<&str>, common: &CommonOptions) -> Result<()> {
    PhaseSelection::named(phase).map_err(refusal)?;
    let changes = open_cluster(common).await?.run_phase(phase, node).await?;
    if changes.is_empty() {
        terminal::print_line("No changes.")
    } else {
        terminal::print(terminal::plan::list(&changes))
    }
}
