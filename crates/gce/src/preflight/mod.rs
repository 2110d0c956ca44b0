//! Finds what Google would refuse, before anything is changed.
//!
//! A check for which the operator lacks the permission is skipped, so that the roles that sufficed for the first
//! release still do.

mod org_policy;
mod quotas;

use std::collections::BTreeSet;

use anyhow::anyhow;
use keelyard_cloud::ResourceChange;
use keelyard_engine::{Action, ProviderError};
use serde::Deserialize;

use crate::api::{Iam, ROLE_LIMIT_ADVICE, Storage, ignore_forbidden};
use crate::kinds::machine::MachineSettings;
use crate::kinds::role::RoleReply;
use crate::policy::PolicyScope;
use crate::{Gce, Resource, permissions};

/// The limit for one project, which Google does not raise.
const MAX_CUSTOM_ROLES: usize = 300;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BucketReply {
    iam_configuration: Option<IamConfiguration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IamConfiguration {
    uniform_bucket_level_access: Option<Switch>,
}

#[derive(Deserialize)]
struct Switch {
    #[serde(default)]
    enabled: bool,
}

fn machines_in<'r>(resources: &[&'r Resource]) -> Vec<&'r MachineSettings> {
    let mut machines = Vec::new();
    for resource in resources.iter().copied() {
        match resource {
            Resource::Instance(instance) => machines.push(&instance.machine),
            Resource::InstanceTemplate(template) => machines.push(&template.machine),
            _ => {}
        }
    }
    machines
}

impl Gce {
    /// Fails with everything that Google will certainly refuse, and returns warnings for what it probably will. A
    /// policy or a role may have conditions that these calls do not evaluate, so those only cause warnings.
    pub(crate) async fn preflight(&self, changes: &[ResourceChange<'_, Self>]) -> Result<Vec<String>, ProviderError> {
        let mut new = Vec::new();
        for change in changes {
            if change.action != Action::Update {
                new.push(change.resource);
            }
        }
        let (quotas, roles, buckets, images, mut warnings, permissions) = tokio::try_join!(
            self.check_quotas(changes),
            self.check_role_limit(&new),
            self.check_buckets(&new),
            self.check_shielded_images(&new),
            self.check_org_policies(&new),
            self.check_permissions(),
        )?;
        self.require_no_problems(&[quotas, roles, buckets, images].concat())?;
        warnings.extend(permissions);
        Ok(warnings)
    }

    pub(crate) fn require_no_problems(&self, problems: &[String]) -> Result<(), ProviderError> {
        if problems.is_empty() {
            return Ok(());
        }
        Err(anyhow!("the spec cannot work in project {}:\n{}", self.project.id(), problems.join("\n")).into())
    }

    async fn check_permissions(&self) -> Result<Option<String>, ProviderError> {
        let mut needed = Vec::from_iter(permissions::calls(&self.spec).permissions());
        // Storage permissions are usually granted on the bucket, and the check of organization policies is optional.
        needed.retain(|name| !name.starts_with("storage.") && !name.starts_with("orgpolicy."));
        let missing = ignore_forbidden(self.missing_permissions(&needed).await)?.unwrap_or_default();
        let shown = match missing.len() {
            0 => return Ok(None),
            1..=5 => missing.join(", "),
            count => format!("{} and {} more", missing[..4].join(", "), count - 4),
        };
        Ok(Some(format!(
            "your credentials lack {shown} on project {}; `keelyard explain permissions` prints what keelyard needs",
            self.project.id()
        )))
    }

    async fn check_role_limit(&self, new: &[&Resource]) -> Result<Vec<String>, ProviderError> {
        let mut names = BTreeSet::new();
        for resource in new {
            if let Resource::CustomRole(role) = resource {
                names.insert(role.name.as_str());
            }
        }
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let request = Iam.get(self.project.path("roles")).query("showDeleted", true).query("pageSize", 1000);
        let present: Vec<RoleReply> = self.api.list(request).await?;
        // A deleted role of this name is undeleted, and counts only once.
        names.retain(|name| present.iter().all(|role| role.name.name() != *name));
        if names.is_empty() || present.len() + names.len() <= MAX_CUSTOM_ROLES {
            return Ok(Vec::new());
        }
        Ok(vec![format!(
            "the project has {} of at most {MAX_CUSTOM_ROLES} custom roles, and the cluster needs {} more; \
             {ROLE_LIMIT_ADVICE}",
            present.len(),
            names.len()
        )])
    }

    /// The control plane's binding has a condition, which a bucket takes only with uniform access.
    async fn check_buckets(&self, new: &[&Resource]) -> Result<Vec<String>, ProviderError> {
        let mut problems = Vec::new();
        for resource in new {
            let Resource::RoleBinding(binding) = resource else { continue };
            let PolicyScope::Bucket(name) = &binding.scope else { continue };
            let bucket = self.api.find::<BucketReply>(Storage.get(format!("b/{name}"))).await;
            let Some(bucket) = ignore_forbidden(bucket)? else { continue };
            let Some(bucket) = bucket else {
                problems.push(format!("there is no bucket gs://{name}; create it, or change `backups.to`"));
                continue;
            };
            let access = bucket.iam_configuration.and_then(|settings| settings.uniform_bucket_level_access);
            if !access.is_some_and(|access| access.enabled) {
                problems.push(format!(
                    "the control plane's access to its backups needs uniform bucket-level access; run \
                     `gcloud storage buckets update gs://{name} --uniform-bucket-level-access`"
                ));
            }
        }
        Ok(problems)
    }

    async fn check_shielded_images(&self, new: &[&Resource]) -> Result<Vec<String>, ProviderError> {
        let mut images = BTreeSet::new();
        for machine in machines_in(new) {
            if machine.shielded {
                images.insert(machine.disk.image.as_str());
            }
        }
        let mut problems = Vec::new();
        for name in images {
            if self.find_image(name).await?.is_some_and(|image| !image.supports_uefi()) {
                problems
                    .push(format!("the image {name} has no UEFI, which `shieldedVM` needs; choose another `image`"));
            }
        }
        Ok(problems)
    }
}
