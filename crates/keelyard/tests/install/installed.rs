//! keelyard installed into a private prefix.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Cluster, CommandOutput, NO_UPLINK, pools, run};

/// A private `/usr`.
pub struct Prefix {
    root: TempDir,
    pub path: PathBuf,
}

impl Prefix {
    pub fn empty() -> Self {
        let root = TempDir::new().unwrap();
        let path = root.path().join("usr");
        std::fs::create_dir(&path).unwrap();
        Self { root, path }
    }

    pub fn of_package(package: &Path) -> Self {
        let prefix = Self::empty();
        let database = prefix.root.path().join("var/lib/dpkg");
        for directory in ["info", "updates"] {
            std::fs::create_dir_all(database.join(directory)).unwrap();
        }
        // With this machine's package list, dpkg checks the package's dependencies against what is installed.
        std::fs::copy("/var/lib/dpkg/status", database.join("status")).unwrap();
        run(prefix.dpkg().arg("--install").arg(package), "").ok();
        prefix
    }

    pub fn of_archive(archive: &Path) -> Self {
        let prefix = Self::empty();
        run(Command::new("tar").arg("-xf").arg(archive).arg("--strip-components=1").current_dir(&prefix.path), "").ok();
        prefix
    }

    fn dpkg(&self) -> Command {
        let mut dpkg = Command::new("dpkg");
        // Container images tell dpkg to leave documents out.
        dpkg.arg("--root").arg(self.root.path()).args(["--log=/dev/null", "--path-include=*"]);
        dpkg
    }

    pub fn purge(&self) {
        run(self.dpkg().args(["--purge", "keelyard"]), "").ok();
        assert!(!self.path.exists(), "the package left files");
    }

    /// Runs the `keelyard` in `bin` as a shell would, by its bare name.
    pub fn keelyard(&self, cluster: &Cluster, line: &str) -> CommandOutput {
        let path = format!("{}:{}", self.path.join("bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("keelyard");
        command.args(line.split_whitespace()).current_dir(cluster.directory.path());
        run(command.env("PATH", path).env("KEELYARD_STATE", cluster.path("state")), "")
    }

    /// From `up` to `delete`. The nodes must run the file of this name that lies beside keelyard.
    pub fn runs_a_cluster(&self, node_binary: &str) {
        // `up` alone would give the nodes an uplink, so `apply` creates the cluster first, and `up` keeps its settings.
        let cluster = Cluster::new("install", &(NO_UPLINK.to_owned() + &pools(1, 0)));
        self.keelyard(&cluster, "apply --yes --only infrastructure").ok();
        let name = &cluster.name;
        self.keelyard(&cluster, &format!("up {name} --workers 1"))
            .ok()
            .says(&format!(" keelyard delete --name {name}"));
        cluster.fetch_kubeconfig();
        cluster.assert_ready(&["control-1", "workers-1"]);

        let expected = self.path.join("bin/keelyard").canonicalize().unwrap().with_file_name(node_binary);
        let expected = run(Command::new("sha256sum").arg(expected), "").ok().out;
        let running = "sha256sum /proc/$(systemctl show --value -p MainPID keelyard-api-proxy)/exe";
        assert_eq!(cluster.on("workers-1", running)[..64], expected[..64]);

        self.keelyard(&cluster, "delete --yes").ok().says("is deleted");
    }
}

#[track_caller]
pub fn only_file(directory: &Path, ending: &str) -> PathBuf {
    let all = fs_err::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let found: Vec<_> = all.filter(|path| path.to_string_lossy().ends_with(ending)).collect();
    assert_eq!(found.len(), 1, "{ending} in {}: {found:?}", directory.display());
    found[0].clone()
}
