use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use keelyard_bundle::{Cache, NoProgress};

/// This is far longer than anything needs, and only turns a hang into a failure.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, polling).await.unwrap_or_else(|_| panic!("never saw {what}"));
}

/// A port below the ephemeral range, where no outgoing connection can take it before it is used.
pub fn free_address() -> SocketAddr {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 12000 + (std::process::id() % 180) as u16 * 100;
    let next = || SocketAddr::from(([127, 0, 0, 1], first + TAKEN.fetch_add(1, Ordering::Relaxed)));
    std::iter::repeat_with(next).find(|address| TcpListener::bind(address).is_ok()).unwrap()
}

/// A child process that is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs the calling test again in a process of its own, for one that needs its own limits or environment.
pub fn this_test_again() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    command
}

/// The root file system of a local node, which has etcd and the CNI plugins.
pub async fn node_root() -> PathBuf {
    let cache = Cache::open(Cache::default_dir().unwrap()).unwrap();
    cache.node_root(Arc::new(NoProgress)).await.unwrap()
}
