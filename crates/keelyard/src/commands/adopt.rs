//! `adopt`.

use std::path::PathBuf;

use anyhow::Result;
use keelyard_lifecycle::{AdoptOutcome, BackupKeyChoice};

use crate::arguments::CommonOptions;
use crate::environment::{chown_to_sudo_user, confirming_tools, downloader};
use crate::exit::refusal;
use crate::target::Target;
use crate::terminal::{self, advice};

pub async fn run(key: Option<PathBuf>, new_backup_key: bool, common: &CommonOptions) -> Result<()> {
    let target = Target::resolve(common).await?;
    let name = target.identity()?.name;
    let Target::File(file, context) = &target else {
        return Err(refusal("`adopt` needs a spec that lists the cluster's hosts; name it with -f FILE"));
    };
    let choice = match key {
        Some(path) => BackupKeyChoice::FromFile(path),
        None if new_backup_key => BackupKeyChoice::New,
        None => BackupKeyChoice::Keep,
    };
    let tools = confirming_tools(common, "adopt")?;
    let summary = match keelyard_lifecycle::adopt(&tools, file, context, &downloader(common), &choice).await? {
        AdoptOutcome::Kubeadm { fields, written } => {
            for path in &written {
                // Some file systems do not support owners, and the file is usable anyway.
                chown_to_sudo_user(path).unwrap_or_else(|error| terminal::warning(format_args!("{error:#}")));
            }
            for file in written.iter().filter(|path| path.is_file()) {
                terminal::eprint_line(format_args!("Copied {} from the control plane.", file.display()));
            }
            // Only the fields go to standard output, so that they can be redirected into a file.
            terminal::print(fields)?;
            format!(
                "Cluster {name} is adopted, and its nodes are unchanged. Add these fields to the spec, since they keep \
                 the cluster's settings. Then `keelyard plan` shows what the first `apply` changes."
            )
        }
        AdoptOutcome::Rebuilt => {
            format!("The state of {name} is rebuilt. `keelyard plan` shows whether the cluster differs from the spec.")
        }
        AdoptOutcome::AlreadyManaged => format!("Cluster {name} is already in the state."),
    };
    terminal::eprint_line(advice::with_files(&summary));
    Ok(())
}
