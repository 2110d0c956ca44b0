//! Updates the kernel's tables to the desired state, in one transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::tables::{BRIDGE_TABLE, IP_TABLE, NftTable};
use crate::services::pod_network::rules::{CANNOT_RUN, nft};

/// How nft prints each table that exists, without counters and without the elements of named sets.
type Listings = BTreeMap<&'static str, String>;

#[derive(Default)]
pub struct Loader {
    /// What was last loaded, and how the kernel listed it then.
    loaded: Option<(Vec<NftTable>, Listings)>,
    /// Whether the kernel's tables must be replaced whole, because they were changed from outside or a load failed.
    must_rebuild: bool,
    lacks_bridge_family: bool,
}

impl Loader {
    pub async fn load(&mut self, wanted: Vec<NftTable>) -> Result<()> {
        if self.loaded.as_ref().is_some_and(|(tables, _)| *tables == wanted) {
            return Ok(());
        }
        let present = match self.loaded.take() {
            Some((_, listings)) => listings,
            None => list().await?,
        };
        let mut outcome = self.swap(&wanted, &present).await;
        if outcome.is_err() && !self.lacks_bridge_family && !has_bridge_family().await? {
            eprintln!("this kernel lacks NF_TABLES_BRIDGE, so network policies know pods by their addresses alone");
            self.lacks_bridge_family = true;
            outcome = self.swap(&wanted, &present).await;
        }
        self.must_rebuild = outcome.is_err();
        outcome?;
        let listings = if wanted.is_empty() { Listings::new() } else { list().await? };
        self.loaded = Some((wanted, listings));
        Ok(())
    }

    /// Returns whether the tables were changed from outside. If so, the next load replaces them whole.
    pub async fn detect_drift(&mut self) -> Result<bool> {
        let Some((_, as_loaded)) = &self.loaded else { return Ok(false) };
        let has_drifted = list().await? != *as_loaded;
        if has_drifted {
            self.loaded = None;
            self.must_rebuild = true;
        }
        Ok(has_drifted)
    }

    /// Whether this loader has left the node without rules.
    pub fn has_loaded_nothing(&self) -> bool {
        self.loaded.as_ref().is_some_and(|(tables, _)| tables.is_empty())
    }

    async fn swap(&self, wanted: &[NftTable], present: &Listings) -> Result<()> {
        let is_supported = |table: &&NftTable| table.name != BRIDGE_TABLE || !self.lacks_bridge_family;
        let supported: Vec<_> = wanted.iter().filter(is_supported).collect();
        let script = transaction(&supported, present, self.must_rebuild);
        if script.is_empty() {
            return Ok(());
        }
        let output = nft(&script).await.context(CANNOT_RUN)?;
        // After its first line, nft repeats the rule, which may be very long.
        let stderr = String::from_utf8_lossy(&output.stderr);
        let cause = stderr.lines().next().unwrap_or_default();
        ensure!(output.status.success(), "nft could not load the rules of network policies: {cause}");
        Ok(())
    }
}

/// A table that stays is flushed and filled, not replaced. While one base chain takes another's place, a packet can
/// pass the new chain before the commit and the old one after it, and find both empty.
fn transaction(wanted: &[&NftTable], present: &Listings, rebuild: bool) -> String {
    let mut script = String::new();
    let mut kept_sets = BTreeSet::new();
    for (name, listing) in present {
        let Some(table) = wanted.iter().find(|table| table.name == *name && !rebuild) else {
            script += &format!("delete table {name}\n");
            continue;
        };
        script += &format!("flush table {name}\n");
        for set in listing.lines().filter_map(|line| line.trim().strip_prefix("set ")?.strip_suffix(" {")) {
            if table.sets.contains_key(set) {
                kept_sets.insert(set);
            } else {
                script += &format!("delete set {name} {set}\n");
            }
        }
    }
    script.extend(wanted.iter().map(|table| table.script(&kept_sets)));
    script
}

async fn list() -> Result<Listings> {
    let (ip, bridge) = tokio::try_join!(list_table(IP_TABLE), list_table(BRIDGE_TABLE))?;
    let listings = [(IP_TABLE, ip), (BRIDGE_TABLE, bridge)];
    Ok(listings.into_iter().filter_map(|(name, listing)| Some((name, listing?))).collect())
}

async fn list_table(name: &str) -> Result<Option<String>> {
    let mut command = Command::new("nft");
    command.args(["--terse", "--stateless", &format!("list table {name}")]).kill_on_drop(true);
    match command.output().await {
        // A host that has no nft has no table of ours.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        output => {
            let output = output.context(CANNOT_RUN)?;
            Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
        }
    }
}

async fn has_bridge_family() -> Result<bool> {
    let trial = format!("table {BRIDGE_TABLE} {{ chain trial {{ type filter hook input priority 0; }}; }}");
    let output = Command::new("nft").args(["--check", &trial]).kill_on_drop(true).output().await;
    Ok(output.context(CANNOT_RUN)?.status.success())
}

#[cfg(test)]
mod tests {
    use super::super::ranges::Ranges;
    use super::super::tables;
    use super::*;

    #[test]
    fn a_swap_keeps_the_table_and_sends_only_new_sets() {
        let mut table = tables::deny_all("10.244.0.0/16".parse().unwrap()).remove(0);
        table.sets = ["peers_kept", "peers_new"].map(|name| (name.to_owned(), Ranges::from_iter([(1, 2)]))).into();
        let listing = "table ip keelyard-policy {\n\tset peers_old {\n\t}\n\tset peers_kept {\n\t}\n}\n";
        let present = Listings::from([(IP_TABLE, listing.to_owned()), (BRIDGE_TABLE, String::new())]);

        let swap = transaction(&[&table], &present, false);
        let removals = "delete table bridge keelyard-policy\n\
                        flush table ip keelyard-policy\n\
                        delete set ip keelyard-policy peers_old\n";
        assert!(swap.starts_with(removals), "{swap}");
        assert!(swap.contains("set peers_new") && !swap.contains("peers_kept"), "{swap}");

        let rebuild = transaction(&[&table], &present, true);
        assert!(rebuild.contains("delete table ip") && rebuild.contains("set peers_kept"), "{rebuild}");
        assert_eq!(transaction(&[], &Listings::new(), false), "");
    }
}
