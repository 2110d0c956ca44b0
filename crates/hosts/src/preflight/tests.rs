use keelyard_spec::{Protocol, Spans, SpecContext, parse, yaml};
use keelyard_ssh::SshServerEndpoint;

use super::*;
use crate::facts::{DiskSpace, ListeningSocket, REQUIRED_SPACE};

const ID: &str = "0123456789ab";
const POOLS: &str = "pools:\n\
    - {name: control, role: control-plane, hosts: [{address: one.test, name: One}]}\n\
    - {name: workers, hosts: [{address: two.test, name: two}]}\n";

/// A cluster of the hosts `one` and `two`, which both pass all checks.
struct Fixture {
    cluster: ProviderConfig,
    observations: Vec<HostObservation>,
    leaving: Vec<HostObservation>,
}

impl Fixture {
    fn new(settings: &str) -> Self {
        let text = format!("name: demo\nprovider: hosts\n{POOLS}{settings}");
        let file = yaml::decode("cluster.yaml", text.as_bytes(), &yaml::YamlLimits::SPEC).unwrap();
        let spec = parse(&file, &SpecContext::new("/srv", "/home/ada"), None).unwrap().spec;
        let observation = |(node, number): (DesiredNode, u8)| HostObservation {
            route: format!("{}.test", node.name),
            node,
            facts: Ok(suitable_host(number)),
        };
        let observations = spec.nodes().into_iter().zip(1..).map(observation).collect();
        Self {
            cluster: ProviderConfig { id: ID.into(), spec, known_nodes: Vec::new() },
            observations,
            leaving: Vec::new(),
        }
    }

    /// The same cluster after an apply.
    fn running() -> Self {
        let mut fixture = Self::new("");
        fixture.cluster.known_nodes = fixture.survey().unwrap().node_endpoints;
        for HostObservation { node, facts, .. } in &mut fixture.observations {
            let facts = facts.as_mut().unwrap();
            facts.owner = Some(ID.into());
            facts.name = Some(node.name.clone());
            facts.is_set_up = true;
            facts.cluster_leftovers.push("/var/lib/kubelet".into());
            facts.listeners.push(listener(None, 10250, "kubelet"));
        }
        fixture
    }

    fn with(mut self, index: usize, change: impl FnOnce(&mut HostFacts)) -> Self {
        change(self.observations[index].facts.as_mut().unwrap());
        self
    }

    fn survey(&self) -> Result<Survey> {
        let blueprint = Blueprint::new(&self.cluster.spec, &Spans::none(), BTreeMap::new()).unwrap();
        check(&self.cluster, &blueprint, &self.observations, &self.leaving)
    }

    #[track_caller]
    fn assert_rejected(&self, message: &str) {
        let error = self.survey().unwrap_err().to_string();
        assert!(error.contains(message), "{message:?} is not in: {error}");
    }
}

fn suitable_host(number: u8) -> HostFacts {
    let address = [198, 51, 100, number].into();
    HostFacts {
        arrival: SshServerEndpoint { address: Some(std::net::IpAddr::V4(address)), port: Some(22) },
        kernel: "Linux".into(),
        kernel_release: "6.12.48+deb13-amd64".into(),
        architecture: "x86_64".into(),
        os: "debian".into(),
        machine_id: format!("id{number}"),
        has_systemd: true,
        memory_mib: 4096,
        cgroups: ["cpu", "cpuset", "memory", "pids"].map(String::from).into(),
        tools: ["ip", "ss", "mount", "nft", "iptables"].map(String::from).into(),
        addresses: vec![([172, 17, 0, 1].into(), "docker0".into()), (address, "eth0".into())],
        networks: vec![keelyard_spec::Ipv4Net::new_assert(address, 24)],
        default_link: Some("eth0".into()),
        gateway: Some([198, 51, 100, 254].into()),
        listeners: vec![listener(None, 22, "sshd")],
        disks: REQUIRED_SPACE
            .map(|(directory, ..)| (directory.to_owned(), DiskSpace { device: 1, free_mib: 20_000 }))
            .into(),
        ..HostFacts::default()
    }
}

fn listener(address: Option<[u8; 4]>, port: u16, process: &str) -> ListeningSocket {
    ListeningSocket { protocol: Protocol::Tcp, address: address.map(Into::into), port, process: Some(process.into()) }
}

#[test]
fn new_hosts_are_claimed_and_running_ones_left_alone() {
    let survey = Fixture::new("").survey().unwrap();
    assert_eq!(Vec::from_iter(survey.changes.iter().map(Change::to_string)), ["create host one", "create host two"]);
    assert_eq!((survey.absent.len(), survey.warnings.len()), (2, 0));

    let again = Fixture::running().survey().unwrap();
    assert!(again.changes.is_empty() && again.absent.is_empty() && again.warnings.is_empty(), "{again:?}");
    assert_eq!(again.node_endpoints, survey.node_endpoints);
}

type Defect = (fn(&mut HostFacts), &'static str);

const DEFECTS: [Defect; 12] = [
    (|facts| facts.missing_modules = ["vxlan".into()].into(), "it lacks the kernel modules vxlan; install"),
    (|facts| facts.kernel = "FreeBSD".into(), "it runs FreeBSD"),
    (|facts| facts.kernel_release = "5.4.0-1".into(), "its kernel is 5.4.0-1"),
    (|facts| facts.has_systemd = false, "systemd is not running"),
    (|facts| facts.architecture = "aarch64".into(), "it is arm64, but pool `control` is amd64"),
    (|facts| facts.architecture = "riscv64".into(), "its processor is riscv64"),
    (|facts| facts.swap.push("/swap.img".into()), "swap is on (/swap.img)"),
    (|facts| facts.clock_ahead = -600, "its clock is 600 seconds behind"),
    (|facts| facts.tools.retain(|tool| tool != "nft"), "`nft` is missing; install the package nftables"),
    (|facts| facts.cgroups.retain(|name| name != "memory"), "the cgroup controller `memory`"),
    (|facts| facts.disks.values_mut().for_each(|disk| disk.free_mib = 3000), "its disk is too full: 3000 MiB"),
    (|facts| facts.forbids_forwarding = true, "its sshd forbids TCP forwarding"),
];

#[test]
fn a_defect_rejects_a_new_host_and_only_warns_about_a_running_one() {
    for (defect, message) in DEFECTS {
        Fixture::new("").with(0, defect).assert_rejected(&format!("one (one.test): {message}"));
        let warnings = Fixture::running().with(0, defect).survey().unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].starts_with(&format!("one: {message}")), "{warnings:?}");
    }
}

#[test]
fn all_problems_of_all_hosts_are_reported_at_once() {
    let mut fixture = Fixture::new("").with(0, |facts| {
        facts.cluster_leftovers.push("/etc/kubernetes/admin.conf".into());
        facts.cni_configs = ["10-calico.conflist", "87-podman.conflist"].map(String::from).into();
        facts.runtimes = ["/run/crio/crio.sock", "/run/containerd/containerd.sock"].map(String::from).into();
    });
    fixture.observations[1].facts = Err("No route to host".into());
    for message in ["admin.conf", "10-calico", "several container runtimes", "two (two.test): No route to host"] {
        fixture.assert_rejected(message);
    }
    assert_eq!(fixture.survey().unwrap_err().to_string().lines().count(), 5);
}

#[test]
fn swap_is_allowed_in_a_container_or_when_kubelet_is_told() {
    let swap = |facts: &mut HostFacts| facts.swap.push("/dev/zram0".into());
    Fixture::new("").with(1, swap).with(1, |facts| facts.in_container = true).survey().unwrap();
    Fixture::new("kubernetes: {extraArgs: {kubelet: {fail-swap-on: false}}}").with(1, swap).survey().unwrap();
}

#[test]
fn swap_is_allowed_by_a_pools_kubelet_settings() {
    let mut fixture = Fixture::new("").with(1, |facts| facts.swap.push("/dev/zram0".into()));
    fixture.cluster.spec.pools[1].kubelet.insert("failSwapOn".into(), false.into());
    fixture.survey().unwrap();
}

#[test]
fn the_advice_on_swap_names_what_would_bring_it_back() {
    let fixture = Fixture::new("").with(1, |facts| facts.swap_units.push("dev-zram0.swap".into()));
    assert!(fixture.survey().unwrap().warnings[0].contains("swap comes back at the next boot"));
    let fixture = fixture.with(1, |facts| facts.swap.push("/dev/zram0".into()));
    fixture.assert_rejected("run `swapoff -a` and run `systemctl mask 'dev-zram0.swap'`");
}

#[test]
fn a_missing_module_refuses_a_host_only_if_its_pod_network_needs_it() {
    let rocky = |settings: &str| {
        Fixture::new(settings).with(1, |facts| {
            facts.os = "rocky".into();
            facts.os_like = vec!["rhel".into(), "centos".into()];
            facts.kernel_release = "6.12.0-211.el10.x86_64".into();
            facts.missing_modules = ["br_netfilter", "ip_set"].map(String::from).into();
        })
    };
    let package = "install the package kernel-modules-extra-6.12.0-211.el10.x86_64";
    rocky("network: {cni: flannel}").assert_rejected(&format!("modules br_netfilter; {package}"));
    rocky("network: {cni: calico}").assert_rejected(&format!("modules ip_set, br_netfilter; {package}"));
    let warnings = rocky("").survey().unwrap().warnings;
    assert!(warnings.iter().any(|warning| warning.contains("modules br_netfilter, so") && warning.ends_with(package)));

    let mut about_to_install = rocky("network: {cni: flannel}");
    about_to_install.cluster.spec.pools[1].packages.push("kernel-modules-extra".into());
    about_to_install.survey().unwrap();
}

#[test]
fn a_public_address_gets_a_warning_while_the_firewall_is_off() {
    let warnings = |settings: &str, address: [u8; 4]| {
        let fixture = Fixture::new(settings).with(1, |facts| facts.addresses.push((address.into(), "eth1".into())));
        fixture.survey().unwrap().warnings
    };
    assert!(warnings("", [100, 128, 0, 1])[0].contains("the public address 100.128.0.1"));
    assert!(warnings("firewall: {enabled: true}", [100, 128, 0, 1]).is_empty());
    assert!(warnings("", [100, 127, 0, 1]).is_empty() && warnings("", [192, 168, 0, 1]).is_empty());
}

#[test]
fn another_runtime_is_refused_only_with_what_needs_keelyards_own_images() {
    let crio =
        |settings| Fixture::new(settings).with(1, |facts| facts.runtimes = ["/run/crio/crio.sock".into()].into());
    crio("").assert_rejected("or choose another `network.cni`, set `storage.enabled: false`");
    crio("network: {cni: flannel}\nstorage: {enabled: false}").survey().unwrap();
}

#[test]
fn a_port_conflicts_only_where_the_ledger_claims_it() {
    let on = |index, address, port| {
        Fixture::new("").with(index, |facts| facts.listeners.push(listener(address, port, "nginx")))
    };
    on(0, None, 6443).assert_rejected("port 6443/tcp is in use by nginx, and kube-apiserver needs it");
    on(1, Some([127, 0, 0, 1]), 6444).assert_rejected("api-proxy needs it");
    assert!(on(1, None, 6443).survey().unwrap().warnings.is_empty());
    assert!(on(1, Some([198, 51, 100, 2]), 6444).survey().unwrap().warnings.is_empty());
    assert!(on(1, None, 8472).survey().unwrap().warnings.is_empty());
    assert!(on(1, None, 30080).survey().unwrap().warnings[0].contains("NodePort"));
}

#[test]
fn of_two_duplicates_the_new_host_is_rejected() {
    Fixture::new("")
        .with(1, |facts| *facts = suitable_host(1))
        .assert_rejected("two (two.test): it has the same address as one");
    let mut fixture =
        Fixture::running().with(0, |facts| *facts = HostFacts { machine_id: "id2".into(), ..suitable_host(1) });
    fixture.cluster.known_nodes.remove(0);
    fixture.assert_rejected("one (one.test): it has the same machine id as two");
}

#[test]
fn the_address_is_the_given_one_then_the_one_logged_in_to_then_the_default_routes() {
    let second = |facts: &mut HostFacts| facts.addresses.push(([203, 0, 113, 2].into(), "eth1".into()));
    let address = |fixture: Fixture| fixture.survey().unwrap().node_endpoints[1].address.to_string();
    let arriving_at =
        |at: [u8; 4]| Fixture::new("").with(1, second).with(1, |facts| facts.arrival.address = Some(at.into()));
    assert_eq!(address(arriving_at([203, 0, 113, 2])), "203.0.113.2");
    assert_eq!(address(arriving_at([127, 0, 0, 1])), "198.51.100.2");
    arriving_at([127, 0, 0, 1]).with(1, |facts| facts.default_link = None).assert_rejected("give `internalAddress`");

    let mut given = Fixture::new("");
    given.observations[1].node.host.as_mut().unwrap().internal_address = Some([203, 0, 113, 2].into());
    given.assert_rejected("it does not have the `internalAddress` 203.0.113.2");
    assert_eq!(address(given.with(1, second)), "203.0.113.2");
    Fixture::new("network: {serviceCIDR: 198.51.100.0/24}").assert_rejected("inside network.serviceCIDR");
}

#[test]
fn every_open_port_of_sshd_is_kept() {
    let fixture = Fixture::new("").with(0, |facts| {
        facts.arrival.port = Some(2200);
        facts.listeners.push(listener(Some([127, 0, 0, 1]), 6010, "sshd"));
    });
    assert_eq!(fixture.survey().unwrap().node_endpoints[0].ssh_ports, [22, 2200]);
}

#[test]
fn a_known_host_stays_recorded_if_it_is_unreachable_or_claimed_by_another_cluster() {
    let mut fixture = Fixture::running().with(0, |facts| facts.owner = Some("ba9876543210".into()));
    fixture.observations[1].facts = Err("No route to host".into());
    let survey = fixture.survey().unwrap();
    assert_eq!(survey.node_endpoints, fixture.cluster.known_nodes);
    assert!(survey.unreachable["one"].contains("another keelyard cluster, whose id is ba9876543210"));
    assert_eq!(survey.unreachable["two"], "two.test: No route to host");
    fixture.cluster.known_nodes.clear();
    fixture.assert_rejected("one (one.test): it belongs to another keelyard cluster");
}

#[test]
fn a_wiped_host_is_claimed_again_if_it_has_the_nodes_address() {
    let survey = Fixture::running().with(0, |facts| *facts = suitable_host(1)).survey().unwrap();
    assert_eq!(
        (Vec::from_iter(survey.absent), survey.node_endpoints[0].node.name.as_str()),
        (vec!["one".to_owned()], "one")
    );
    Fixture::running()
        .with(0, |facts| *facts = suitable_host(9))
        .assert_rejected("it lacks the node's address 198.51.100.1");
}

#[test]
fn a_node_keeps_its_name_and_role() {
    let mut renamed = Fixture::running();
    renamed.observations[1].node.name = "three".into();
    renamed.assert_rejected("it is already the node two");
    renamed.cluster.known_nodes.pop();
    renamed.assert_rejected("it is still set up as two");

    let mut promoted = Fixture::running();
    promoted.observations[1].node.role = keelyard_spec::Role::ControlPlane;
    promoted.assert_rejected("role cannot change from worker to control-plane");
}

#[test]
fn a_host_that_the_spec_dropped_is_deleted_even_if_unreachable() {
    let mut fixture = Fixture::running();
    fixture.leaving.extend(fixture.observations.pop());
    let survey = fixture.survey().unwrap();
    assert_eq!((survey.changes[0].to_string().as_str(), survey.node_endpoints.len()), ("delete host two", 1));
    assert!(survey.unreachable.is_empty());
    fixture.leaving[0].facts = Err("No route to host".into());
    assert!(fixture.survey().unwrap().unreachable.contains_key("two"));
}

#[test]
fn shared_addresses_must_be_free_and_on_the_hosts_network() {
    let balanced = |range: &str| Fixture::new(&format!("network: {{loadBalancer: {{addresses: {range}}}}}"));
    balanced("198.51.100.64/28").survey().unwrap();
    balanced("198.51.100.2-198.51.100.9").assert_rejected("includes the address 198.51.100.2 of two");
    balanced("198.51.100.240/28").assert_rejected("includes the gateway 198.51.100.254");
    balanced("203.0.113.0/28").assert_rejected("choose from 198.51.100.0/24");

    let with_vip = |mut fixture: Fixture, address: &str| {
        let keelyard_spec::ProviderSpec::Hosts(hosts) = &mut fixture.cluster.spec.provider else { unreachable!() };
        hosts.api_vip = address.parse().ok();
        fixture
    };
    let hold = |facts: &mut HostFacts| {
        facts.addresses.push(([198, 51, 100, 10].into(), "eth0".into()));
        facts.networks.push("198.51.100.10/32".parse().unwrap());
    };
    with_vip(Fixture::running(), "198.51.100.10").with(0, hold).survey().unwrap();
    with_vip(Fixture::new(""), "198.51.100.10").with(0, hold).assert_rejected("is the address 198.51.100.10 of one");
    with_vip(Fixture::running(), "203.0.113.10").assert_rejected("is on no network of one");
}
