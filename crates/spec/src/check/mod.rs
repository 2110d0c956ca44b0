//! The validation rules that span several fields. Each file checks one topic.

mod addons;
mod aws;
mod certificates;
mod changes;
mod checker;
mod cilium;
mod cloud;
mod credentials;
mod extra_files;
mod gce;
mod hosts;
mod iam;
mod kubelet;
mod load_balancer;
mod machine_types;
mod mounts;
mod network;
mod openstack;
mod pool_settings;
mod pools;
mod rollout;
mod settings;

use self::checker::Checker;
use crate::read::ReadState;
use crate::{ProviderKind, Spec, SpecContext};

pub(crate) fn all(spec: &Spec, previous: Option<&Spec>, context: &SpecContext, state: &mut ReadState) {
    let checker = &mut Checker::new(spec, state);
    if let Some(previous) = previous {
        changes::check(checker, previous);
    }
    settings::check(checker);
    certificates::check(checker);
    addons::check(checker);
    extra_files::check(checker, previous);
    mounts::check(checker);
    network::check(checker);
    cilium::check(checker, previous);
    pools::check(checker);
    pool_settings::check(checker);
    kubelet::check(checker, previous);
    // The remaining rules depend on the provider, so they are skipped if that is invalid.
    if checker.is_valid_field("provider") {
        pools::fit_provider(checker, context.arch);
        match spec.provider.kind() {
            ProviderKind::Local => {}
            ProviderKind::Hosts => hosts::check(checker),
            ProviderKind::Aws | ProviderKind::Gce | ProviderKind::Openstack => cloud::check(checker, previous),
        }
        load_balancer::check(checker);
        rollout::check(checker);
        openstack::check(checker, previous);
    }
}
