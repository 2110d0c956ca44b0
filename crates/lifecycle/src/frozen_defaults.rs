//! The defaults that are frozen when a cluster is created. Control-plane hosts keep a copy beside the keys, since a
//! spec that leaves them out cannot bring them back when state is lost.

use anyhow::Result;
use keelyard_spec::{Arch, CoreComponent, Flags, ProviderKind, SourceFile, Spec, SpecContext};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::record::ClusterRecord;

/// A spec that sets none of the fields that a cluster freezes.
const BLANK_SPEC: &str =
    "{name: frozen, provider: hosts, pools: [{name: frozen, role: control-plane, hosts: [192.0.2.1]}]}";
const KEY: &str = "frozen";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrozenDefaults {
    /// [`BLANK_SPEC`] as it resolves in this cluster. It holds whatever the parser inherits from the last applied spec,
    /// and stays the same when any other setting changes.
    pub defaults: Spec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_endpoint: Option<String>,
}

impl FrozenDefaults {
    fn of(spec: &Spec, record: &ClusterRecord) -> Result<Self> {
        let context = SpecContext { arch: Arch::Amd64, ..SpecContext::new("/", "/") };
        let mut defaults =
            keelyard_spec::parse_allowing_errors(&SourceFile::new(KEY, BLANK_SPEC), &context, Some(spec))?.spec;
        // The reader keeps lists unmerged only in a cluster that has list flags.
        let kubernetes = &spec.kubernetes;
        if kubernetes.merge_list_flags != Some(true) {
            let list_flags = |program: CoreComponent| {
                let mut flags = kubernetes.extra_args.of(program).0.clone();
                flags.retain(|name, _| program.list_flags().contains(&name.as_str()));
                Flags(flags)
            };
            defaults.kubernetes.merge_list_flags = kubernetes.merge_list_flags;
            defaults.kubernetes.extra_args.api_server = list_flags(CoreComponent::ApiServer);
            defaults.kubernetes.extra_args.controller_manager = list_flags(CoreComponent::ControllerManager);
            defaults.kubernetes.extra_args.etcd = list_flags(CoreComponent::Etcd);
        }
        Ok(Self { defaults, adopted_endpoint: record.adopted_endpoint.clone() })
    }

    /// Adds the cluster's frozen defaults to the output of [`Keys::to_backup`](crate::keys::Keys::to_backup).
    pub fn add_to(keys: String, spec: &Spec, record: &ClusterRecord) -> Result<String> {
        // Only hosts can be found without state.
        if spec.provider.kind() != ProviderKind::Hosts {
            return Ok(keys);
        }
        let mut stored: Value = serde_json::from_str(&keys)?;
        stored[KEY] = serde_json::to_value(Self::of(spec, record)?)?;
        Ok(stored.to_string())
    }

    /// Returns `None` if the first release wrote the keys, because it stored no defaults.
    pub fn read_from(keys: &[u8]) -> Result<Option<Self>> {
        let stored: Value = serde_json::from_slice(keys)?;
        Ok(stored.get(KEY).map(Self::deserialize).transpose()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::tests::record;

    const HOSTS: &str = "name: a\nprovider: hosts\npools: [{name: c, role: control-plane, hosts: [192.0.2.11]}]\n";

    fn stored(settings: &str) -> String {
        let record = record(&format!("{HOSTS}{settings}"));
        FrozenDefaults::add_to("{}".to_owned(), &record.spec, &record).unwrap()
    }

    #[test]
    fn a_spec_that_leaves_frozen_settings_out_gets_them_back() {
        let flags = "extraArgs: {apiServer: {enable-admission-plugins: PodSecurity}}";
        let settings = format!(
            "kubernetes: {{version: 1.33.4, source: packages, hardening: false, mergeListFlags: false, {flags}}}\n\
             network: {{cni: none, dns: none, podCIDR: 10.8.0.0/16}}\nstorage: {{enabled: false}}\n\
             certificates: {{autoRenew: false, lifetime: 90d}}"
        );
        let frozen = FrozenDefaults::read_from(stored(&settings).as_bytes()).unwrap().unwrap();
        let file = SourceFile::new("cluster.yaml", format!("{HOSTS}kubernetes: {{{flags}}}"));
        let again = keelyard_spec::parse(&file, &SpecContext::new("/spec", "/home"), Some(&frozen.defaults)).unwrap();
        assert_eq!(again.spec, record(&format!("{HOSTS}{settings}")).spec);
    }

    #[test]
    fn other_settings_do_not_change_the_copy_on_the_nodes() {
        let others = "deletionProtection: true\nbackups: {keep: 3}\nkubernetes: {extraArgs: {apiServer: {v: 2}}}";
        assert_eq!(stored(others), stored(""));
    }
}
