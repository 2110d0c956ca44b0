use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keelyard_bundle::{BundleRequest, Cache, NoProgress};
use keelyard_local::Local;
use keelyard_provider::{Machine, MachineProvider, NodeEndpoint, NodePreload, ProviderConfig, Survey};
use keelyard_spec::release::{self, CoreImage};
use keelyard_spec::{Arch, BundleSource, Role, SourceFile, SpecContext};

pub const NO_UPLINK: &str = "provider: {local: {uplink: false}}";
/// Set in a test's child process, to the id of the cluster that the child works on.
pub const ID_VARIABLE: &str = "KEELYARD_TEST_ID";

pub fn cache() -> Cache {
    Cache::open(Cache::default_dir().unwrap()).unwrap()
}

pub fn new_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap().trim()[24..].to_owned()
}

/// What the lifecycle would give a node of this role.
pub async fn contents(role: Role) -> NodePreload {
    let request = BundleRequest::new(BundleSource::Packages, release::newest(BundleSource::Packages), Arch::NATIVE);
    let bundle = cache().fetch(&request, Arc::new(NoProgress)).await.unwrap();
    let node_image = cache().node_image(&bundle, Path::new("/bin/sh")).await.unwrap().1;
    let mut images = bundle.images;
    images.retain(|image| {
        role == Role::ControlPlane || matches!(image.part, Some(CoreImage::Pause | CoreImage::Toolbox))
    });
    images.push(node_image);
    NodePreload { binaries: bundle.files, images }
}

/// A cluster that is destroyed when this is dropped, even by a failed test.
pub struct TestCluster {
    pub id: String,
    pub data: PathBuf,
    pub known: Vec<NodeEndpoint>,
}

impl TestCluster {
    pub fn new() -> Self {
        let data = std::env::var_os("KEELYARD_DATA").map_or("/var/lib/keelyard".into(), PathBuf::from);
        Self { id: new_id(), data, known: Vec::new() }
    }

    pub fn name(&self) -> String {
        format!("test-{:.6}", self.id)
    }

    pub fn directory(&self) -> PathBuf {
        self.data.join(format!("clusters/{}-{}", self.name(), self.id))
    }

    pub fn backups(&self) -> PathBuf {
        self.data.join("backups").join(self.name())
    }

    /// The provider of a spec, given without its name.
    pub fn provider(&self, text: &str) -> Local {
        let file = SourceFile::new("cluster.yaml", format!("name: {}\n{text}", self.name()));
        let spec = keelyard_spec::parse(&file, &SpecContext::new("/srv", "/root"), None).unwrap().spec;
        Local::in_data_dir(
            ProviderConfig { id: self.id.clone(), spec, known_nodes: self.known.clone() },
            cache(),
            &self.data,
        )
        .unwrap()
    }

    /// Applies the spec, and returns the survey that preceded the changes.
    pub async fn apply(&mut self, text: &str) -> Survey {
        let provider = self.provider(text);
        let started = Instant::now();
        let survey = provider.survey().await.unwrap();
        println!("survey took {:?}", started.elapsed());
        let mut all = BTreeMap::new();
        for place in &survey.node_endpoints {
            all.insert(place.node.name.clone(), contents(place.node.role).await);
        }
        let started = Instant::now();
        provider.create(&survey, &all, Arc::new(NoProgress)).await.unwrap();
        println!("create took {:?}", started.elapsed());
        self.known.retain(|old| survey.node_endpoints.iter().all(|place| place.node.name != old.node.name));
        self.known.splice(0..0, survey.node_endpoints.clone());
        survey
    }

    pub fn node(&self, index: usize) -> Arc<dyn Machine> {
        self.provider(NO_UPLINK).machine(&self.known[index]).unwrap()
    }

    pub async fn sh(&self, index: usize, script: &str) -> String {
        let output = self.node(index).run(&["sh", "-ec", script], b"").await.unwrap();
        String::from_utf8(output).unwrap().trim().to_owned()
    }

    pub async fn succeeds(&self, index: usize, script: &str) -> bool {
        self.node(index).run(&["sh", "-ec", script], b"").await.is_ok()
    }

    pub async fn destroy(&self) {
        let started = Instant::now();
        self.provider(NO_UPLINK).destroy().await.unwrap();
        println!("destroy took {:?}", started.elapsed());
        assert_eq!(self.leftovers(), [""; 0]);
    }

    /// Whatever on this machine carries the id.
    pub fn leftovers(&self) -> Vec<String> {
        let script = r#"cat /proc/self/mountinfo /proc/net/dev; ip route show table all; nft list tables
            grep -asH '' /proc/[0-9]*/cmdline
            for process in /proc/[0-9]*; do grep -sq '^State:.[ZX]' $process/status || grep -sH '' $process/cgroup; done
            find /sys/fs/cgroup/ /run/netns /run/keelyard "$1/clusters" -maxdepth 2; true"#;
        let all = host(script, &[self.data.to_str().unwrap()]);
        all.lines().filter(|line| line.contains(&self.id)).map(str::to_owned).collect()
    }
}

impl Drop for TestCluster {
    fn drop(&mut self) {
        let provider = self.provider(NO_UPLINK);
        let destroy = move || tokio::runtime::Runtime::new().unwrap().block_on(provider.destroy());
        let _ = std::thread::spawn(destroy).join();
        let _ = std::fs::remove_dir_all(self.backups());
    }
}

/// Runs a script on this machine.
pub fn host(script: &str, args: &[&str]) -> String {
    let output = Command::new("sh").args(["-c", script, "sh"]).args(args).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub async fn wait_until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn changes(survey: &Survey) -> Vec<String> {
    let mut lines: Vec<_> = survey.changes.iter().map(|change| format!("{} {}", change.action, change.kind)).collect();
    lines.sort();
    lines
}

/// Runs one of these tests in a process of its own, prefixed by a wrapper command.
pub fn rerun(wrapper: &[&str], test: &str) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(std::env::current_exe().unwrap()).args(["--ignored", "--nocapture", "--exact", test]);
    command
}
