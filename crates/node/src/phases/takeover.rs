//! The steps in which the phases treat a node adopted from kubeadm differently.

use anyhow::Result;
use keelyard_model::node_files::units;
use toml_edit::{DocumentMut, Item};

use super::run::PhaseRun;
use crate::machine::files::{PUBLIC, list_directory};
use crate::machine::{kubeadm, systemd};

/// The directories of units, in systemd's order of precedence.
const UNIT_DIRECTORIES: [&str; 4] =
    [systemd::UNITS, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];
const MASK: &str = "# Written by keelyard. It hides a drop-in of this name, which started kubelet for kubeadm.\n";
/// containerd's CRI plugin, in versions 2 and 3 of its config.
const CRI_PLUGINS: [&str; 2] = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];

pub fn is_adopted(run: &PhaseRun) -> bool {
    kubeadm::is_adopted(&run.disk.journal)
}

/// Hides the drop-ins that would replace the command of keelyard's unit. It must come before that unit is written.
///
/// Drop-ins that are added later are the user's own changes to keelyard's unit, and stay.
pub fn mask_kubelet_drop_ins(run: &mut PhaseRun) -> Result<()> {
    let unit = run.disk.text(systemd::unit_path(units::KUBELET))?;
    if !is_adopted(run) || unit.as_deref().is_some_and(units::is_written_by_keelyard) {
        return Ok(());
    }
    for drop_in in
        UNIT_DIRECTORIES.iter().flat_map(|directory| list_directory(format!("{directory}/{}.d", units::KUBELET)))
    {
        let name = drop_in.file_name().unwrap_or_default().to_string_lossy();
        if name.ends_with(".conf") && run.disk.text(&drop_in)?.is_some_and(|text| sets_command(&text)) {
            run.put_with_diff(&format!("{}/{}.d/{name}", systemd::UNITS, units::KUBELET), MASK, PUBLIC)?;
        }
    }
    Ok(())
}

fn sets_command(drop_in: &str) -> bool {
    drop_in.lines().filter_map(|line| line.split_once('=')).any(|(key, _)| key.trim() == "ExecStart")
}

/// Keeps an adopted node's CNI directories, because its pod network has put its plugins and settings there.
pub fn keep_cni_directories(run: &PhaseRun, original: &str, edited: String) -> Result<String> {
    if is_adopted(run) { with_cni_section_of(original, &edited) } else { Ok(edited) }
}

fn with_cni_section_of(original: &str, edited: &str) -> Result<String> {
    let original: DocumentMut = original.parse()?;
    let mut edited: DocumentMut = edited.parse()?;
    for plugin in CRI_PLUGINS {
        let plugins = edited.get_mut("plugins").and_then(Item::as_table_like_mut);
        let Some(settings) = plugins.and_then(|plugins| plugins.get_mut(plugin)?.as_table_like_mut()) else { continue };
        match original.get("plugins").and_then(|plugins| plugins.get(plugin)?.get("cni")) {
            Some(section) => settings.insert("cni", section.clone()),
            None => settings.remove("cni"),
        };
    }
    Ok(edited.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerd_keeps_the_owners_cni_directories_and_gets_the_other_settings() {
        let section = "[plugins.\"io.containerd.grpc.v1.cri\"";
        let edited = format!("{section}]\nsandbox_image = \"new\"\n{section}.cni]\nbin_dir = \"/opt/cni/bin\"\n");
        let result = |original: &str| with_cni_section_of(original, &edited).unwrap();
        let kept = result(&format!("{section}.cni]\nbin_dir = \"/usr/lib/cni\"\n"));
        let settings = &kept.parse::<DocumentMut>().unwrap()["plugins"][CRI_PLUGINS[0]];
        assert_eq!(settings["cni"]["bin_dir"].as_str(), Some("/usr/lib/cni"));
        assert_eq!(settings["sandbox_image"].as_str(), Some("new"));
        assert!(!result("").contains("bin_dir"));
    }

    #[test]
    fn only_a_drop_in_that_sets_the_command_is_hidden() {
        assert!(sets_command("[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n"));
        assert!(!sets_command("[Service]\nExecStartPre=/bin/true\n# ExecStart=\nCPUAccounting=true\n"));
    }
}
