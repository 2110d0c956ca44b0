//! `backup`, `restore`, `recover`, `rotate`, `replace`, `reboot`, `token` and `diagnose`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_lifecycle::{Cluster, LoadPurpose};
use keelyard_protocol::Size;

use super::change::report;
use crate::arguments::{CommonOptions, OutputOptions, RotateCommand, VolumeOptions};
use crate::environment::{chown_to_sudo_user, confirming_tools, tools};
use crate::target::{Target, open_cluster, open_cluster_with};
use crate::terminal::{self, Table, format_time};

pub async fn backup(out: Option<&Path>, common: &CommonOptions) -> Result<()> {
    print_output_path(&open_cluster(common).await?.backup(out).await?)
}

pub async fn backup_key(common: &CommonOptions) -> Result<()> {
    terminal::print_line(open_cluster(common).await?.backup_key().await?)
}

pub async fn list_backups(output: OutputOptions, common: &CommonOptions) -> Result<()> {
    let target = Target::resolve(common).await?;
    let identity = target.identity()?;
    // Backups outlive their cluster, and after `delete` only the spec says where they are.
    let needs_spec = matches!(target, Target::File(..)) && !Cluster::exists(&identity.state, &identity.name).await?;
    let loaded = if needs_spec { Some(target.load(LoadPurpose::Describe, common).await?) } else { None };
    let spec = loaded.as_ref().map(|loaded| loaded.blueprint.spec());
    let backups = keelyard_lifecycle::backup::list(&tools(common)?, &identity.state, &identity.name, spec).await?;
    if output.is_json() {
        return terminal::print_json(&backups);
    }
    if backups.is_empty() {
        let advice = terminal::advice::with_files("`keelyard backup` writes one to a file");
        terminal::eprint_line(format_args!("Found no backups of {}. {advice}.", identity.name));
        return Ok(());
    }
    let rows = backups.iter().map(|backup| {
        [backup.name.clone(), format_time(backup.created), Size(backup.bytes).to_string(), backup.place()]
    });
    terminal::print_line(Table::new(["name", "created", "size", "where"], rows))
}

pub async fn diagnose(out: Option<&Path>, common: &CommonOptions) -> Result<()> {
    print_output_path(&open_cluster(common).await?.diagnose(out).await?)
}

/// Prints only the path, so that a script can capture it.
fn print_output_path(file: &Path) -> Result<()> {
    // Some file systems do not support owners, and the file is usable anyway.
    chown_to_sudo_user(file).unwrap_or_else(|error| terminal::warning(format_args!("{error:#}")));
    terminal::print_line(file.display())
}

pub async fn restore(backup: &Path, key: Option<&Path>, volumes: VolumeOptions, common: &CommonOptions) -> Result<()> {
    let loaded = Target::resolve(common).await?.load(LoadPurpose::Build, common).await?;
    let tools = confirming_tools(common, "restore")?;
    let scratch = tempfile::tempdir().context("cannot create a temporary directory")?;
    let file = keelyard_lifecycle::backup::fetch(&tools, loaded.blueprint.spec(), backup, scratch.path()).await?;
    let applied = keelyard_lifecycle::restore(&tools, &loaded, &file, key, volumes.delete_volumes).await?;
    report(&loaded.blueprint.spec().name, &applied, common)
}

pub async fn recover(common: &CommonOptions) -> Result<()> {
    let cluster = open_cluster_with(&confirming_tools(common, "recover")?, common).await?;
    let name = cluster.spec().name.clone();
    report(&name, &cluster.recover().await?, common)
}

pub async fn rotate(what: RotateCommand, common: &CommonOptions) -> Result<()> {
    let cluster = open_cluster_with(&confirming_tools(common, "rotate")?, common).await?;
    let name = cluster.spec().name.clone();
    let (applied, advice) = match what {
        RotateCommand::Certs => (cluster.rotate_certificates().await?, None),
        RotateCommand::Ca { keep_old } => {
            let advice = if keep_old {
                "Both CAs are trusted. Once everybody has a new kubeconfig, run `keelyard rotate ca` again."
            } else {
                "Older kubeconfigs no longer work; `keelyard kubeconfig` makes a new one."
            };
            (cluster.rotate_cas(keep_old).await?, Some(advice))
        }
    };
    report(&name, &applied, common)?;
    if let Some(advice) = advice {
        terminal::print_advice(advice)?;
    }
    Ok(())
}

pub async fn replace(node: &str, volumes: VolumeOptions, common: &CommonOptions) -> Result<()> {
    let cluster = open_cluster_with(&confirming_tools(common, "replace")?, common).await?;
    let name = cluster.spec().name.clone();
    report(&name, &cluster.replace(node, volumes.delete_volumes).await?, common)
}

pub async fn reboot(nodes: &[String], pools: &[String], common: &CommonOptions) -> Result<()> {
    let cluster = open_cluster_with(&confirming_tools(common, "reboot")?, common).await?;
    let name = cluster.spec().name.clone();
    report(&name, &cluster.reboot(nodes, pools).await?, common)
}

pub async fn token(ttl: Duration, output: OutputOptions, common: &CommonOptions) -> Result<()> {
    let join_token = open_cluster(common).await?.token(ttl).await?;
    if output.is_json() {
        return terminal::print_json(&join_token);
    }
    terminal::eprint_line(format_args!(
        "Run this as root on the new machine, before {}:",
        format_time(join_token.expires)
    ));
    terminal::print_line(join_token.command())
}
