//! The specs that the simulation applies.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use keelyard_lifecycle::intent::Desired;
use keelyard_lifecycle::record::ClusterRecord;
use keelyard_model::{Blueprint, UserObjects};
use keelyard_protocol::PhaseSelection;
use keelyard_spec::{SourceFile, Spans, Spec, SpecContext, Version};

pub const OLD: Version = Version::new(1, 33, 4);
pub const NEW: Version = Version::new(1, 34, 3);
/// No simulated component starts with this flag. It stands for an error that shows only at run time, because the
/// simulation's specs do not pass through `flags::check`.
pub const BAD_FLAG: &str = "fails-at-start";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Platform {
    /// Machines that keelyard creates one by one, and starts again if they have stopped.
    Machines,
    /// A cloud whose workers are in a scaling group.
    Groups,
    /// A cloud on which every node is a single machine.
    Servers,
}

/// The parameters from which a spec is generated.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub platform: Platform,
    pub control: u32,
    pub workers: u32,
    pub version: Version,
    pub etcd_flag: Option<&'static str>,
    pub api_server_flag: Option<&'static str>,
    pub kubelet_flag: Option<&'static str>,
    /// On a cloud, another number gives every machine another image.
    pub image: u32,
    /// A label of the workers, which changes no machine.
    pub label: u32,
    /// The fields of the workers' `rollout`, as YAML.
    pub rollout: &'static str,
    /// The zones of a scaling group, as YAML.
    pub zones: &'static str,
    /// The fields of `backups`, as YAML.
    pub backups: &'static str,
}

thread_local! {
    static PARSED: RefCell<HashMap<Shape, Rc<Desired>>> = RefCell::default();
}

/// One short line, for a history.
impl std::fmt::Debug for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { platform, control, workers, version, image, label, rollout, .. } = self;
        let flags = [self.etcd_flag, self.api_server_flag, self.kubelet_flag].map(|flag| flag.unwrap_or("-")).join(",");
        write!(f, "{platform:?} {control}+{workers} {version} flags {flags} image {image} label {label} {rollout}")
    }
}

impl Shape {
    pub fn new(platform: Platform, control: u32) -> Self {
        Self {
            platform,
            control,
            workers: 2,
            version: OLD,
            etcd_flag: None,
            api_server_flag: None,
            kubelet_flag: None,
            image: 0,
            label: 0,
            rollout: "",
            zones: "eu-west-1a",
            backups: "",
        }
    }

    /// Another spec that works: it has no bad flag, and differs from this one even if this one had none.
    pub fn corrected(self) -> Self {
        let good = |flag: Option<&'static str>| flag.filter(|flag| *flag != BAD_FLAG);
        Self {
            etcd_flag: good(self.etcd_flag),
            api_server_flag: good(self.api_server_flag),
            kubelet_flag: good(self.kubelet_flag).or(Some("corrected")),
            label: self.label + 1,
            ..self
        }
    }

    pub fn is_good(self) -> bool {
        ![self.etcd_flag, self.api_server_flag, self.kubelet_flag].contains(&Some(BAD_FLAG))
    }

    pub fn desired(self) -> Rc<Desired> {
        let parse = || {
            let file = SourceFile::new("cluster.yaml", self.text());
            let parsed = keelyard_spec::parse(&file, &SpecContext::new("/spec", "/home"), None);
            Rc::new(desired(&parsed.unwrap_or_else(|report| panic!("{}", report.render(false))).spec))
        };
        PARSED.with_borrow_mut(|parsed| parsed.entry(self).or_insert_with(parse).clone())
    }

    fn text(self) -> String {
        let Self { control, workers, version, label, rollout, zones, backups, .. } = self;
        let flags = |flag: Option<&str>| flag.map(|name| format!("{name}: '1'")).unwrap_or_default();
        let [etcd, api_server, kubelet] = [self.etcd_flag, self.api_server_flag, self.kubelet_flag].map(flags);
        let provider = match self.platform {
            Platform::Machines | Platform::Servers => "openstack: {externalNetwork: public}".to_owned(),
            Platform::Groups => format!("aws: {{region: eu-west-1, zones: [{zones}]}}"),
        };
        let image = match self.platform {
            Platform::Machines => "image: debian, machineType: m".to_owned(),
            Platform::Servers => format!("image: debian-{}, machineType: m", self.image),
            Platform::Groups => format!("image: ami-0000000{}", self.image),
        };
        format!(
            "name: sim
provider: {{{provider}}}
firewall: {{sshAccess: [192.0.2.0/24]}}
backups: {{{backups}}}
network: {{podCIDR: 100.64.0.0/10}}
kubernetes:
  version: {version}
  extraArgs: {{etcd: {{{etcd}}}, apiServer: {{{api_server}}}, kubelet: {{{kubelet}}}}}
pools:
  - {{name: control, role: control-plane, count: {control}, {image}}}
  - {{name: workers, count: {workers}, labels: {{revision: r{label}}}, rollout: {{{rollout}}}, {image}}}
"
        )
    }
}

/// What the commands that bring no spec work with.
pub fn desired_for_repairs(record: &ClusterRecord) -> Desired {
    let spec = record.spec_for_repairs();
    let known = PARSED.with_borrow(|parsed| parsed.values().find(|desired| desired.spec == spec).cloned());
    known.map_or_else(|| desired(&spec), Rc::unwrap_or_clone)
}

fn desired(spec: &Spec) -> Desired {
    let blueprint = Blueprint::new(spec, &Spans::none(), UserObjects::new());
    Desired::new(&blueprint.unwrap_or_else(|report| panic!("{}", report.render(false))), PhaseSelection::all())
}
