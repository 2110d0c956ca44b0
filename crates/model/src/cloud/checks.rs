//! Refuses credentials that could not be granted.

use std::collections::BTreeMap;

use keelyard_spec::{Pool, Report, Spans};

use super::{AUTOSCALER, CloudSite, Holder, Rights, credentials, iam};
use crate::Blueprint;

pub(crate) fn run(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    let spec = blueprint.spec();
    if blueprint.has_addon(AUTOSCALER) && !spec.pools.iter().any(Pool::is_autoscaled) {
        report
            .warning(format!("{AUTOSCALER} has no pool to scale"))
            .field(spans, "addons", "")
            .fix("give a worker pool a `minCount` and a `maxCount`");
    }
    if spec.uses_irsa() {
        accounts_are_their_own(blueprint, report);
    }
    policies_fit(blueprint, spans, report);
}

fn accounts_are_their_own(blueprint: &Blueprint, report: &mut Report) {
    for (addon, objects) in blueprint.user_addons().filter(|(addon, _)| addon.needs_cloud_credentials) {
        for object in objects.iter().filter(|object| credentials::account(object) == Some("default")) {
            let message = format!(
                "{object} runs as the service account `default`, so any pod beside it would get the role of {}",
                addon.name
            );
            object.mark(report.error(message).fix("give it a ServiceAccount, and set serviceAccountName"), "");
        }
    }
}

fn policies_fit(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    let mut sizes: BTreeMap<Holder, usize> = BTreeMap::new();
    for grant in blueprint.grants(CloudSite::PLACEHOLDER_ID) {
        if let Rights::Iam(document) = grant.rights {
            *sizes.entry(grant.holder).or_default() += document.to_string().len();
        }
    }
    for (holder, size) in sizes.into_iter().filter(|(_, size)| *size > iam::ROLE_LIMIT) {
        let (whose, fix) = match &holder {
            Holder::Machines(role) => (role.as_str(), "set provider.aws.irsa, which gives each add-on its own role"),
            Holder::Accounts { addon, .. } => (addon.as_str(), "shorten its cloudPermissions, as in `s3:Get*`"),
        };
        report
            .error(format!(
                "the policies of the {whose} role have {size} characters, and IAM takes {}",
                iam::ROLE_LIMIT
            ))
            .field(spans, "addons", "")
            .fix(fix);
    }
}
