//! The real OpenTofu with the real providers, offline. The caller has a network namespace of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Runs `tofu` on the module in `directory/module`, and returns its standard output. It must succeed.
#[track_caller]
pub fn run(directory: &Path, environment: &[(String, String)], args: &str) -> String {
    let path = std::env::var_os("PATH").unwrap();
    let binary = std::env::split_paths(&path).map(|directory| directory.join("tofu")).find(|file| file.is_file());
    let binary = binary.expect("tofu is not on PATH; `scripts/test --all` installs it");
    let settings = directory.join("tofurc");
    if !settings.exists() {
        let mirror =
            mirror(&binary.with_file_name("../plugins/registry.terraform.io/hashicorp"), &directory.join("mirror"));
        fs_err::write(
            &settings,
            format!("provider_installation {{\nfilesystem_mirror {{\npath = {mirror:?}\n}}\n}}\n"),
        )
        .unwrap();
    }
    let mut command = Command::new(binary);
    command
        .args(args.split(' ').take(1))
        .arg("-no-color")
        .args(args.split(' ').skip(1))
        .current_dir(directory.join("module"));
    command.env_clear().env("PATH", path).env("HOME", directory.join("home")).env("TF_CLI_CONFIG_FILE", settings);
    // Release 1.31 of OpenStack's provider would otherwise ask Neutron for load balancers.
    command.env("OS_USE_OCTAVIA", "true").env("OS_CLIENT_CONFIG_FILE", directory.join("clouds.yaml"));
    let output = command.envs(environment.iter().cloned()).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let faults = Vec::from_iter(out.lines().filter(|line| !args.contains("-json") || line.contains("\"error\"")));
    assert!(
        output.status.success(),
        "`tofu {args}` failed:\n{}\n{err}",
        faults[faults.len().saturating_sub(60)..].join("\n")
    );
    out
}

/// conda-forge's providers, under the names that the export asks for.
fn mirror(installed: &Path, directory: &Path) -> PathBuf {
    for (maker, name) in [("hashicorp", "aws"), ("hashicorp", "google"), ("terraform-provider-openstack", "openstack")]
    {
        for version in fs_err::read_dir(installed.join(name)).unwrap().map(Result::unwrap) {
            let place = directory.join("registry.opentofu.org").join(maker).join(name).join(version.file_name());
            fs_err::create_dir_all(&place).unwrap();
            std::os::unix::fs::symlink(version.path().join("linux_amd64"), place.join("linux_amd64")).unwrap();
        }
    }
    directory.to_owned()
}
