//! Every call that keelyard can make to Google, and the custom role that is derived from them.

use keelyard_cloud::{ApiCall, CallTable, OperatorPolicy};
use keelyard_spec::{GceProvider, Location, ManagedBy, ProviderSpec, Role, Spec};
use serde_json::json;

use crate::kinds::dns_record::DnsName;

/// The permissions to create an instance. Whoever creates a managed group needs them too.
const NEW_MACHINE: &[&str] = &[
    "compute.disks.create",
    "compute.disks.setLabels",
    "compute.images.useReadOnly",
    "compute.instances.create",
    "compute.instances.setLabels",
    "compute.instances.setMetadata",
    "compute.instances.setServiceAccount",
    "compute.instances.setTags",
    "compute.subnetworks.use",
    "iam.serviceAccounts.actAs",
];

/// What `plan` reads.
const READS: &[ApiCall] = &[
    ApiCall::new("compute GET projects/*", &["compute.projects.get"]),
    ApiCall::new("compute GET projects/*/regions/*", &["compute.regions.get"]),
    ApiCall::new("compute GET projects/*/zones/*/machineTypes/*", &["compute.machineTypes.get"]),
    ApiCall::new("compute GET projects/*/zones/*/diskTypes/*", &["compute.diskTypes.get"]),
    ApiCall::new("compute GET projects/*/global/images/*", &["compute.images.get"]),
    ApiCall::new("compute GET projects/*/global/images/family/*", &["compute.images.getFromFamily"]),
    ApiCall::new("compute GET projects/*/global/networks", &["compute.networks.list"]),
    ApiCall::new("compute GET projects/*/global/networks/*", &["compute.networks.get"]).when(has_pre_existing_network),
    ApiCall::new("compute GET projects/*/regions/*/subnetworks", &["compute.subnetworks.list"]),
    ApiCall::new("compute GET projects/*/regions/*/subnetworks/*", &["compute.subnetworks.get"])
        .when(has_pre_existing_network),
    ApiCall::new("compute GET projects/*/regions/*/routers", &["compute.routers.list"]),
    ApiCall::new("compute GET projects/*/global/firewalls", &["compute.firewalls.list"]),
    ApiCall::new("compute GET projects/*/regions/*/addresses", &["compute.addresses.list"]),
    ApiCall::new("compute GET projects/*/regions/*/healthChecks", &["compute.regionHealthChecks.list"]),
    ApiCall::new("compute GET projects/*/regions/*/backendServices", &["compute.regionBackendServices.list"]),
    ApiCall::new("compute GET projects/*/regions/*/forwardingRules", &["compute.forwardingRules.list"]),
    ApiCall::new("compute GET projects/*/global/instanceTemplates", &["compute.instanceTemplates.list"]),
    ApiCall::new("compute GET projects/*/aggregated/instances", &["compute.instances.list"]),
    ApiCall::new("compute GET projects/*/aggregated/disks", &["compute.disks.list"]),
    ApiCall::new("compute GET projects/*/aggregated/instanceGroups", &["compute.instanceGroups.list"]),
    ApiCall::new("compute GET projects/*/aggregated/instanceGroupManagers", &["compute.instanceGroupManagers.list"]),
    ApiCall::new("compute POST projects/*/zones/*/instanceGroups/*/listInstances", &["compute.instanceGroups.get"]),
    ApiCall::new(
        "compute POST projects/*/zones/*/instanceGroupManagers/*/listManagedInstances",
        &["compute.instanceGroupManagers.get"],
    ),
    ApiCall::new("iam GET projects/*/serviceAccounts", &["iam.serviceAccounts.list"]),
    ApiCall::new("iam GET projects/*/serviceAccounts/*", &["iam.serviceAccounts.get"]).when(has_pre_existing_accounts),
    ApiCall::new("iam POST projects/*/serviceAccounts/*/:getIamPolicy", &["iam.serviceAccounts.getIamPolicy"]),
    ApiCall::new("iam GET projects/*/roles", &["iam.roles.list"]),
    ApiCall::new("cloudresourcemanager POST projects/*/:getIamPolicy", &["resourcemanager.projects.getIamPolicy"]),
    ApiCall::new("cloudresourcemanager POST projects/*/:getEffectiveOrgPolicy", &["orgpolicy.policy.get"]),
    ApiCall::new("cloudresourcemanager POST projects/*/:testIamPermissions", &[]),
    ApiCall::new("storage GET b/*", &["storage.buckets.get"]).when(has_backup_bucket),
    ApiCall::new("storage GET b/*/iam", &["storage.buckets.getIamPolicy"]).when(has_backup_bucket),
    ApiCall::new("dns GET projects/*/managedZones/*", &["dns.managedZones.get"]).when(has_dns_record),
    ApiCall::new("dns GET projects/*/managedZones/*/rrsets", &["dns.resourceRecordSets.list"]).when(has_dns_record),
];

/// Rolls, `restore`, and the removal of what the cluster's controllers created. keelyard does these under Terraform
/// too.
const OPERATIONS: &[ApiCall] = &[
    ApiCall::new("compute POST projects/*/global/operations/*/wait", &["compute.globalOperations.get"]),
    ApiCall::new("compute POST projects/*/regions/*/operations/*/wait", &["compute.regionOperations.get"]),
    ApiCall::new("compute POST projects/*/zones/*/operations/*/wait", &["compute.zoneOperations.get"]),
    ApiCall::new(
        "compute POST projects/*/zones/*/instanceGroupManagers/*/resize",
        &["compute.instanceGroupManagers.update"],
    ),
    ApiCall::new(
        "compute POST projects/*/zones/*/instanceGroupManagers/*/abandonInstances",
        &["compute.instanceGroupManagers.update"],
    ),
    ApiCall::new(
        "compute POST projects/*/zones/*/instanceGroupManagers/*/deleteInstances",
        &["compute.instanceGroupManagers.update"],
    ),
    ApiCall::new("compute GET projects/*/zones/*/instances/*", &["compute.instances.get"]),
    ApiCall::new("compute DELETE projects/*/zones/*/instances/*", &["compute.instances.delete"]),
    ApiCall::new("compute GET projects/*/zones/*/disks/*", &["compute.disks.get"]),
    ApiCall::new("compute POST projects/*/zones/*/disks/*/setLabels", &["compute.disks.setLabels"]),
    ApiCall::new("compute DELETE projects/*/regions/*/forwardingRules/*", &["compute.forwardingRules.delete"]),
    ApiCall::new("compute DELETE projects/*/regions/*/targetPools/*", &["compute.targetPools.delete"]),
    ApiCall::new(
        "compute DELETE projects/*/regions/*/addresses/*",
        &["compute.addresses.delete", "compute.addresses.deleteInternal"],
    ),
    ApiCall::new("compute GET projects/*/regions/*/backendServices/*", &["compute.regionBackendServices.get"]),
    ApiCall::new("compute DELETE projects/*/regions/*/backendServices/*", &["compute.regionBackendServices.delete"]),
    ApiCall::new("compute DELETE projects/*/global/httpHealthChecks/*", &["compute.httpHealthChecks.delete"]),
    ApiCall::new("compute DELETE projects/*/global/healthChecks/*", &["compute.healthChecks.delete"]),
    ApiCall::new("compute DELETE projects/*/zones/*/instanceGroups/*", &["compute.instanceGroups.delete"]),
    ApiCall::new(
        "compute DELETE projects/*/global/firewalls/*",
        &["compute.firewalls.delete", "compute.networks.updatePolicy"],
    ),
    // The `object_store` crate makes these calls.
    ApiCall::new(
        "storage objects",
        &["storage.objects.create", "storage.objects.delete", "storage.objects.get", "storage.objects.list"],
    )
    .when(uses_buckets),
];

/// The changes to the cluster's resources, which Terraform makes under `managedBy: terraform`.
const CHANGES: &[ApiCall] = &[
    ApiCall::new("compute POST projects/*/global/networks", &["compute.networks.create"]).when(creates_network),
    ApiCall::new("compute DELETE projects/*/global/networks/*", &["compute.networks.delete"]).when(creates_network),
    ApiCall::new(
        "compute POST projects/*/regions/*/subnetworks",
        &["compute.subnetworks.create", "compute.networks.updatePolicy"],
    )
    .when(creates_subnet),
    ApiCall::new(
        "compute POST projects/*/regions/*/subnetworks/*/setPrivateIpGoogleAccess",
        &["compute.subnetworks.setPrivateIpGoogleAccess"],
    )
    .when(creates_subnet),
    ApiCall::new("compute DELETE projects/*/regions/*/subnetworks/*", &["compute.subnetworks.delete"])
        .when(creates_subnet),
    ApiCall::new(
        "compute POST projects/*/regions/*/routers",
        &["compute.routers.create", "compute.networks.updatePolicy"],
    ),
    ApiCall::new("compute PATCH projects/*/regions/*/routers/*", &["compute.routers.get", "compute.routers.update"]),
    ApiCall::new("compute DELETE projects/*/regions/*/routers/*", &["compute.routers.delete"]),
    ApiCall::new(
        "compute POST projects/*/global/firewalls",
        &["compute.firewalls.create", "compute.networks.updatePolicy"],
    ),
    ApiCall::new(
        "compute PUT projects/*/global/firewalls/*",
        &["compute.firewalls.update", "compute.networks.updatePolicy"],
    ),
    ApiCall::new(
        "compute POST projects/*/regions/*/addresses",
        &["compute.addresses.createInternal", "compute.subnetworks.use"],
    ),
    ApiCall::new("compute POST projects/*/regions/*/addresses", &["compute.addresses.create"]).when(is_public),
    ApiCall::new("compute GET projects/*/regions/*/addresses/*", &["compute.addresses.get"]),
    ApiCall::new("compute POST projects/*/regions/*/addresses/*/setLabels", &["compute.addresses.setLabels"]),
    ApiCall::new("compute POST projects/*/regions/*/healthChecks", &["compute.regionHealthChecks.create"]),
    ApiCall::new("compute PUT projects/*/regions/*/healthChecks/*", &["compute.regionHealthChecks.update"]),
    ApiCall::new("compute DELETE projects/*/regions/*/healthChecks/*", &["compute.regionHealthChecks.delete"]),
    ApiCall::new("compute POST projects/*/zones/*/instanceGroups", &["compute.instanceGroups.create"]),
    ApiCall::new(
        "compute POST projects/*/zones/*/instanceGroups/*/addInstances",
        &["compute.instanceGroups.update", "compute.instances.use"],
    ),
    ApiCall::new(
        "compute POST projects/*/zones/*/instanceGroups/*/removeInstances",
        &["compute.instanceGroups.update", "compute.instances.use"],
    ),
    ApiCall::new(
        "compute POST projects/*/regions/*/backendServices",
        &[
            "compute.regionBackendServices.create",
            "compute.instanceGroups.use",
            "compute.regionHealthChecks.useReadOnly",
        ],
    ),
    ApiCall::new(
        "compute PATCH projects/*/regions/*/backendServices/*",
        &[
            "compute.regionBackendServices.update",
            "compute.instanceGroups.use",
            "compute.regionHealthChecks.useReadOnly",
        ],
    ),
    ApiCall::new(
        "compute POST projects/*/regions/*/forwardingRules",
        &[
            "compute.forwardingRules.create",
            "compute.addresses.useInternal",
            "compute.networks.use",
            "compute.regionBackendServices.use",
            "compute.subnetworks.use",
        ],
    ),
    ApiCall::new("compute POST projects/*/regions/*/forwardingRules", &["compute.addresses.use"]).when(is_public),
    ApiCall::new("compute GET projects/*/regions/*/forwardingRules/*", &["compute.forwardingRules.get"]),
    ApiCall::new(
        "compute POST projects/*/regions/*/forwardingRules/*/setLabels",
        &["compute.forwardingRules.setLabels"],
    ),
    ApiCall::new("compute POST projects/*/zones/*/instances", NEW_MACHINE),
    ApiCall::new("compute POST projects/*/zones/*/instances", &["compute.addresses.useInternal"]),
    ApiCall::new("compute POST projects/*/zones/*/instances", &["compute.subnetworks.useExternalIp"]).when(is_public),
    ApiCall::new("compute POST projects/*/zones/*/instances/*/setTags", &["compute.instances.setTags"]),
    ApiCall::new(
        "compute POST projects/*/zones/*/instances/*/setMetadata",
        &["compute.instances.setMetadata", "iam.serviceAccounts.actAs"],
    ),
    ApiCall::new("compute POST projects/*/zones/*/instances/*/setLabels", &["compute.instances.setLabels"]),
    ApiCall::new(
        "compute POST projects/*/zones/*/instances/*/addAccessConfig",
        &["compute.instances.addAccessConfig", "compute.subnetworks.useExternalIp"],
    )
    .when(is_public),
    ApiCall::new(
        "compute POST projects/*/zones/*/instances/*/deleteAccessConfig",
        &["compute.instances.deleteAccessConfig"],
    ),
    ApiCall::new("compute POST projects/*/zones/*/instances/*/start", &["compute.instances.start"]),
    ApiCall::new("compute POST projects/*/zones/*/instances/*/resume", &["compute.instances.resume"]),
    ApiCall::new(
        "compute POST projects/*/global/instanceTemplates",
        &["compute.instanceTemplates.create", "iam.serviceAccounts.actAs"],
    ),
    ApiCall::new("compute DELETE projects/*/global/instanceTemplates/*", &["compute.instanceTemplates.delete"]),
    ApiCall::new(
        "compute POST projects/*/zones/*/instanceGroupManagers",
        &["compute.instanceGroupManagers.create", "compute.instanceTemplates.useReadOnly"],
    ),
    ApiCall::new("compute POST projects/*/zones/*/instanceGroupManagers", NEW_MACHINE),
    ApiCall::new(
        "compute PATCH projects/*/zones/*/instanceGroupManagers/*",
        &["compute.instanceGroupManagers.update", "compute.instanceTemplates.useReadOnly"],
    ),
    ApiCall::new(
        "compute DELETE projects/*/zones/*/instanceGroupManagers/*",
        &["compute.instanceGroupManagers.delete", "compute.instanceGroups.delete"],
    ),
    ApiCall::new("iam POST projects/*/serviceAccounts", &["iam.serviceAccounts.create"]).when(creates_accounts),
    ApiCall::new("iam POST projects/*/serviceAccounts/*/:enable", &["iam.serviceAccounts.enable"])
        .when(creates_accounts),
    ApiCall::new("iam DELETE projects/*/serviceAccounts/*", &["iam.serviceAccounts.delete"]).when(creates_accounts),
    ApiCall::new("iam POST projects/*/serviceAccounts/*/:setIamPolicy", &["iam.serviceAccounts.setIamPolicy"]),
    ApiCall::new("iam POST projects/*/roles", &["iam.roles.create"]),
    ApiCall::new("iam GET projects/*/roles/*", &["iam.roles.get"]),
    ApiCall::new("iam PATCH projects/*/roles/*", &["iam.roles.update"]),
    ApiCall::new("iam DELETE projects/*/roles/*", &["iam.roles.delete"]),
    ApiCall::new("iam POST projects/*/roles/*/:undelete", &["iam.roles.undelete"]),
    ApiCall::new("cloudresourcemanager POST projects/*/:setIamPolicy", &["resourcemanager.projects.setIamPolicy"]),
    ApiCall::new("storage PUT b/*/iam", &["storage.buckets.setIamPolicy"]).when(has_backup_bucket),
    ApiCall::new(
        "dns POST projects/*/managedZones/*/changes",
        &[
            "dns.changes.create",
            "dns.resourceRecordSets.create",
            "dns.resourceRecordSets.delete",
            "dns.resourceRecordSets.update",
        ],
    )
    .when(has_dns_record),
];

fn settings_match(spec: &Spec, test: fn(&GceProvider) -> bool) -> bool {
    matches!(&spec.provider, ProviderSpec::Gce(gce) if test(gce))
}

fn has_pre_existing_network(spec: &Spec) -> bool {
    !creates_network(spec)
}

fn creates_network(spec: &Spec) -> bool {
    settings_match(spec, |gce| gce.network.is_none())
}

fn creates_subnet(spec: &Spec) -> bool {
    settings_match(spec, |gce| gce.subnet.is_none())
}

fn is_public(spec: &Spec) -> bool {
    settings_match(spec, |gce| !gce.common.private_api)
}

fn creates_accounts(spec: &Spec) -> bool {
    settings_match(spec, |gce| Role::ALL.iter().any(|role| gce.service_accounts.of(*role).is_none()))
}

fn has_pre_existing_accounts(spec: &Spec) -> bool {
    settings_match(spec, |gce| !gce.service_accounts.is_empty())
}

fn has_dns_record(spec: &Spec) -> bool {
    DnsName::of(spec).is_some()
}

fn has_backup_bucket(spec: &Spec) -> bool {
    matches!(spec.backups.to, Location::Gs { .. })
}

fn uses_buckets(spec: &Spec) -> bool {
    has_backup_bucket(spec) || matches!(spec.state, Location::Gs { .. })
}

pub fn calls(spec: &Spec) -> CallTable {
    let is_managed_by_terraform = settings_match(spec, |gce| gce.common.managed_by == ManagedBy::Terraform);
    let changes = CHANGES.iter().map(|call| if is_managed_by_terraform { call.when(|_| false) } else { *call });
    let table = Vec::from_iter(READS.iter().chain(OPERATIONS).copied().chain(changes));
    CallTable::new(&table, spec)
}

/// A custom role, as `gcloud iam roles create --file` takes it.
pub fn operator_policy(spec: &Spec, project: &str) -> OperatorPolicy {
    let permissions = calls(spec).permissions();
    let mut document = "title: keelyard operator\nstage: GA\nincludedPermissions:\n".to_owned();
    for permission in &permissions {
        document += &format!("- {permission}\n");
    }
    let mut notes = vec![format!(
        "Save this as role.yaml, run `gcloud iam roles create keelyardOperator --project {project} --file role.yaml`, \
         and grant that role on the project."
    )];
    if permissions.contains("resourcemanager.projects.setIamPolicy") {
        notes.push(
            "It may change the project's IAM policy, so give it only to those who may own the project.".to_owned(),
        );
    }
    if uses_buckets(spec) {
        notes.push("For a bucket in another project, grant the `storage` permissions on that bucket.".to_owned());
    }
    if has_pre_existing_accounts(spec) {
        notes.push(
            "For a service account in another project, grant the `iam.serviceAccounts` permissions on that account."
                .to_owned(),
        );
    }
    let json = json!({"title": "keelyard operator", "stage": "GA", "includedPermissions": permissions});
    OperatorPolicy { document, json, notes }
}
