//! One machine, and what `keelyard-node` does on it.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_protocol::{Phase, PhaseSelection};
use keelyard_spec::{Flags, Version};

use super::ApiServer;
use super::etcd::MemberData;
use super::group::Offer;
use crate::shape::BAD_FLAG;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    /// It does not answer, and comes back by itself.
    Rebooting,
    /// The provider can start it.
    Stopped,
    /// It has stopped, and the provider fails to start it.
    Stuck,
    /// It does not answer, and nothing can start it.
    Dead,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub power: Power,
    /// How often it has been told to reboot, which serves as its boot id.
    pub reboots: u32,
    /// It does not come back from a reboot.
    pub has_bad_kernel: bool,
    /// Its kubelet keeps no flags, as if the spec's were for other nodes only.
    pub ignores_kubelet_flags: bool,
    pub address: Ipv4Addr,
    pub image: String,
    /// The versions whose binaries and images have been uploaded.
    pub blobs: BTreeSet<Version>,
    pub installed: Option<Version>,
    /// The backends of its API proxy.
    pub api_servers: Rc<BTreeSet<String>>,
    pub has_runtime: bool,
    pub credentials: Option<Credentials>,
    pub kubelet: Option<ComponentConfig>,
    /// kubelet cannot start, for a reason that no spec can change. Only a wipe helps.
    pub has_broken_kubelet: bool,
    /// kubelet has been stopped, until it is started again or the machine boots.
    pub is_kubelet_stopped: bool,
    pub etcd_manifest: Option<ComponentConfig>,
    pub api_server_manifest: Option<ComponentConfig>,
    pub running_etcd: Option<ComponentConfig>,
    pub running_api_server: Option<ComponentConfig>,
    pub etcd_data: Option<MemberData>,
    pub offer: Option<Offer>,
    /// The node's journal of a roll that was interrupted: the manifests and the kubelet that last worked.
    pub last_good: Option<[Option<ComponentConfig>; 3]>,
    /// Set by a drain, and cleared when the node is uncordoned.
    pub is_drained: bool,
    /// The directories of its local volumes. Each holds data.
    pub volumes: BTreeSet<String>,
}

/// A component's configuration. The component restarts if any of it changes.
#[derive(Clone, Debug, PartialEq)]
pub struct ComponentConfig {
    pub version: Version,
    pub flags: Flags,
    pub credentials: Credentials,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Credentials {
    pub signer: u32,
    pub also_trusted: Option<u32>,
    pub issued: Timestamp,
}

/// The desired state of a node.
pub struct DesiredMachine<'a> {
    pub version: Version,
    pub is_control_plane: bool,
    pub api_servers: Rc<BTreeSet<String>>,
    /// Newly issued credentials, which the node takes only if its own are outdated.
    pub credentials: Credentials,
    pub issued_after: Option<Timestamp>,
    pub etcd_flags: &'a Flags,
    pub api_server_flags: &'a Flags,
    pub kubelet_flags: &'a Flags,
    pub offer: Option<Offer>,
}

/// The phases that the simulation has. Each stands for its layer.
pub const PHASES: [Phase; 8] = [
    Phase::Install,
    Phase::ApiProxy,
    Phase::Runtime,
    Phase::Ca,
    Phase::EtcdLocal,
    Phase::ApiServer,
    Phase::KubeletStart,
    Phase::JoinService,
];

impl Credentials {
    pub fn works_with(&self, other: &Self) -> bool {
        let trusts = |one: &Self, other: &Self| one.signer == other.signer || one.also_trusted == Some(other.signer);
        trusts(self, other) && trusts(other, self)
    }
}

impl ComponentConfig {
    fn can_start(&self) -> bool {
        !self.flags.contains_key(BAD_FLAG)
    }
}

impl Machine {
    pub fn new(address: Ipv4Addr, image: String) -> Self {
        Self {
            power: Power::Running,
            reboots: 0,
            has_bad_kernel: false,
            ignores_kubelet_flags: false,
            address,
            image,
            blobs: BTreeSet::new(),
            installed: None,
            api_servers: Rc::default(),
            has_runtime: false,
            credentials: None,
            kubelet: None,
            has_broken_kubelet: false,
            is_kubelet_stopped: false,
            etcd_manifest: None,
            api_server_manifest: None,
            running_etcd: None,
            running_api_server: None,
            etcd_data: None,
            offer: None,
            last_good: None,
            is_drained: false,
            volumes: BTreeSet::new(),
        }
    }

    pub fn runs_kubelet(&self) -> bool {
        let is_configured = self.has_runtime && self.kubelet.as_ref().is_some_and(ComponentConfig::can_start);
        self.power == Power::Running && is_configured && !self.has_broken_kubelet && !self.is_kubelet_stopped
    }

    /// Whether its kubelet runs, knows one of these servers, and each accepts the other's certificate.
    pub fn reaches_any_of(&self, servers: &[ApiServer]) -> bool {
        if !self.runs_kubelet() {
            return false;
        }
        let Some(own) = &self.kubelet else { return false };
        servers
            .iter()
            .any(|server| self.api_servers.contains(&server.node) && server.credentials.works_with(&own.credentials))
    }

    /// Without a kubelet, the pods that run keep running, and no other starts.
    pub fn run_static_pods(&mut self) {
        if self.power != Power::Running {
            self.running_etcd = None;
            self.running_api_server = None;
        } else if self.runs_kubelet() {
            self.running_etcd = self.etcd_manifest.clone().filter(ComponentConfig::can_start);
            self.running_api_server = self.api_server_manifest.clone().filter(ComponentConfig::can_start);
        }
    }

    pub fn stop_control_plane(&mut self) -> Result<()> {
        self.etcd_manifest = None;
        self.api_server_manifest = None;
        self.last_good = None;
        self.run_static_pods();
        ensure!(self.running_etcd.is_none() && self.running_api_server.is_none(), "kubelet does not stop its pods");
        Ok(())
    }

    /// The phases that this selection runs here, in order.
    pub fn phases_to_run(phases: PhaseSelection, wanted: &DesiredMachine) -> impl Iterator<Item = Phase> {
        let is_for_workers = |phase: &Phase| !matches!(phase, Phase::EtcdLocal | Phase::ApiServer | Phase::JoinService);
        PHASES.into_iter().filter(move |phase| phases.has(*phase) && (wanted.is_control_plane || is_for_workers(phase)))
    }

    /// Writes one phase's files, and reports the change if there is one.
    pub fn run_phase(&mut self, name: &str, phase: Phase, wanted: &DesiredMachine) -> Result<Option<Change>> {
        let program = |flags: &Flags| match self.credentials {
            Some(credentials) => Ok(ComponentConfig { version: wanted.version, flags: flags.clone(), credentials }),
            None => bail!("{phase} finds no certificates on {name}"),
        };
        Ok(match phase {
            Phase::Install => put(&mut self.installed, Some(wanted.version), phase),
            Phase::ApiProxy => put(&mut self.api_servers, wanted.api_servers.clone(), phase),
            Phase::Runtime => put(&mut self.has_runtime, true, phase),
            Phase::Ca => {
                let fresh = wanted.credentials;
                let is_current = |own: &Credentials| {
                    own.signer == fresh.signer && wanted.issued_after.is_none_or(|moment| own.issued >= moment)
                };
                let issued = self.credentials.filter(is_current).map_or(fresh.issued, |own| own.issued);
                put(&mut self.credentials, Some(Credentials { issued, ..fresh }), phase)
            }
            Phase::EtcdLocal => put_component(&mut self.etcd_manifest, program(wanted.etcd_flags)?, phase, name),
            Phase::ApiServer => {
                put_component(&mut self.api_server_manifest, program(wanted.api_server_flags)?, phase, name)
            }
            Phase::KubeletStart => {
                let flags = if self.ignores_kubelet_flags { &Flags::default() } else { wanted.kubelet_flags };
                let program = program(flags)?;
                self.is_kubelet_stopped = false;
                put_component(&mut self.kubelet, program, phase, name)
            }
            Phase::JoinService => put(&mut self.offer, wanted.offer.clone(), phase),
            other => panic!("the simulation has no phase {other}"),
        })
    }

    pub fn remember_last_good(&mut self) {
        let present = || [self.etcd_manifest.clone(), self.api_server_manifest.clone(), self.kubelet.clone()];
        self.last_good = self.last_good.clone().or_else(|| Some(present()));
    }

    /// Puts back the files of the layer that failed. A file that did not exist stays as it is now.
    pub fn roll_back(&mut self, failed: Phase) {
        let [etcd, api_server, kubelet] = self.last_good.take().unwrap_or_default();
        if failed == Phase::KubeletStart {
            self.kubelet = kubelet.or(self.kubelet.take());
        } else {
            self.etcd_manifest = etcd.or(self.etcd_manifest.take());
            self.api_server_manifest = api_server.or(self.api_server_manifest.take());
        }
    }
}

fn put<T: PartialEq>(file: &mut T, content: T, phase: Phase) -> Option<Change> {
    if *file == content {
        return None;
    }
    *file = content;
    Some(Change::new(Action::Update, "file", phase.path()))
}

fn put_component(
    file: &mut Option<ComponentConfig>,
    program: ComponentConfig,
    phase: Phase,
    node: &str,
) -> Option<Change> {
    let former = file.clone();
    let mut change = put(file, Some(program.clone()), phase)?;
    if let Some(former) = former {
        change.disrupted_nodes.push(node.to_owned());
        if former.version != program.version || former.flags != program.flags {
            change.fields.push(FieldChange::new("settings", "former", "new"));
        }
    }
    Some(change)
}
