//! Loads the kernel module br_netfilter. Without it, a pod gets no reply from a Service whose pod is on the same node.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{files, tool};

const SYSCTL_DIR: &str = "/proc/sys/net/bridge";

/// By default the module passes every bridge's traffic to iptables, where Docker's drop policy would cut off bridged
/// virtual machines, so the script turns that off. These sysctls are per network namespace, so the nodes are not
/// affected.
const LOAD_SCRIPT: &str = r#"modprobe br_netfilter
for setting in "$1"/bridge-nf-call-*; do echo 0 >"$setting"; done"#;

/// Loads the module unless it is loaded already. The kernel loads all other modules when a node first uses them.
pub fn load() -> Result<()> {
    if Path::new(SYSCTL_DIR).exists() || Path::new("/sys/module/br_netfilter").exists() {
        return Ok(());
    }
    let output = load_command(Path::new(SYSCTL_DIR)).output().context("cannot run sh")?;
    ensure!(
        output.status.success(),
        "cannot load the kernel module br_netfilter ({}): install kmod and this kernel's modules",
        files::last_lines(&output.stderr, 3)
    );
    Ok(())
}

/// Both steps run in a separate process group, so that killing keelyard cannot leave the module loaded with its default
/// sysctls.
fn load_command(settings: &Path) -> Command {
    let mut shell = tool::command("sh");
    shell.args(["-ec", LOAD_SCRIPT, "sh"]).arg(settings).process_group(0);
    shell
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_own_bridges_stay_unfiltered() {
        let directory = tempfile::tempdir().unwrap();
        let names = ["bridge-nf-call-iptables", "bridge-nf-call-ip6tables", "bridge-nf-filter-vlan-tagged"];
        let settings = names.map(|name| directory.path().join(name));
        let values_after = |modprobe: &str| {
            settings.iter().for_each(|setting| fs_err::write(setting, "1\n").unwrap());
            let fake_modprobe = directory.path().join("modprobe");
            files::remove(&fake_modprobe).unwrap();
            std::os::unix::fs::symlink(tool::find(modprobe).unwrap(), fake_modprobe).unwrap();
            let succeeded = load_command(directory.path()).env("PATH", directory.path()).status().unwrap().success();
            (succeeded, settings.each_ref().map(|setting| fs_err::read_to_string(setting).unwrap()).concat())
        };
        assert_eq!(values_after("true"), (true, "0\n0\n1\n".to_owned()));
        assert_eq!(values_after("false"), (false, "1\n1\n1\n".to_owned()));
    }
}
