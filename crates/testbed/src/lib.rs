//! Test infrastructure: real SSH hosts, real machines for fake clouds, and the clouds' emulators.
//!
//! Start at [`Testbed`]: runc containers with systemd and sshd, which reach only each other and this machine. They need
//! root, runc, iproute2, OpenSSH's client and, for the first run, the network. [`cloud::Region`] boots such containers
//! for the instances of the emulators in [`aws`] and [`gce`]. [`StandaloneApiServer`] is an API server without nodes.
//!
//! ```no_run
//! let bed = keelyard_testbed::Testbed::new(3)?;
//! let spec = format!("name: demo\nkubernetes: {{source: packages}}\n{}", bed.spec(&[0], &[1, 2]));
//! bed[2].power_off()?;
//! assert_eq!(bed[0].run("hostname")?, "host-1\n");
//! # anyhow::Ok(())
//! ```

pub mod aws;
mod bare_api;
pub mod charts;
pub mod cloud;
mod container;
pub mod gce;
mod host;
pub mod kubeadm;
pub mod moto;
mod mutex;
mod network;
mod shell;
mod slot;
pub mod web;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use futures::executor::block_on;
use keelyard_bundle::{Bundle, BundleRequest, Cache, NoProgress};
use keelyard_spec::{Arch, BundleSource, Version};
use serde_json::{Value, json};

pub use self::bare_api::{StandaloneApiServer, unpacked};
pub use self::container::Container;
pub use self::host::{Host, HostSetup};
use self::network::BedNetwork;

/// Hosts on one network, named `host-1` and so on. It dereferences to a slice of them. Dropping it removes everything;
/// what a killed process leaves behind is removed when the next bed is created.
pub struct Testbed {
    hosts: Vec<Host>,
    network: Arc<BedNetwork>,
}

impl Testbed {
    /// Boots plain hosts, which have no container runtime.
    pub fn new(count: usize) -> Result<Self> {
        Self::with(&vec![HostSetup::default(); count])
    }

    /// Boots one host for each setup.
    pub fn with(setups: &[HostSetup]) -> Result<Self> {
        ensure!(setups.len() <= network::MAX_HOSTS, "a bed has at most {} hosts", network::MAX_HOSTS);
        let network = Arc::new(BedNetwork::new(node_root()?)?);
        shell::new_key(&network.key_file())?;
        // An empty config keeps the developer's own SSH config and agent out of the tests.
        fs_err::write(network.slot.directory.join("ssh_config"), "IdentityAgent none\n")?;
        let hosts: Vec<_> =
            setups.iter().zip(1..).map(|(setup, n)| Host::new(network.clone(), n, setup.clone())).collect();
        in_parallel(&hosts, Host::wipe)?;
        Ok(Self { hosts, network })
    }

    /// A directory for a test's own files, which is removed with the bed.
    pub fn directory(&self) -> &Path {
        &self.network.slot.directory
    }

    /// The private key that every host accepts, for root and for [`HostSetup::sudo_user`].
    pub fn key_file(&self) -> PathBuf {
        self.network.key_file()
    }

    pub fn known_hosts_file(&self) -> PathBuf {
        self.directory().join("known_hosts")
    }

    pub fn ssh_config(&self) -> PathBuf {
        self.directory().join("ssh_config")
    }

    /// The value of a spec's `provider.hosts`.
    pub fn provider(&self) -> Value {
        json!({
            "user": "root",
            "keyFile": self.key_file(),
            "knownHostsFile": self.known_hosts_file(),
            "sshConfig": self.ssh_config(),
        })
    }

    /// The value of a spec's `pools`: `control`, and `workers` if there are any, of the hosts at these indexes.
    pub fn pools(&self, control_plane: &[usize], workers: &[usize]) -> Value {
        let pools = [("control", "control-plane", control_plane), ("workers", "worker", workers)];
        let pools = pools.into_iter().filter(|(.., members)| !members.is_empty()).map(|(name, role, members)| {
            json!({"name": name, "role": role, "hosts": Vec::from_iter(members.iter().map(|n| self.entry(*n)))})
        });
        pools.collect()
    }

    /// The `provider` and `pools` of a spec, as two lines of YAML.
    pub fn spec(&self, control_plane: &[usize], workers: &[usize]) -> String {
        format!("provider: {}\npools: {}\n", json!({"hosts": self.provider()}), self.pools(control_plane, workers))
    }

    fn entry(&self, index: usize) -> Value {
        let host = &self[index];
        let setup = host.setup();
        let mut entry = json!({"address": host.address(), "name": host.name()});
        if let Some(user) = setup.sudo_user {
            entry["user"] = json!(user);
        }
        if setup.port != HostSetup::default().port {
            entry["port"] = json!(setup.port);
        }
        if let Some(jump) = setup.behind.map(|jump| &self[jump]) {
            entry["jump"] = json!(format!("root@{}:{}", jump.address(), jump.setup().port));
        }
        entry
    }
}

impl Deref for Testbed {
    type Target = [Host];

    fn deref(&self) -> &[Host] {
        &self.hosts
    }
}

/// The cache that keelyard itself would use.
pub fn cache() -> Result<Cache> {
    Cache::open(Cache::default_dir()?)
}

fn node_root() -> Result<PathBuf> {
    block_on(cache()?.node_root(Arc::new(NoProgress)))
}

/// The bundle of source `packages`, fetched if need be.
pub fn bundle(version: Version) -> Result<Bundle> {
    block_on(cache()?.fetch(&BundleRequest::new(BundleSource::Packages, version, Arch::NATIVE), Arc::new(NoProgress)))
}

/// Does the work for every host at once, and returns the first error.
pub fn in_parallel(hosts: &[Host], work: impl Fn(&Host) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = hosts.iter().map(|host| scope.spawn(|| work(host))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("the work panicked"))?)
    })
}

/// Does the work, and also returns the number of commands that each host's sshd has started meanwhile.
///
/// The work must make one connection to each host. Its first session, which only holds it open, is not counted.
pub fn count_ssh_commands<T>(hosts: &[Host], work: impl FnOnce() -> T) -> Result<(T, Vec<usize>)> {
    // sshd runs this file as the user, before each session's command.
    let start = "install -m 666 /dev/null /run/ssh-sessions
        echo 'echo $SSH_CONNECTION >>/run/ssh-sessions' >/etc/ssh/sshrc";
    in_parallel(hosts, |host| host.run(start).map(drop))?;
    let result = work();
    let mut counts = Vec::new();
    for host in hosts {
        let sessions = host.run("cat /run/ssh-sessions; rm /etc/ssh/sshrc /run/ssh-sessions")?;
        let connections: BTreeSet<_> = sessions.lines().collect();
        ensure!(connections.len() == 1, "{} took {} connections, not one", host.name(), connections.len());
        counts.push(sessions.lines().count() - 1);
    }
    Ok((result, counts))
}
