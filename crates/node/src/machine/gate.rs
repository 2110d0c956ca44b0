//! The one place that enforces a dry run.
//!
//! Every function that changes the machine takes a [`Permit`], and a dry run's [`Gate`] issues none. So a phase that
//! forgets about dry runs does not compile. `Disk` and `Journal` hold the gate, and check it themselves.

use keelyard_protocol::ConvergeMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    DryRun,
}

/// Proof that this request may change the machine.
#[derive(Clone, Copy, Debug)]
pub struct Permit(());

impl Gate {
    pub fn of(mode: ConvergeMode) -> Self {
        match mode {
            ConvergeMode::Inspect => Self::DryRun,
            ConvergeMode::Start | ConvergeMode::Roll { .. } => Self::Open,
        }
    }

    pub fn permit(self) -> Option<Permit> {
        match self {
            Self::Open => Some(Permit(())),
            Self::DryRun => None,
        }
    }
}

impl Permit {
    /// Issues a permit for a request that has no dry run. Phases must get theirs from the gate.
    pub fn for_task() -> Self {
        Self(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    use keelyard_engine::Action;

    use super::*;
    use crate::machine::disk::Disk;
    use crate::machine::files::{PUBLIC, SECRET, list_directory};

    #[test]
    fn only_an_inspection_gets_no_permit() {
        assert!(Gate::of(ConvergeMode::Inspect).permit().is_none());
        assert!(Gate::of(ConvergeMode::Start).permit().is_some());
        assert!(Gate::of(ConvergeMode::Roll { timeout: Duration::ZERO }).permit().is_some());
    }

    fn listing(directory: &Path) -> Vec<(PathBuf, std::fs::Permissions, Vec<u8>)> {
        let describe = |path: PathBuf| {
            let permissions = path.symlink_metadata().unwrap().permissions();
            let content = std::fs::read(&path).unwrap_or_default();
            (path, permissions, content)
        };
        list_directory(directory).into_iter().map(describe).collect()
    }

    #[test]
    fn a_dry_run_reports_its_writes_and_leaves_the_disk_as_it_was() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| format!("{}/{name}", root.path().display());
        for name in ["changed", "removed", "kept"] {
            std::fs::write(path(name), "old").unwrap();
        }
        let before = listing(root.path());

        let mut disk = Disk::with_state_in(Path::new(&path("state")), Gate::DryRun).unwrap();
        assert_eq!(disk.put(path("changed"), "new", PUBLIC).unwrap(), Some(Action::Update));
        assert_eq!(disk.put(path("directory/created"), "new", PUBLIC).unwrap(), Some(Action::Create));
        assert_eq!(disk.link(&path("link"), "kept").unwrap(), Some(Action::Create));
        assert_eq!(disk.remove(path("removed")).unwrap(), Some(Action::Delete));
        disk.create_directory(path("directory")).unwrap();
        disk.copy(&path("kept"), &path("copy")).unwrap();
        disk.set_mode(&path("kept"), SECRET).unwrap();
        disk.link_unjournaled(&path("data/link"), "kept").unwrap();
        disk.remove_unjournaled(path("kept")).unwrap();
        disk.journal.before_populating(Path::new(&path("filled"))).unwrap();

        assert_eq!(disk.text(path("changed")).unwrap().as_deref(), Some("new"));
        assert_eq!(listing(root.path()), before);
    }

    /// The compiler cannot see a phase that calls the system directly, or that makes a permit of its own.
    #[test]
    fn no_phase_goes_around_the_gate() {
        let forbidden = [
            "fs_err",
            "std::fs",
            "std::process",
            "tokio::fs",
            "tokio::process",
            "write_atomically",
            "write_if_changed",
            "command::",
            "Client::new",
            "pod_network::prepare",
            "metrics::",
            "Gate::Open",
            "Permit::",
        ];
        let files = list_directory(concat!(env!("CARGO_MANIFEST_DIR"), "/src/phases"));
        assert!(!files.is_empty());
        for file in files {
            let source = std::fs::read_to_string(&file).unwrap().replace("std::fs::read", "");
            for name in forbidden {
                assert!(!source.contains(name), "{} uses {name}", file.display());
            }
        }
    }
}
