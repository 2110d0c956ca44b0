//! Drives the built `keelyard`, and the cluster that it creates, as a user would.
#![allow(dead_code, reason = "each test binary uses a part of it")]

pub mod chapters;
pub mod cloud;
pub mod images;
pub mod joining;
pub mod load;
pub mod registry;
pub mod steps;
pub mod volumes;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use keelyard_spec::Version;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::chapters::Chapters;
use self::steps::StepMatch;

pub const VERSION: Version = Version::new(1, 34, 3);
pub const TOOLBOX: &str = keelyard_spec::release::TOOLBOX_IMAGE;
pub const NO_UPLINK: &str = "provider: {local: {uplink: false}}\n";
pub const WEB_PORT: u16 = 30080;

/// A spec and its state. Dropping it deletes the cluster.
pub struct Cluster {
    pub directory: TempDir,
    pub name: String,
    /// The environment variables of every `keelyard` command.
    pub env: Vec<(String, String)>,
    chapters: Chapters,
}

pub struct CommandOutput {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }
}

impl CommandOutput {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no `{text}` in:\n{}\n{}", self.out, self.err);
        self
    }

    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().out).unwrap()
    }
}

pub fn run(command: &mut Command, input: &str) -> CommandOutput {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The command may exit without reading its input, and its own output then says why.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap().into()
}

impl Cluster {
    pub fn new(name: &str, spec: &str) -> Self {
        let name = format!("test-{name}-{}", std::process::id());
        let cluster = Self { directory: TempDir::new().unwrap(), name, env: Vec::new(), chapters: Chapters::default() };
        cluster.write_spec(spec);
        cluster
    }

    pub fn up(name: &str, spec: &str) -> Self {
        let cluster = Self::new(name, spec);
        cluster.apply();
        cluster
    }

    /// Runs a part of the test whose failure should not hide the other parts. See [`Chapters`].
    pub fn chapter(&self, title: &str, checks: impl FnOnce()) {
        if !self.chapters.run(title, checks) {
            self.save_diagnostics(&format!("{}-{}", self.name, title.replace(' ', "-")));
        }
    }

    fn save_diagnostics(&self, name: &str) {
        let archive = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.tar.gz"));
        eprint!("{}", run(self.command("diagnose --out").arg(archive), "").out);
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.directory.path().join(file)
    }

    pub fn write(&self, file: &str, text: &str) {
        std::fs::write(self.path(file), text).unwrap();
    }

    pub fn write_spec(&self, spec: &str) {
        self.write("cluster.yaml", &format!("name: {}\n{spec}\n", self.name));
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard"));
        command.args(line.split_whitespace()).current_dir(self.directory.path());
        command.env("KEELYARD_STATE", self.path("state")).env_remove("KEELYARD_PASSPHRASE").env_remove("SSH_AUTH_SOCK");
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn keelyard(&self, line: &str) -> CommandOutput {
        let began = Instant::now();
        let output = run(&mut self.command(line), "");
        eprintln!("keelyard {line}: {:?} after {:.1?}", output.code, began.elapsed());
        output
    }

    #[track_caller]
    pub fn apply(&self) -> CommandOutput {
        let output = self.keelyard("apply --yes --timeout 3m").ok();
        self.fetch_kubeconfig();
        output
    }

    #[track_caller]
    pub fn change_to(&self, spec: &str) -> CommandOutput {
        self.write_spec(spec);
        self.apply()
    }

    pub fn fetch_kubeconfig(&self) {
        self.write("kubeconfig", &self.keelyard("kubeconfig").ok().out);
    }

    /// Starts a command, and returns it with its standard error so far, once it has started `step`.
    pub fn start_until(&self, line: &str, step: StepMatch) -> (Child, String) {
        let mut child = self
            .command(line)
            .arg("-v")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap());
        let mut output = String::new();
        while !output.lines().next_back().is_some_and(|last| step.matches(last)) {
            assert_ne!(lines.read_line(&mut output).unwrap(), 0, "`{line}` ended without {step:?}:\n{output}");
        }
        std::thread::spawn(move || std::io::copy(&mut lines, &mut std::io::sink()));
        (child, output)
    }

    /// Kills a command with SIGKILL, `after_ms` after it has started `step`.
    pub fn kill_at(&self, line: &str, step: StepMatch, after_ms: u64) -> String {
        let (mut child, output) = self.start_until(line, step);
        std::thread::sleep(Duration::from_millis(after_ms));
        child.kill().unwrap();
        child.wait().unwrap();
        output
    }

    pub fn plan(&self) -> Vec<Value> {
        self.keelyard("plan -o json").json()["changes"].as_array().unwrap().clone()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.keelyard("status -o json").out).unwrap()
    }

    #[track_caller]
    pub fn assert_ready(&self, nodes: &[&str]) {
        let status = self.status();
        let mut found: Vec<_> =
            status["nodes"].as_array().unwrap().iter().map(|node| node["name"].as_str().unwrap()).collect();
        found.sort_unstable();
        assert!(status["ready"] == true && found == nodes, "{status:#}");
        assert_eq!(self.kubectl("get nodes -o name").lines().count(), nodes.len());
    }

    pub fn address(&self, node: &str) -> Ipv4Addr {
        let nodes = self.record()["nodes"].take();
        let found = nodes.as_array().unwrap().iter().find(|known| known["place"]["node"]["name"] == node).unwrap();
        found["place"]["address"].as_str().unwrap().parse().unwrap()
    }

    pub fn id(&self) -> String {
        self.record()["id"].as_str().unwrap().to_owned()
    }

    fn record(&self) -> Value {
        let text = std::fs::read_to_string(self.path("state").join(&self.name).join("cluster.state.json")).unwrap();
        serde_json::from_str::<Value>(&text).unwrap()["data"].take()
    }

    pub fn try_on(&self, node: &str, script: &str) -> CommandOutput {
        run(self.command(&format!("exec {node} -- sh -ec")).arg(script), "")
    }

    #[track_caller]
    pub fn on(&self, node: &str, script: &str) -> String {
        self.try_on(node, script).ok().out
    }

    pub fn kubectl_command(&self, line: &str) -> Command {
        let mut command = Command::new(binary("kubectl"));
        command.env("KUBECONFIG", self.path("kubeconfig")).env("KUBECACHEDIR", self.path("kube-cache"));
        command.env("NO_PROXY", "*").env("no_proxy", "*").args(line.split_whitespace());
        command
    }

    pub fn try_kubectl(&self, line: &str) -> CommandOutput {
        run(&mut self.kubectl_command(line), "")
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.try_kubectl(line).ok().out
    }

    pub fn get(&self, what: &str) -> Value {
        self.try_kubectl(&format!("get {what} -o json")).json()
    }

    #[track_caller]
    pub fn create(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        run(&mut self.kubectl_command("apply -f -"), &list.to_string()).ok();
    }

    pub fn in_pod(&self, pod: &str, script: &str) -> CommandOutput {
        run(self.kubectl_command(&format!("exec {pod} -- sh -ec")).arg(script), "")
    }

    /// Starts [`web`], and returns its pods.
    pub fn start_web(&self) -> Vec<Value> {
        self.create(&web());
        self.kubectl("rollout status deployment/web --timeout 2m");
        self.get("pods -l app=web")["items"].as_array().unwrap().clone()
    }

    /// Puts [`web`] behind the LoadBalancer Service `front`, on port 80, and returns its address.
    pub fn expose_web(&self) -> Ipv4Addr {
        self.kubectl("expose deployment web --name front --type LoadBalancer --port 80 --target-port 8080");
        self.load_balancer_address("front")
    }

    pub fn load_balancer_address(&self, service: &str) -> Ipv4Addr {
        eventually("the Service has an address", || {
            let found =
                self.kubectl(&format!("get service {service} -o jsonpath={{.status.loadBalancer.ingress[0].ip}}"));
            found.parse().map_err(|_| format!("{service} has none"))
        })
    }

    /// The ids of every container and every service of keelyard's, which change when they restart.
    pub fn running(&self, nodes: &[&str]) -> String {
        let script = "/opt/keelyard/bin/ctr -n k8s.io tasks ls | sort
            systemctl show -p Id -p InvocationID kubelet containerd 'keelyard-*' | sort";
        nodes.iter().map(|node| self.on(node, script)).collect()
    }

    /// The names of etcd's members that are healthy and have a vote, and how many members there are in all.
    pub fn etcd_members(&self, node: &str) -> (Vec<String>, usize) {
        let answer =
            run(&mut self.command(&format!("exec {node} -- /opt/keelyard/bin/keelyard-node call")), "\"Members\"")
                .json();
        let members = answer["members"].as_array().unwrap();
        let healthy = answer["healthy"].as_array().unwrap();
        let voting = members.iter().filter(|member| healthy.contains(&member["ID"]) && member["isLearner"] != true);
        let mut names: Vec<_> = voting.map(|member| member["name"].as_str().unwrap().to_owned()).collect();
        names.sort();
        (names, members.len())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.save_diagnostics(&self.name);
        }
        self.keelyard(&format!("delete --yes --name {}", self.name));
        let _ = std::fs::remove_dir_all(data_directory().join("backups").join(&self.name));
    }
}

pub fn data_directory() -> PathBuf {
    std::env::var_os("KEELYARD_DATA").map_or_else(|| "/var/lib/keelyard".into(), PathBuf::from)
}

pub fn binary(name: &str) -> PathBuf {
    keelyard_testbed::bundle(VERSION).unwrap().file(name).unwrap().path.clone()
}

pub fn pools(control_plane: u32, workers: u32) -> String {
    format!(
        "pools: [{{name: control, role: control-plane, count: {control_plane}}}, {{name: workers, count: {workers}}}]\n"
    )
}

/// Two servers on different nodes where there are any, behind a NodePort, of which one must always be up.
pub fn web() -> Vec<Value> {
    let metadata = json!({"name": "web"});
    let labels = json!({"app": "web"});
    let script = "mkdir -p /tmp/www; cd /tmp/www; hostname > index.html; head -c 20000000 /dev/urandom > large
        echo serving; exec httpd -f -p 8080";
    let apart = json!({"weight": 100, "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}});
    let pod = json!({
        // httpd keeps serving for this long, while it is removed from the Service's endpoints.
        "terminationGracePeriodSeconds": 4,
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [{
            "name": "web", "image": TOOLBOX, "command": ["sh", "-ec", script],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
        }],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let ports = json!([{"port": 80, "targetPort": 8080, "nodePort": WEB_PORT}]);
    let specs = [
        ("apps/v1", "Deployment", json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template})),
        ("v1", "Service", json!({"type": "NodePort", "selector": labels, "ports": ports})),
        ("policy/v1", "PodDisruptionBudget", json!({"minAvailable": 1, "selector": {"matchLabels": labels}})),
    ];
    specs
        .map(|(version, kind, spec)| json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
        .into()
}

/// The body of the page at `/`.
pub fn http_get(address: impl Into<SocketAddr>, timeout: Duration) -> Result<String, String> {
    let fetch = |address| {
        let mut stream = TcpStream::connect_timeout(&address, timeout)?;
        let mut answer = String::new();
        stream.set_read_timeout(Some(timeout))?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    let answer = fetch(address.into()).map_err(|error| error.to_string())?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.contains(" 200 ") => Ok(body.to_owned()),
        _ => Err(answer),
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(150);
    loop {
        match attempt() {
            Ok(found) => return found,
            Err(why) => assert!(Instant::now() < deadline, "gave up waiting until {what}: {why}"),
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}

#[track_caller]
pub fn eventually_ok(what: &str, mut attempt: impl FnMut() -> CommandOutput) -> String {
    eventually(what, || {
        let output = attempt();
        if output.code == Some(0) { Ok(output.out) } else { Err(output.out + &output.err) }
    })
}

/// Every process, mount, namespace, link, cgroup, table and directory on this machine that carries the id.
pub fn leftovers(id: &str) -> String {
    let script = r#"cat /proc/[0-9]*/cgroup /proc/mounts; ip netns; ip -o link; nft list tables
        for process in /proc/[0-9]*; do tr '\0' ' ' < "$process/cmdline"; echo; done
        find /sys/fs/cgroup /run/keelyard "$DATA/clusters" -maxdepth 3"#;
    let all = run(Command::new("sh").args(["-c", script]).env("DATA", data_directory()), "").out;
    // A zombie process, which waits for this machine's init to reap it, still names its deleted cgroup.
    // No live process can, since the kernel deletes only empty cgroups.
    let is_of_zombie = |line: &str| line.starts_with("0::") && line.ends_with(" (deleted)");
    all.lines().filter(|line| line.contains(id) && !is_of_zombie(line)).map(|line| format!("{line:.300}\n")).collect()
}
