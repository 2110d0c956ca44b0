//! Network namespaces that have no name, and so vanish with the test.

use std::io::Read;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::Process;

pub struct Namespace(Process);

impl Namespace {
    pub fn new() -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "ip link set lo up && echo && exec cat"]);
        let mut holder = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let started = holder.0.stdout.as_mut().unwrap().read_exact(&mut [0]);
        started.expect("this test needs root and iproute2");
        Self(holder)
    }

    pub fn pid(&self) -> u32 {
        self.0.0.id()
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.pid())
    }

    /// Runs `work` on a thread inside. Sockets that it creates stay inside.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = std::fs::File::open(self.path()).unwrap();
        let inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub fn block_on<T: Send>(&self, work: impl AsyncFnOnce() -> T + Send) -> T {
        self.enter(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work()))
    }

    /// Runs a script inside, and returns its output.
    pub fn sh(&self, script: &str) -> String {
        let output = self.enter(|| Command::new("sh").args(["-ec", script]).output().unwrap());
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}
