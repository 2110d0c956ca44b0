//! Checks `kubernetes.extraArgs` and `kubernetes.featureGates` against what the components of a version accept.
//!
//! Only a spec from a file is checked. State may hold a spec whose flags were wrong, and the commands that repair or
//! delete its cluster must keep working.

mod conflicts;
mod files;
mod findings;
mod gates;
mod names;
mod probes;
mod removed;
mod settings;
mod table;
mod values;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_spec::{CoreComponent, Finding, Flags, Report, Role, Spans, Spec};

use self::findings::FlagFindings;
use self::table::FlagTable;
use crate::node_files::{self, EtcdStart, NodeSettings, StaticPod, overrides};

/// Adds every problem with the flags to `report`. A component's table is parsed only if the spec gives it flags.
///
/// Fields that `report` already has an error for are skipped.
pub fn check(spec: &Spec, cluster_exists: bool, spans: &Spans, report: &mut Report) {
    // A spec from state has no spans.
    if spans.get("kubernetes").is_none() {
        return;
    }
    let mut findings = FlagFindings::new(spans, report);
    // After an error in either field the version is only a fallback, so every table would be the wrong one.
    if findings.has_error_at("kubernetes.version") || findings.has_error_at("kubernetes.source") {
        return;
    }
    gates::check_field(spec, &mut findings);
    for program in CoreComponent::ALL {
        if spec.kubernetes.extra_args.of(program).is_empty() || findings.is_full() {
            continue;
        }
        let mut checker = FlagChecker::new(spec, cluster_exists, program, &mut findings);
        removed::check(&mut checker);
        names::check(&mut checker);
        gates::check_flag(&mut checker);
        conflicts::check(&mut checker);
        files::check(&mut checker);
        probes::check(&mut checker);
        settings::check(&mut checker);
    }
}

/// One component's flags, and what they are checked against.
struct FlagChecker<'a, 'r> {
    spec: &'a Spec,
    cluster_exists: bool,
    program: CoreComponent,
    table: FlagTable,
    /// The user's flags, by the names that the component reads. An invalid flag is removed once it has been reported.
    user_flags: BTreeMap<String, UserFlag>,
    /// `None` for kubelet, which runs on the node itself.
    pod: Option<StaticPod>,
    findings: &'a mut FlagFindings<'r>,
}

#[derive(Clone)]
struct UserFlag {
    /// The flag's path in the spec.
    field: String,
    values: Vec<String>,
}

impl<'a, 'r> FlagChecker<'a, 'r> {
    fn new(spec: &'a Spec, cluster_exists: bool, program: CoreComponent, findings: &'a mut FlagFindings<'r>) -> Self {
        let mut user_flags = BTreeMap::new();
        for (name, values) in spec.kubernetes.extra_args.of(program).iter() {
            let field = findings.flag_field(program, name);
            // Kubernetes' components read an underscore in a flag's name as a dash.
            let name = if program == CoreComponent::Etcd { name.clone() } else { name.replace('_', "-") };
            if !findings.has_error_at(&field) {
                user_flags.insert(name, UserFlag { field, values: values.clone() });
            }
        }
        let table = FlagTable::flags_of(program, &spec.release());
        Self { spec, cluster_exists, program, table, user_flags, pod: sample_pod(spec, program), findings }
    }

    /// The value that counts, if the user gives the flag.
    fn value(&self, name: &str) -> Option<String> {
        self.user_flags.get(name)?.values.last().cloned()
    }

    /// keelyard's own values for the flag.
    fn default_values(&self, name: &str) -> Option<&Vec<String>> {
        self.pod.as_ref()?.own_flags.get(name)
    }

    /// All flags that the component is started with, except those that keelyard gives kubelet.
    fn effective(&self) -> &Flags {
        self.pod.as_ref().map_or(&self.spec.kubernetes.extra_args.kubelet, |pod| &pod.flags)
    }

    /// The items of a list flag that the component is started with.
    fn items(&self, name: &str) -> Vec<String> {
        let values = self.effective().get(name).or(self.user_flags.get(name).map(|flag| &flag.values));
        values.into_iter().flat_map(|values| overrides::items(values)).map(str::to_owned).collect()
    }

    fn is_set(&self, name: &str) -> bool {
        !self.items(name).is_empty()
    }

    fn field(&self, name: &str) -> String {
        let parent = || format!("kubernetes.extraArgs.{}", self.program.key());
        self.user_flags.get(name).map_or_else(parent, |flag| flag.field.clone())
    }

    /// Reports a flag with which the component does not start.
    fn refuse(&mut self, name: &str, message: String) -> &mut Finding {
        let field = self.field(name);
        self.findings.refuse(&self.table, &field, message)
    }

    fn warn(&mut self, name: &str, message: String) -> &mut Finding {
        let field = self.field(name);
        self.findings.warn(&field, message)
    }
}

/// The component's static pod on a typical control-plane node.
fn sample_pod(spec: &Spec, program: CoreComponent) -> Option<StaticPod> {
    let node = NodeSettings {
        name: "control-1".to_owned(),
        role: Role::ControlPlane,
        address: Ipv4Addr::new(192, 0, 2, 1),
        pod_range: Ipv4Net::default(),
        kubernetes: spec.kubernetes.clone(),
        network: spec.network.clone(),
        cloud: None,
        exposes_metrics: spec.monitoring().is_some(),
    };
    match program {
        CoreComponent::Etcd => Some(node_files::etcd(&node, &EtcdStart::alone(&node))),
        CoreComponent::ApiServer => Some(node_files::api_server(&node)),
        CoreComponent::ControllerManager => Some(node_files::controller_manager(&node)),
        CoreComponent::Scheduler => Some(node_files::scheduler(&node)),
        CoreComponent::Kubelet => None,
    }
}
