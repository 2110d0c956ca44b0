//! The commands. [`run`] dispatches each to its module.

mod addons;
mod adopt;
mod bundle;
mod change;
mod day_two;
mod explain;
mod kubeconfig;
mod listing;
mod manual;
mod nodes;
mod phase;
mod power;
mod rehearse;
mod spec;
mod status;
mod up;

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use crate::arguments::{AddonsCommand, Arguments, BackupCommand, Command, CommonOptions, ImageCommand, PhaseCommand};
use crate::exit::refusal;
use crate::terminal;

pub async fn run(command: Command, common: &CommonOptions) -> Result<ExitCode> {
    let result = match command {
        Command::Plan { scope, output, exit_code } => return change::plan(scope, output, exit_code, common).await,
        Command::Exec { node, args } => return nodes::exec(&node, &args, common).await,
        Command::Explain(what) => return explain::run(what, common).await,
        Command::Rehearse { keep, output } => return rehearse::run(keep, output, common).await,
        Command::Verify(output) => return rehearse::verify(output, common).await,

        Command::Up { cluster, workers } => up::run(cluster, workers, common).await,
        Command::Init { cluster, provider } => spec::init(&cluster, provider),
        Command::Check => spec::check(common).await,
        Command::Apply { scope } => change::apply(scope, common).await,
        Command::Adopt { key, new_backup_key } => adopt::run(key, new_backup_key, common).await,
        Command::Delete { id: None } => change::delete(common).await,
        Command::Delete { id: Some(id) } => listing::delete_by_id(&id, common).await,
        Command::Stop => power::stop(common).await,
        Command::Start => power::start(common).await,
        Command::Status(output) => status::status(output, common).await,
        Command::List { output, orphans: false } => listing::list(output, common).await,
        Command::List { output, orphans: true } => listing::list_orphans(output, common).await,
        Command::Kubeconfig(options) => kubeconfig::run(options, common).await,
        Command::Image(ImageCommand::Load { sources }) => nodes::load_images(&sources, common).await,
        Command::Render(what) => spec::render(what, common).await,
        Command::Phase(PhaseCommand::List { all }) => phase::list(all),
        Command::Phase(PhaseCommand::Run { phase, node }) => phase::run(&phase, node.as_deref(), common).await,
        Command::Backup { action: Some(BackupCommand::List(output)), out: None, print_key: false } => {
            day_two::list_backups(output, common).await
        }
        Command::Backup { action: Some(_), .. } => Err(refusal("`backup list` takes neither --out nor --print-key")),
        Command::Backup { print_key: true, .. } => day_two::backup_key(common).await,
        Command::Backup { out, .. } => day_two::backup(out.as_deref(), common).await,
        Command::Restore { backup, key, volumes } => day_two::restore(&backup, key.as_deref(), volumes, common).await,
        Command::Recover => day_two::recover(common).await,
        Command::Certs(output) => status::certificates(output, common).await,
        Command::Rotate(what) => day_two::rotate(what, common).await,
        Command::Replace { node, volumes } => day_two::replace(&node, volumes, common).await,
        Command::Reboot { nodes, pools } => day_two::reboot(&nodes, &pools, common).await,
        Command::Token { ttl, output } => day_two::token(ttl, output, common).await,
        Command::Addons(AddonsCommand::Update { addons }) => addons::update(&addons, common).await,
        Command::Bundle(what) => bundle::run(what, common).await,
        Command::Diagnose { out } => day_two::diagnose(out.as_deref(), common).await,
        Command::Open { service, port } => nodes::open_service(&service, port, common).await,
        Command::Unlock => change::unlock(common).await,
        Command::Schema => terminal::print_json(&keelyard_spec::json_schema()),
        Command::Completions { shell } => completions(shell),
        Command::ManPages { out } => manual::write(&out),
    };
    result?;
    Ok(ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // Generate into memory first, because the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "keelyard", &mut script);
    terminal::print(script)
}
