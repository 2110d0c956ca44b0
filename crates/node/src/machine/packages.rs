//! Installs and removes packages with the machine's package manager.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::command;
use super::files::list_directory;
use super::gate::Permit;

const APT_OPTIONS: [&str; 7] = [
    "--quiet",
    "--yes",
    "--option=APT::Install-Recommends=false",
    // Unattended upgrades may hold the lock for a while.
    "--option=DPkg::Lock::Timeout=300",
    // Without this, apt treats an unknown name that contains a dot as a regular expression.
    "--option=APT::Cmd::Pattern-Only=true",
    // The pool's `files` are written before packages are installed, and must not be replaced.
    "--option=DPkg::Options::=--force-confold",
    "--option=APT::Get::AutomaticRemove=false",
];

/// Ubuntu's needrestart would restart other services, containerd among them.
const ENVIRONMENT: [(&str, &str); 3] =
    [("DEBIAN_FRONTEND", "noninteractive"), ("NEEDRESTART_SUSPEND", "1"), ("LC_ALL", "C")];

const KERNEL_PREFIXES: [&str; 4] = ["linux-image", "linux-modules", "linux-firmware", "kernel"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackageManager {
    Apt,
    Dnf,
}

/// The packages that keelyard has installed for the pool. Pre-existing packages are never listed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstalledByPool {
    /// The packages as the spec names them.
    pub requested: BTreeSet<String>,
    /// The requested packages and their dependencies.
    added: BTreeSet<String>,
}

impl InstalledByPool {
    pub fn is_empty(&self) -> bool {
        self.requested.is_empty() && self.added.is_empty()
    }

    /// Records an installation that is about to begin.
    pub fn record_install(&mut self, requested: &[&str], added: Vec<String>) {
        self.requested.extend(requested.iter().map(|name| (*name).to_owned()));
        self.added.extend(added);
    }

    /// Forgets what is not installed, since the machine's owner may install it later.
    pub fn retain_installed(&mut self, now: &PackageInventory) {
        self.requested.retain(|name| now.has(name));
        self.added.retain(|name| now.present.contains(name));
    }

    /// Returns the packages to remove. Kernels are kept, because the machine may have no other one to boot.
    fn unwanted(&self, now: &PackageInventory, wanted: &[String]) -> Vec<&str> {
        let is_kernel = |name: &str| KERNEL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let present = self.added.iter().map(String::as_str).filter(|name| now.present.contains(*name));
        present.filter(|name| !now.provides_any(name, wanted) && !is_kernel(name)).collect()
    }
}

#[derive(Debug, Default)]
pub struct PackageInventory {
    /// Each installed package, with all the names that it provides.
    installed: BTreeMap<String, BTreeSet<String>>,
    /// The installed packages, and those whose installation has not finished.
    present: BTreeSet<String>,
}

impl PackageInventory {
    /// Each line has a status, a name and the names that the package provides, with tabs between them.
    fn parse(listing: &str) -> Self {
        let mut inventory = Self::default();
        for line in listing.lines() {
            let mut columns = line.split('\t');
            let (Some(status), Some(name)) = (columns.next(), columns.next()) else { continue };
            if !["config-files", "not-installed"].contains(&status) {
                inventory.present.insert(name.to_owned());
            }
            if ["installed", "triggers-pending", "triggers-awaited"].contains(&status) {
                let provided = columns.next().unwrap_or_default().split(',');
                let names = provided.filter_map(|item| item.split_whitespace().next()).chain([name]);
                inventory.installed.entry(name.to_owned()).or_default().extend(names.map(str::to_owned));
            }
        }
        inventory
    }

    /// Whether a package has this name, or provides it.
    pub fn has(&self, name: &str) -> bool {
        self.installed.values().any(|names| names.contains(name))
    }

    fn provides_any(&self, package: &str, wanted: &[String]) -> bool {
        self.installed.get(package).is_some_and(|names| wanted.iter().any(|name| names.contains(name)))
    }
}

impl PackageManager {
    pub fn detect() -> Result<Self> {
        if Path::new("/run/ostree-booted").exists() {
            bail!("packages cannot be installed on a system whose /usr is read-only; remove the pool's `packages`")
        } else if Path::new("/usr/bin/apt-get").exists() {
            Ok(Self::Apt)
        } else if Path::new("/usr/bin/dnf").exists() {
            Ok(Self::Dnf)
        } else {
            bail!("this machine has neither apt nor dnf; remove the pool's `packages`, and install them yourself")
        }
    }

    pub fn inventory(self) -> Result<PackageInventory> {
        let listing = match self {
            Self::Apt => command::query(
                "dpkg-query",
                &["--show", "--showformat=${db:Status-Status}\\t${Package}\\t${Provides}\\n"],
            ),
            Self::Dnf => command::query("rpm", &["-qa", "--queryformat", "installed\\t%{NAME}\\t[%{PROVIDENAME},]\\n"]),
        };
        Ok(PackageInventory::parse(&listing?))
    }

    /// Refreshes the package lists, and returns all packages that an installation would add. `proxy` holds the proxy's
    /// environment variables.
    pub fn resolve(self, permit: Permit, names: &[&str], proxy: &[(String, String)]) -> Result<Vec<String>> {
        if self == Self::Dnf {
            // dnf itself removes the dependencies that it installed.
            return Ok(names.iter().map(|name| (*name).to_owned()).collect());
        }
        finish_interrupted_dpkg(permit);
        // One broken repository fails the refresh, and the packages may be in another.
        let refreshed = self.run(permit, &["update"], &[], proxy);
        let simulated = self.run(permit, &["install", "--no-remove", "--simulate"], names, proxy);
        match (simulated, refreshed) {
            (Ok(simulation), _) => Ok(new_in_simulation(&simulation)),
            (Err(error), Ok(_)) => Err(error),
            (Err(error), Err(first)) => bail!("{error:#}\nBefore that, {first:#}"),
        }
    }

    pub fn install(self, permit: Permit, names: &[&str], proxy: &[(String, String)]) -> Result<()> {
        let verb: &[&str] = match self {
            Self::Apt => &["install", "--no-remove"],
            Self::Dnf => &["install", "--setopt=install_weak_deps=False"],
        };
        self.run(permit, verb, names, proxy).map(drop)
    }

    /// Removes the pool's packages, except `wanted` and those that another package depends on.
    ///
    /// Nothing is purged, since purging a package such as a database deletes its data.
    pub fn remove_unwanted(self, permit: Permit, ours: &mut InstalledByPool, wanted: &[String]) -> Result<()> {
        if self == Self::Apt {
            finish_interrupted_dpkg(permit);
        }
        let unwanted = ours.unwanted(&self.inventory()?, wanted);
        let removable = largest_removable(&unwanted, |names| self.can_remove(names));
        if !removable.is_empty() {
            self.run(permit, &["remove"], &removable, &[])?;
        }
        ours.requested.retain(|name| wanted.contains(name));
        ours.retain_installed(&self.inventory()?);
        Ok(())
    }

    /// Returns whether no remaining package depends on these. apt and dnf would remove such a package too.
    fn can_remove(self, names: &[&str]) -> bool {
        let (binary, options) = match self {
            Self::Apt => ("dpkg", ["--dry-run", "--remove"]),
            Self::Dnf => ("rpm", ["--erase", "--test"]),
        };
        command::query(binary, &[&options, names].concat()).is_ok()
    }

    fn run(self, permit: Permit, verb: &[&str], names: &[&str], proxy: &[(String, String)]) -> Result<String> {
        let (binary, options): (&str, &[&str]) = match self {
            Self::Apt => ("apt-get", &APT_OPTIONS),
            Self::Dnf => ("dnf", &["--assumeyes"]),
        };
        let proxy = proxy.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let environment: Vec<_> = ENVIRONMENT.into_iter().chain(proxy).collect();
        command::run_with_environment(permit, binary, &[verb, options, names].concat(), &environment)
    }
}

/// Finishes an installation that a power cut interrupted. Until then, apt refuses to run.
fn finish_interrupted_dpkg(permit: Permit) {
    if !list_directory("/var/lib/dpkg/updates").is_empty() {
        // If another dpkg is still running, this fails, and apt waits for it.
        let arguments = ["--force-confold", "--configure", "--pending"];
        let _ = command::run_with_environment(permit, "dpkg", &arguments, &ENVIRONMENT);
    }
}

/// Returns the new packages in apt's simulation. An upgrade's line has the current version in brackets after the name.
fn new_in_simulation(simulation: &str) -> Vec<String> {
    let installed = simulation.lines().filter_map(|line| line.strip_prefix("Inst ")?.split_once(' '));
    installed.filter(|(_, rest)| rest.starts_with('(')).map(|(name, _)| name.to_owned()).collect()
}

fn largest_removable<'a>(candidates: &[&'a str], can_remove: impl Fn(&[&str]) -> bool) -> Vec<&'a str> {
    if candidates.is_empty() || can_remove(candidates) {
        return candidates.to_vec();
    }
    let mut removable = Vec::new();
    loop {
        // A package's removal frees its dependencies for the next round.
        let count = removable.len();
        for candidate in candidates {
            if !removable.contains(candidate) && can_remove(&[&removable[..], &[*candidate]].concat()) {
                removable.push(*candidate);
            }
        }
        if removable.len() == count {
            return removable;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_counts_under_the_names_that_it_provides_once_it_is_installed() {
        let listing = "installed\tmawk\tawk, nawk (= 1)\nconfig-files\told\t\nhalf-configured\tbroken\t\n";
        let inventory = PackageInventory::parse(listing);
        assert_eq!(
            ["mawk", "awk", "nawk", "old", "broken"].map(|name| inventory.has(name)),
            [true, true, true, false, false]
        );

        let mut ours = InstalledByPool::default();
        ours.record_install(&["old", "broken"], vec!["old".into(), "broken".into()]);
        ours.retain_installed(&inventory);
        assert_eq!(Vec::from_iter(&ours.added), ["broken"]);
    }

    #[test]
    fn a_kernel_is_never_removed() {
        let names = ["jq", "kernel-modules-extra", "linux-image-6.12.1-amd64"];
        let inventory = PackageInventory::parse(&names.map(|name| format!("installed\t{name}\t\n")).concat());
        let mut ours = InstalledByPool::default();
        ours.record_install(&names, names.map(str::to_owned).to_vec());
        assert_eq!(ours.unwanted(&inventory, &[]), ["jq"]);
    }

    #[test]
    fn an_upgraded_dependency_stays_the_machines_own() {
        let simulation =
            "Inst libc6 [2.41-1] (2.41-2 Debian:13 [amd64])\nInst jq (1.7 Debian:13 [amd64])\nConf jq (1.7)\n";
        assert_eq!(new_in_simulation(simulation), ["jq"]);
    }

    #[test]
    fn what_another_package_needs_is_not_removed() {
        let needs = [("tool", "library"), ("library", "base"), ("owners-own", "shared"), ("tool", "shared")];
        let can_remove =
            |names: &[&str]| needs.iter().all(|(user, needed)| names.contains(user) || !names.contains(needed));
        assert_eq!(largest_removable(&["base", "library", "shared", "tool"], can_remove), ["tool", "library", "base"]);
    }
}
