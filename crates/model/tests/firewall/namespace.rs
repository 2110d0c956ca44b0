//! Network namespaces that are removed when the test exits, even if it is killed.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// A namespace that is held by a process which waits for its standard input to close.
pub struct Namespace(Child);

impl Namespace {
    pub fn new() -> Self {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-ec", "ip link set lo up; echo; read _"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("needs unshare");
        child.stdout.take().unwrap().read_exact(&mut [0]).expect("needs root and ip");
        Self(child)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Runs a function in the namespace. Sockets that the function creates stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let file = File::open(format!("/proc/{}/ns/net", self.pid())).unwrap();
        let inside = || {
            move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    fn run_with_input(&self, binary: &str, args: &[&str], input: &str) -> String {
        let output = self.enter(|| {
            let mut command = Command::new(binary);
            command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.spawn().unwrap_or_else(|error| panic!("needs {binary}: {error}"));
            child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
            child.wait_with_output().unwrap()
        });
        assert!(output.status.success(), "{input}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs `ip` commands, one a line.
    pub fn ip(&self, commands: &str) {
        self.run_with_input("ip", &["-batch", "-"], &format!("{commands}\n"));
    }

    pub fn bridge(&self, commands: &str) {
        self.run_with_input("bridge", &["-batch", "-"], commands);
    }

    pub fn nft(&self, script: &str) -> String {
        self.run_with_input("nft", &["-f", "-"], script)
    }

    /// Sets one of this namespace's own settings under `/proc/sys/net`.
    pub fn set(&self, setting: &str, value: &str) {
        self.enter(|| std::fs::write(format!("/proc/sys/net/{setting}"), value).unwrap());
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}
