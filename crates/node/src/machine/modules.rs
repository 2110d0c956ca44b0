//! Kernel modules that a pool asks for.

use std::path::Path;

use anyhow::{Context, Result};

use super::command;
use super::gate::Permit;

/// The kernel would unload these modules even while a runtime or a bridge depends on them.
const NEVER_UNLOADED: [&str; 2] = ["br_netfilter", "overlay"];

fn canonical(name: &str) -> String {
    name.replace('-', "_")
}

/// Whether the module is loaded or built in.
pub fn is_present(name: &str) -> bool {
    if Path::new("/sys/module").join(canonical(name)).exists() {
        return true;
    }
    // An alias and some built-in modules have no such directory. modprobe then finds nothing to insert.
    let steps = command::query("modprobe", &["--dry-run", "--verbose", name]);
    steps.is_ok_and(|steps| !steps.lines().any(|step| step.starts_with("insmod ") || step.starts_with("install ")))
}

pub fn load(permit: Permit, name: &str) -> Result<()> {
    command::run(permit, "modprobe", &[name]).map(drop).with_context(|| {
        format!("cannot load the kernel module {name}; correct `kernelModules`, or add its package to `packages`")
    })
}

/// A module that is in use stays until the next boot.
pub fn unload_if_unused(permit: Permit, name: &str) {
    // The kernel does not count a network driver's links as a use, and would delete them with it.
    let is_network_driver =
        command::query("modinfo", &["--filename", name]).map_or(true, |file| file.contains("/net/"));
    if !is_network_driver && !NEVER_UNLOADED.contains(&canonical(name).as_str()) {
        // Unlike `modprobe --remove`, this leaves the modules that it depends on, which may have been there before.
        let _ = command::run(permit, "rmmod", &[name]);
    }
}
