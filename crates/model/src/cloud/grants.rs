//! Derives the grants that a cluster needs from its spec and its add-ons.

use keelyard_spec::{Location, ProviderSpec, Role};
use serde_json::json;

use super::iam::{self, Policy};
use super::{CloudNames, CloudPermissions, Grant, Principal, aws_partition, credentials, user_policies};
use crate::Blueprint;
use crate::addon::default_namespace;
use crate::catalog::NAMESPACE;

/// The name and the purpose of the grants by which kubelet logs in to the cloud's registry.
pub(super) const IMAGE_PULLS: &str = "image-pulls";

impl Blueprint {
    /// Every grant that the cluster with this id needs. Workers get only image pulls and the user's own policies.
    pub fn grants(&self, id: &str) -> Vec<Grant> {
        let names = CloudNames::new(self.spec(), id);
        let control_plane = Principal::Machines(Role::ControlPlane);
        let principal = |addon: &str, subjects| {
            if self.spec().uses_irsa() {
                Principal::ServiceAccounts { addon: addon.to_owned(), subjects }
            } else {
                control_plane.clone()
            }
        };
        let mut grants = Vec::new();
        let mut add = |purpose: &str, principal: Principal, all: Vec<CloudPermissions>| {
            for (index, permissions) in all.into_iter().enumerate() {
                let name = if index == 0 { purpose.to_owned() } else { format!("{purpose}-{}", index + 1) };
                grants.push(Grant { name, purpose: purpose.to_owned(), principal: principal.clone(), permissions });
            }
        };
        add("join", control_plane.clone(), Vec::from_iter(for_joining(&self.spec().provider)));
        add("backups", control_plane.clone(), Vec::from_iter(self.for_backups(names)));
        if self.spec().pulls_from_cloud_registry() {
            for &role in Role::ALL {
                add(IMAGE_PULLS, Principal::Machines(role), Vec::from_iter(for_image_pulls(&self.spec().provider)));
            }
        }
        for builtin in self.builtin_addons(None) {
            if let Some(permissions_for) = builtin.cloud_permissions {
                let subjects = vec![credentials::subject(NAMESPACE, builtin.name)];
                add(builtin.name, principal(builtin.name, subjects), permissions_for(self.spec(), names));
            }
        }
        for (addon, objects) in self.user_addons().filter(|(addon, _)| addon.needs_cloud_credentials) {
            let subjects = credentials::subjects(objects, default_namespace(addon));
            if !subjects.is_empty() {
                let permissions = Vec::from_iter(self.for_user(&addon.cloud_permissions));
                add(&user_grant_name(&addon.name), principal(&addon.name, subjects), permissions);
            }
        }
        grants.extend(user_policies::grants(self.spec()));
        grants
    }

    fn for_backups(&self, names: CloudNames) -> Option<CloudPermissions> {
        let cluster_prefix =
            |prefix: &str| format!("{prefix}/{}-{}/", names.cluster, names.id).trim_start_matches('/').to_owned();
        match (&self.spec().provider, &self.spec().backups.to) {
            (ProviderSpec::Aws(aws), Location::S3 { bucket, prefix }) => {
                let bucket = format!("arn:{}:s3:::{bucket}", aws_partition(&aws.region));
                let objects = format!("{}*", iam::literal(&cluster_prefix(prefix)));
                let policy = Policy::new()
                    .allow_on(
                        "s3",
                        "AbortMultipartUpload DeleteObject GetObject PutObject",
                        format!("{bucket}/{objects}"),
                    )
                    .allow_on("s3", "ListBucket", bucket)
                    .when(json!({"StringLike": {"s3:prefix": objects}}))
                    // The bucket may be in any region, and may encrypt with a key of the user's.
                    .allow_keys_via("s3.*", "Decrypt GenerateDataKey");
                Some(policy.into())
            }
            (ProviderSpec::Gce(_), Location::Gs { bucket, prefix }) => {
                Some(CloudPermissions::Objects { bucket: bucket.clone(), prefix: cluster_prefix(prefix) })
            }
            _ => None,
        }
    }

    fn for_user(&self, permissions: &[String]) -> Option<CloudPermissions> {
        match &self.spec().provider {
            // Any caller may use this action. Granting it gives the add-on a role, to which the user can attach
            // policies.
            ProviderSpec::Aws(aws) if permissions.is_empty() => {
                aws.irsa.then(|| Policy::new().allow(&[("sts", "GetCallerIdentity")]).into())
            }
            ProviderSpec::Aws(_) => Some(Policy::new().statement(permissions.to_vec(), "*".to_owned()).into()),
            ProviderSpec::Gce(_) if !permissions.is_empty() => {
                Some(CloudPermissions::custom_role(permissions.iter().map(String::as_str)))
            }
            _ => None,
        }
    }
}

pub(crate) fn user_grant_name(addon: &str) -> String {
    format!("addon-{addon}")
}

/// The join service asks whether a machine is in one of the cluster's groups.
fn for_joining(provider: &ProviderSpec) -> Option<CloudPermissions> {
    match provider {
        ProviderSpec::Aws(_) => Some(Policy::new().allow(&[("ec2", "DescribeInstances")]).into()),
        ProviderSpec::Gce(_) => {
            Some(compute_permissions(&[("instanceGroupManagers", "get list"), ("instances", "get")]))
        }
        _ => None,
    }
}

fn for_image_pulls(provider: &ProviderSpec) -> Option<CloudPermissions> {
    const ECR: &str = "BatchCheckLayerAvailability BatchGetImage GetAuthorizationToken GetDownloadUrlForLayer";
    match provider {
        ProviderSpec::Aws(_) => Some(Policy::new().allow(&[("ecr", ECR)]).into()),
        // The role is custom, since a binding of the predefined one could not be told from one that the user created.
        ProviderSpec::Gce(_) => {
            Some(CloudPermissions::custom_role(["artifactregistry.repositories.downloadArtifacts"]))
        }
        _ => None,
    }
}

/// A custom role for GCE, from each kind of resource and its space-separated verbs.
pub(crate) fn compute_permissions(kinds: &[(&str, &str)]) -> CloudPermissions {
    let mut names = Vec::new();
    for (kind, verbs) in kinds {
        names.extend(verbs.split_whitespace().map(|verb| format!("compute.{kind}.{verb}")));
    }
    CloudPermissions::custom_role(names.iter().map(String::as_str))
}
