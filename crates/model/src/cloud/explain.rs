//! What `explain credentials` prints.

use std::collections::HashSet;

use keelyard_spec::{ProviderKind, Role};
use serde::Serialize;

use super::grants::IMAGE_PULLS;
use super::user_policies::machines_purpose;
use super::{CloudFacts, Grant, Principal, user_grant_name};
use crate::Blueprint;

/// Something that asks for cloud credentials.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CredentialRow {
    pub owner: String,
    pub permissions: Vec<String>,
    /// How the owner gets its credentials.
    pub route: String,
}

impl Blueprint {
    /// Everything that asks for cloud credentials. Empty when nothing does.
    pub fn explain_credentials(&self) -> Vec<CredentialRow> {
        let grants = self.grants(CloudFacts::PLACEHOLDER_ID);
        let row = |owner: &str, grant_name: &str, otherwise: &str| {
            let matching: Vec<&Grant> = grants.iter().filter(|grant| grant.purpose == grant_name).collect();
            let route = match matching.first().map(|grant| &grant.principal) {
                Some(Principal::ServiceAccounts { subjects, .. }) => {
                    format!("IRSA: in the pod network, with a role of its own for {}", subjects.join(" and "))
                }
                _ => otherwise.to_owned(),
            };
            // Control-plane and worker machines may have the same grant, so duplicates are dropped.
            let mut seen = HashSet::new();
            let actions = matching.iter().flat_map(|grant| grant.permissions.actions());
            let permissions = actions.filter(|action| seen.insert(action.clone())).collect();
            CredentialRow { owner: owner.to_owned(), permissions, route }
        };
        let for_pods = match self.spec().provider.kind() {
            ProviderKind::Aws => "hostNetwork on the control plane, with those machines' IAM role".to_owned(),
            ProviderKind::Gce => "hostNetwork on the control plane, with those machines' service account".to_owned(),
            ProviderKind::Openstack => {
                "hostNetwork on the control plane, with the cluster's application credential from a Secret".to_owned()
            }
            other => format!("none: provider {other} hands out no credentials"),
        };

        let mut rows = Vec::new();
        for service in ["join", "backups"] {
            rows.push(row(service, service, "a service on the control-plane machines"));
        }
        rows.push(row("kubelet", IMAGE_PULLS, "image pulls on every node, with its machine's identity"));
        for &role in Role::ALL {
            let purpose = machines_purpose(role);
            rows.push(row(&purpose, &purpose, "every process in the host network of those machines"));
        }
        rows.retain(|row| !row.permissions.is_empty());

        // An add-on or a workload that asks for credentials is listed even if it gets no permission.
        for builtin in self.builtin_addons(None).filter(|builtin| builtin.cloud_permissions.is_some()) {
            rows.push(row(builtin.name, builtin.name, &for_pods));
        }
        for addon in self.spec().addons.iter().filter(|addon| addon.needs_cloud_credentials && !addon.is_builtin()) {
            rows.push(row(&addon.name, &user_grant_name(&addon.name), &for_pods));
        }
        for role in self.spec().service_account_roles() {
            let account = role.account();
            rows.push(row(&account, &account, &for_pods));
        }
        rows
    }

    /// Notes on which credentials other pods can get, and on what protects the pods that have credentials.
    pub fn credential_notes(&self) -> Vec<&'static str> {
        const NO_POLICIES: &str = "Network policies do not apply to host-network pods.";
        const HOP_LIMIT: &str = "Every node requires IMDSv2 with hop limit 1, so no pod in the pod network gets a \
                                 machine's credentials. Workers' machines have only what is listed for every node \
                                 or for workers.";
        const SHARED: &str = "Any host-network pod on the control plane gets all that those machines have.";
        const WITH_IRSA: &str = "With IRSA the add-ons are in the pod network, where network policies do apply if the \
                                 CNI enforces them: builtin with `network.policies`, cilium and calico do, flannel does not.";
        const TOKEN: &str = "Any pod gets the token of its node's service account, with metadata concealment too. So any \
                             pod on the control plane gets all of the above. A pod on a worker gets only what \
                             kubelet may, and what you gave to an account of your own.";
        const SECRET: &str = "The application credential has the project permissions of the user who made it. \
                              Whoever can read Secrets in kube-system gets it. Machines have no credentials.";
        match self.spec().provider.kind() {
            ProviderKind::Aws => vec![HOP_LIMIT, SHARED, NO_POLICIES, WITH_IRSA],
            ProviderKind::Gce => vec![TOKEN, NO_POLICIES],
            ProviderKind::Openstack => vec![SECRET, NO_POLICIES],
            ProviderKind::Local | ProviderKind::Hosts => Vec::new(),
        }
    }
}
