//! Runs `keelyard` in a temporary directory, with an environment of its own.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// A working directory, with a home, state, cache and data directory of its own.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a `cluster.yaml` for the cluster `demo`, and these further fields.
    pub fn with(fields: &str) -> Self {
        let sandbox = Self::empty();
        sandbox.write("cluster.yaml", format!("name: demo\n{fields}\n"));
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs_err::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs_err::write(self.path(name), content).unwrap();
        self
    }

    pub fn command(&self, args: &str) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_keelyard"), args)
    }

    /// Like [`Self::command`], for another build of keelyard.
    pub fn command_of(&self, program: &str, args: &str) -> Command {
        let mut command = Command::new(program);
        command.args(args.split_whitespace()).current_dir(self.0.path()).env_clear();
        // `PATH` is empty, so a command that wrongly accepts its input still cannot create a cluster.
        for (variable, directory) in [
            ("PATH", "bin"),
            ("HOME", "home"),
            ("KEELYARD_STATE", "state"),
            ("KEELYARD_CACHE", "cache"),
            ("KEELYARD_DATA", "data"),
        ] {
            command.env(variable, self.path(directory));
        }
        // A command that lacks credentials must not ask the metadata server of the machine that runs the tests.
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("NO_GCE_CHECK", "true");
        command
    }

    pub fn run(&self, args: &str) -> CommandOutput {
        CommandOutput::of(&mut self.command(args), b"")
    }

    /// Asserts exit code 2, no standard output, each of `causes` in standard error, and that nothing was created.
    #[track_caller]
    pub fn refuses(&self, args: &str, causes: &[&str]) -> CommandOutput {
        let output = self.run(args).exits(2).says(causes);
        assert_eq!(output.stdout, "");
        for directory in ["state", "cache", "home"] {
            assert!(!self.path(directory).exists(), "`{args}` created the directory {directory}");
        }
        output
    }
}

#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The command may exit without reading all of its input.
        let _ = child.stdin.take().unwrap().write_all(input);
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that standard output contains each of `parts`.
    #[track_caller]
    pub fn prints(self, parts: &[&str]) -> Self {
        assert!(parts.iter().all(|part| self.stdout.contains(part)), "not all of {parts:?} in:\n{}", self.stdout);
        self
    }

    /// Asserts that standard error contains each of `parts`.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        assert!(parts.iter().all(|part| self.stderr.contains(part)), "not all of {parts:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }
}
