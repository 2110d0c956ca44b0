//! Installs the pool's `packages` if they are missing. They are never upgraded.

use anyhow::{Context, Result, bail};
use keelyard_engine::Action;

use super::proxy;
use super::run::PhaseRun;
use crate::machine::gate::Permit;
use crate::machine::packages::{PackageInventory, PackageManager};
use crate::machine::pool_record::PoolRecord;

pub fn converge(run: &mut PhaseRun) -> Result<()> {
    let wanted = &run.setup.pool.packages;
    let mut record = PoolRecord::read(&run.disk)?;
    if wanted.is_empty() && record.packages.requested.is_empty() {
        return Ok(());
    }
    let manager = PackageManager::detect();
    let inventory = match &manager {
        Ok(manager) => manager.inventory()?,
        // The plan lists every package, and the run that follows says what is wrong.
        Err(_) => PackageInventory::default(),
    };

    let dropped: Vec<&String> = record.packages.requested.iter().filter(|name| !wanted.contains(name)).collect();
    for name in &dropped {
        run.record_change(Some(Action::Delete), "package", name, Vec::new());
    }
    let has_dropped = !dropped.is_empty();
    let missing: Vec<&str> = wanted.iter().map(String::as_str).filter(|name| !inventory.has(name)).collect();
    for name in &missing {
        run.record_change(Some(Action::Create), "package", name, Vec::new());
    }

    let Some(permit) = run.permit() else { return Ok(()) };
    let manager = manager?;
    // Removal comes first, because a new package may conflict with the one that it replaces.
    if has_dropped {
        manager.remove_unwanted(permit, &mut record.packages, wanted)?;
        record.save(&mut run.disk)?;
    }
    if missing.is_empty() {
        return Ok(());
    }
    install(run, permit, manager, &mut record, &missing).with_context(|| {
        format!(
            "cannot install {}; check the pool's `packages`, and that the node can reach its package mirror",
            missing.join(", ")
        )
    })
}

fn install(
    run: &mut PhaseRun,
    permit: Permit,
    manager: PackageManager,
    record: &mut PoolRecord,
    names: &[&str],
) -> Result<()> {
    let variables = proxy::environment(run).map(|proxy| proxy.variables()).unwrap_or_default();
    let added = manager.resolve(permit, names, &variables)?;
    record.packages.record_install(names, added);
    record.save(&mut run.disk)?;

    // After a failure the names stay in the record, so that taking them out of the spec removes what did arrive.
    manager.install(permit, names, &variables)?;
    let inventory = manager.inventory()?;
    record.packages.retain_installed(&inventory);
    record.save(&mut run.disk)?;
    match names.iter().find(|name| !inventory.has(name)) {
        Some(name) => bail!("the package manager has installed no package that is named {name}"),
        None => Ok(()),
    }
}
