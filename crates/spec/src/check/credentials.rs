//! Checks the cloud credentials that add-ons ask for.

use super::checker::Checker;
use crate::ProviderKind;
use crate::syntax::{is_alphanumeric_with, quoted};

pub fn check(checker: &mut Checker) {
    let spec = checker.spec;
    let provider_kind = spec.provider.kind();
    for (index, addon) in spec.addons.iter().enumerate() {
        let paths = ["cloudPermissions", "needsCloudCredentials"].map(|field| format!("addons[{index}].{field}"));
        let name = &addon.name;
        let has_permissions = !addon.cloud_permissions.is_empty();
        if addon.is_builtin() {
            if has_permissions {
                checker
                    .error(&paths[..1], format!("the built-in add-on `{name}` has its own permissions"))
                    .fix("remove these");
            }
        } else if has_permissions && !addon.needs_cloud_credentials {
            checker
                .error(&paths, format!("the add-on `{name}` has cloudPermissions, and no credentials to use them with"))
                .fix("remove `needsCloudCredentials: false`");
        } else if provider_kind == ProviderKind::Openstack && addon.needs_cloud_credentials {
            checker
                .error(&paths, format!("machines on OpenStack have no credentials that `{name}` could use"))
                .fix("remove this, and give the add-on an application credential of its own in a Secret");
        } else {
            for (position, text) in
                addon.cloud_permissions.iter().enumerate().filter(|(_, text)| !is_permission(provider_kind, text))
            {
                let example =
                    if provider_kind == ProviderKind::Aws { "route53:ListHostedZones" } else { "dns.changes.create" };
                checker
                    .error(
                        &[format!("{}[{position}]", paths[0])],
                        format!("{} is not a permission on {provider_kind}", quoted(text)),
                    )
                    .fix(format!("write one such as {example}"));
            }
        }
    }
    const ISSUER: &str = "service-account-issuer";
    if spec.uses_irsa() && spec.kubernetes.extra_args.api_server.contains_key(ISSUER) {
        let paths = [format!("kubernetes.extraArgs.apiServer.{ISSUER}"), "provider.aws.irsa".to_owned()];
        checker
            .error(&paths, format!("AWS would not trust the tokens of your {ISSUER}"))
            .fix("remove the flag, or `irsa`");
    }
}

fn is_permission(provider_kind: ProviderKind, text: &str) -> bool {
    if provider_kind != ProviderKind::Aws {
        return is_alphanumeric_with(text, "._") && text.split('.').filter(|part| !part.is_empty()).count() == 3;
    }
    let is_action = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '*');
    text.split_once(':').is_some_and(|(service, action)| is_alphanumeric_with(service, "-") && is_action(action))
}
