//! Compares `check` with the real binaries: every flag that it refuses, they must refuse too.
//!
//! `KEELYARD_FLAG_VERSION` chooses another version of source `packages`, and `KEELYARD_FLAG_CASES` another number of
//! random cases for each program.

use std::cell::RefCell;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;

use fastrand::Rng;
use keelyard_model::node_files::{self, NodeSettings};
use keelyard_pki::{Authority, CertificateProfile, ServiceAccountKey};
use keelyard_spec::release::CoreImage;
use keelyard_spec::{CoreComponent, Role, SourceFile, SpecContext, Version};
use serde_json::{Value, json};

use crate::sandbox::{CommandOutput, Sandbox};

/// Values for random flags. None is a host name, an address, or a path outside the sandbox.
const VALUES: &[&str] = &[
    "true",
    "no",
    "On",
    "0",
    "-1",
    "7",
    "0x10",
    "08",
    "1_0",
    "1.5",
    "1e3",
    "8G",
    "64Ki",
    "3000000000",
    "30s",
    "1d",
    "1h30",
    "",
    "a=b",
];

/// Flags that conflict, or that are wrong in a way that random values miss. Each has a fragment of the expected error.
const COMBINATIONS: &[(CoreComponent, &str, &str)] = &[
    (CoreComponent::ApiServer, "authentication-config=/etc/pki/a oidc-client-id=k", "mutually exclusive"),
    (CoreComponent::ApiServer, "authorization-config=/etc/pki/a authorization-mode=RBAC", "can not be specified"),
    (
        CoreComponent::ApiServer,
        "authorization-config=/etc/pki/a authorization-webhook-version=v1",
        "can not be specified",
    ),
    (CoreComponent::ApiServer, "admission-control=Priority", "mutually exclusive"),
    (CoreComponent::ApiServer, "service-account-signing-endpoint=missing", "service-account-signing-endpoint"),
    (CoreComponent::ApiServer, "oidc-groups-prefix=a", "must be specified together"),
    (CoreComponent::ApiServer, "authorization-mode=Webhook", "Webhook"),
    (CoreComponent::ApiServer, "authorization-policy-file=/etc/pki/a", "without mode ABAC"),
    (CoreComponent::ApiServer, "enable-admission-plugins=Priority disable-admission-plugins=Priority", "overlapped"),
    (CoreComponent::ApiServer, "enable-admission-plugins=PodSecurityPolicy", "PodSecurityPolicy"),
    (CoreComponent::ApiServer, "authorization-mode=rbac", "rbac"),
    (CoreComponent::ApiServer, "admission-control-config-file=absent", "absent"),
    (CoreComponent::ApiServer, "audit-policy-file=absent", "absent"),
    (CoreComponent::ApiServer, "authentication-config=absent", "absent"),
    (CoreComponent::ApiServer, "authorization-config=absent", "absent"),
    (CoreComponent::ApiServer, "egress-selector-config-file=absent", "absent"),
    (CoreComponent::ApiServer, "encryption-provider-config=absent", "absent"),
    (CoreComponent::ApiServer, "token-auth-file=absent", "absent"),
    (CoreComponent::ControllerManager, "cluster-signing-kubelet-client-key-file=/etc/pki/a", "at the same time"),
    (CoreComponent::ControllerManager, "cluster-signing-legacy-unknown-cert-file=/etc/pki/a", "at the same time"),
    (CoreComponent::ControllerManager, "tls-min-version=TLS1.3", "TLS1.3"),
    (CoreComponent::Scheduler, "config=absent", "absent"),
    (CoreComponent::Scheduler, "tls-cipher-suites=TLS_NULL", "TLS_NULL"),
    (CoreComponent::Scheduler, "logging-format=yaml", "yaml"),
    (CoreComponent::Kubelet, "reserved-cpus=0 kube-reserved-cgroup=/k", "can't use"),
    (CoreComponent::Kubelet, "topology-manager-policy=strict", "strict"),
    (CoreComponent::Kubelet, "topology-manager-scope=node", "topology-manager-scope"),
    (CoreComponent::Etcd, "discovery=unix://absent:0", "multiple discovery"),
];

const WRONG_AUDIT_RULES: &[&str] = &[
    "",
    "{level: metadata}",
    "{level: None, verbs: get}",
    "{level: None, users: [1]}",
    "{level: None, omitStages: [Received]}",
    "{level: None, omitManagedFields: 'true'}",
    "{level: None, nonResourceURLs: ['/a*/b']}",
    "{level: None, nonResourceURLs: [/a], namespaces: [b]}",
    "{level: None, resources: [pods]}",
    "{level: None, resources: [{group: apps/v1}]}",
    "{level: None, resources: [{resourceNames: [a]}]}",
];

#[test]
fn a_wrong_flag_and_a_wrong_audit_policy_are_refused_with_the_specs_other_errors() {
    let sandbox = Sandbox::with("kubernetes:\n  audit: policy.yaml\n  extraArgs: {kubelet: {max-pod: 50}}\nbackup: {}");
    sandbox.write("policy.yaml", "kind: Policy\napiVersion: audit.k8s.io/v1beta1\nrules: [{level: None}]");
    for command in ["check", "plan"] {
        sandbox.refuses(command, &["cluster.yaml:4", "did you mean `max-pods`", "policy.yaml:2", "`backups`"]);
    }
}

#[test]
#[ignore = "needs root, and the network on its first run"]
fn what_check_refuses_the_programs_refuse() {
    let version = std::env::var("KEELYARD_FLAG_VERSION").map_or(Version::new(1, 34, 3), |text| text.parse().unwrap());
    let cases: u32 = std::env::var("KEELYARD_FLAG_CASES").map_or(24, |text| text.parse().unwrap());
    let lab = Lab::new(version);
    let mut random = Rng::with_seed(1);
    for program in CoreComponent::ALL {
        let names = lab.names_in_help(program);
        let mut refused = 0;
        for _ in 0..cases {
            let (name, value, fragments) = random_flag(&mut random, program, &names);
            let flags = json!({&name: value});
            let checked = lab.check(program, &flags);
            // The programs would accept these flags, but keelyard derives other settings from them.
            if checked.stderr.contains("is set by keelyard") || checked.stderr.contains("not a range of ports") {
                continue;
            }
            if checked.code == Some(2) {
                // If a rule covers several flags, the program's error may name another of them.
                let is_about_several =
                    [" does not take ", " needs the flag "].iter().any(|part| checked.stderr.contains(part));
                let fragments = if is_about_several {
                    vec!["command failed".to_owned(), "discovery".to_owned()]
                } else {
                    fragments
                };
                lab.expect_refusal(program, &lab.arguments(program, &flags), &fragments);
                refused += 1;
            } else {
                checked.exits(0);
                let parsed = lab.run(program, &[format!("--{name}={value}"), "--version".to_owned()]);
                let is_unknown = ["unknown flag", "not defined"].iter().any(|text| parsed.stderr.contains(text));
                assert!(!is_unknown, "`check` let {} have --{name}", program.name());
            }
        }
        println!("{}: `check` refused {refused} of {cases}", program.name());
        assert!(refused > cases / 4 && refused < cases, "the cases of {} are one-sided", program.name());
    }

    for (program, flags, fragments) in COMBINATIONS {
        let flags: Value = flags.split(' ').filter_map(|flag| flag.split_once('=')).collect();
        lab.check(*program, &flags).exits(2);
        lab.expect_refusal(*program, &lab.arguments(*program, &flags), &[(*fragments).to_owned()]);
    }

    let policy =
        |version: &str, rule: &str| format!("{{apiVersion: audit.k8s.io/{version}, kind: Policy, rules: [{rule}]}}");
    for policy in WRONG_AUDIT_RULES.iter().map(|rule| policy("v1", rule)).chain([policy("v1beta1", "{level: None}")]) {
        lab.sandbox
            .write("policy.yaml", policy)
            .write("cluster.yaml", "{name: demo, kubernetes: {audit: policy.yaml}}");
        lab.sandbox.run("check").exits(2).says(&["audit policy"]);
        let arguments = ["--audit-policy-file=policy.yaml".to_owned()];
        lab.expect_refusal(CoreComponent::ApiServer, &arguments, &["loading audit policy".to_owned()]);
    }
    let disagreements = lab.disagreements.take();
    assert!(disagreements.is_empty(), "only `check` refuses these:\n{}", disagreements.join("\n"));
}

/// A flag's name and value, and the fragments of which the program's error must contain one.
fn random_flag(random: &mut Rng, program: CoreComponent, names: &[String]) -> (String, String, Vec<String>) {
    let mut name = random.choice(names).unwrap().clone();
    let value = (*random.choice(VALUES).unwrap()).to_owned();
    match random.u8(..6) {
        0 => drop(name.remove(random.usize(1..name.len()))),
        1 => name = name.replace('-', "_"),
        2 if program != CoreComponent::Etcd => {
            let rows = include_str!("../../../model/src/flags/tables/feature-gates.txt").lines();
            let gates: Vec<_> = rows.filter_map(|row| row.strip_prefix("gate ")?.split(' ').next()).collect();
            let gate = *random.choice(&gates).unwrap();
            let setting = format!("{gate}={}", random.choice(["true", "false", "false", "yes"]).unwrap());
            return ("feature-gates".to_owned(), setting, vec![gate.to_owned()]);
        }
        _ => {}
    }
    let name = name.trim_end_matches(['-', '_']).to_owned();
    let fragments = [name.clone(), name.replace('_', "-"), value.clone()];
    (name, value, fragments.into_iter().filter(|word| !word.is_empty()).collect())
}

/// The binaries of one version, and a directory with the files that they need to start serving.
struct Lab {
    version: Version,
    programs: Vec<(CoreComponent, PathBuf)>,
    sandbox: Sandbox,
    /// The flags that `check` refused, and the program did not.
    disagreements: RefCell<Vec<String>>,
    /// The API server in the clients' kubeconfig. It never replies.
    _api: TcpListener,
}

impl Lab {
    fn new(version: Version) -> Self {
        let bundle = keelyard_testbed::bundle(version).unwrap();
        let sandbox = Sandbox::empty();
        let unpacked = |part| keelyard_testbed::unpacked(&bundle, part, env!("CARGO_TARGET_TMPDIR").as_ref()).unwrap();
        let kubelet = sandbox.path("kubelet");
        fs_err::copy(&bundle.file("kubelet").unwrap().path, &kubelet).unwrap();
        fs_err::set_permissions(&kubelet, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let programs = vec![
            (CoreComponent::Etcd, unpacked(CoreImage::Etcd)),
            (CoreComponent::ApiServer, unpacked(CoreImage::ApiServer)),
            (CoreComponent::ControllerManager, unpacked(CoreImage::ControllerManager)),
            (CoreComponent::Scheduler, unpacked(CoreImage::Scheduler)),
            (CoreComponent::Kubelet, kubelet),
        ];

        let now = jiff::Timestamp::now();
        let profile = CertificateProfile::server("lab", vec!["lab".into()], Vec::new());
        let serving = Authority::generate("lab", now).unwrap().issue(&profile, now).unwrap();
        let api = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": {"server": format!("http://{}", api.local_addr().unwrap())}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
            "current-context": "lab",
        });
        sandbox.write("tls.crt", &serving.cert).write("tls.key", &serving.key);
        sandbox
            .write("sa.key", &ServiceAccountKey::generate().unwrap().key)
            .write("kubeconfig", kubeconfig.to_string());
        Self { version, programs, sandbox, disagreements: RefCell::default(), _api: api }
    }

    fn names_in_help(&self, program: CoreComponent) -> Vec<String> {
        let help = self.run(program, &["--help".to_owned()]);
        let help = help.stdout + &help.stderr;
        let words = help.lines().filter_map(|line| line.trim_start().strip_prefix("--")?.split([' ', '=']).next());
        let is_name = |word: &&str| word.len() > 2 && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        words.filter(is_name).map(str::to_owned).collect()
    }

    fn spec(&self, program: CoreComponent, flags: &Value) -> String {
        let kubernetes = json!({"version": self.version.to_string(), "extraArgs": {program.key(): flags}});
        json!({"name": "demo", "kubernetes": kubernetes}).to_string()
    }

    fn check(&self, program: CoreComponent, flags: &Value) -> CommandOutput {
        self.sandbox.write("cluster.yaml", self.spec(program, flags)).run("check")
    }

    /// The user's flags as a node gets them, with those of keelyard's lists that they are merged into or may exclude.
    fn arguments(&self, program: CoreComponent, flags: &Value) -> Vec<String> {
        let file = SourceFile::new("cluster.yaml", self.spec(program, flags));
        let spec = keelyard_spec::parse(&file, &SpecContext::new("/srv", "/home"), None).unwrap().spec;
        let given = spec.kubernetes.extra_args.of(program).clone();
        if program != CoreComponent::ApiServer {
            return given.to_args();
        }
        let node = NodeSettings {
            name: "lab".into(),
            role: Role::ControlPlane,
            address: Ipv4Addr::LOCALHOST,
            pod_range: spec.network.pod_cidr,
            kubernetes: spec.kubernetes,
            network: spec.network,
            cloud: None,
            exposes_metrics: false,
        };
        let names = given.keys().map(String::as_str).chain(["authorization-mode", "enable-admission-plugins"]);
        let prefixes: Vec<_> = names.map(|name| format!("--{name}=")).collect();
        let mut command = node_files::api_server(&node).command();
        command.retain(|argument| prefixes.iter().any(|prefix| argument.starts_with(prefix)));
        command
    }

    /// The flags that keep a program inside the sandbox and on loopback, in case it does start.
    fn confinement(&self, program: CoreComponent) -> Vec<String> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
        let tls = "--tls-cert-file=tls.crt --tls-private-key-file=tls.key";
        let serving = format!("{tls} --bind-address=127.0.0.1 --secure-port={port}");
        let client = format!("{serving} --kubeconfig=kubeconfig --authentication-skip-lookup");
        let arguments = match program {
            CoreComponent::Etcd => "--listen-client-urls=unix://etcd:0 --advertise-client-urls=unix://etcd:0 \
                 --listen-peer-urls=unix://peer:0 --initial-cluster=default=http://localhost:2380"
                .to_owned(),
            CoreComponent::ApiServer => format!(
                "{serving} --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --etcd-servers=unix://etcd:0 \
                 --service-account-issuer=https://lab --service-account-key-file=sa.key \
                 --service-account-signing-key-file=sa.key --service-cluster-ip-range=10.96.0.0/12"
            ),
            CoreComponent::ControllerManager => {
                format!("{client} --cluster-signing-cert-file=tls.crt --cluster-signing-key-file=tls.key")
            }
            CoreComponent::Scheduler => client,
            // With no kubeconfig to read, it exits before it changes anything on this machine.
            CoreComponent::Kubelet => format!(
                "{tls} --kubeconfig=no-kubeconfig --root-dir=root --cert-dir=root --container-runtime-endpoint=unix://{}",
                self.sandbox.path("no-runtime").display()
            ),
        };
        arguments.split_whitespace().map(str::to_owned).collect()
    }

    fn run(&self, program: CoreComponent, arguments: &[String]) -> CommandOutput {
        let (_, path) = self.programs.iter().find(|(known, _)| *known == program).unwrap();
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", "60"]).arg(path).args(arguments).current_dir(self.sandbox.path(""));
        CommandOutput::of(&mut command, b"")
    }

    /// The program must exit by itself, and for the reason in question.
    fn expect_refusal(&self, program: CoreComponent, arguments: &[String], fragments: &[String]) {
        let output = self.run(program, &[arguments, &self.confinement(program)].concat());
        let markers = ["command failed", "Error:", "invalid ", "Invalid ", "not defined", "failed to"];
        let mut errors = output.stderr.lines().filter(|line| markers.iter().any(|marker| line.contains(marker)));
        let names_it = errors.any(|line| fragments.iter().any(|word| line.contains(word)));
        let has_other_cause = output.stderr.contains("no-kubeconfig");
        if !matches!(output.code, Some(1 | 2)) || !names_it || has_other_cause {
            let text = format!("{} {arguments:?} ended with {:?}:\n{}", program.name(), output.code, output.stderr);
            self.disagreements.borrow_mut().push(text);
        }
    }
}
