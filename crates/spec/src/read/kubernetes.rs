//! Reads the `kubernetes` section.

use super::field::Field;
use super::{grammar, proxy};
use crate::syntax::{self, InvalidValue};
use crate::types::*;
use crate::{release, yaml};

/// The kubelet kills the API server's pod 30 seconds after it has told it to stop.
const MAX_SHUTDOWN_SECONDS: u32 = 25;
/// A cloud's load balancer needs a few failed health checks, and then some time to act on them.
const CLOUD_SHUTDOWN_SECONDS: u32 = 20;

/// The default for a new cluster. With one API server, a load balancer has no other to send traffic to.
pub fn default_shutdown_seconds(spec: &Spec) -> Option<u32> {
    // OpenStack's health monitor only connects, so it passes for as long as the server listens.
    let checks_readiness = matches!(spec.provider.kind(), ProviderKind::Aws | ProviderKind::Gce);
    let is_balanced = checks_readiness && spec.node_count(Role::ControlPlane) > 1;
    is_balanced.then_some(CLOUD_SHUTDOWN_SECONDS)
}

pub fn read(field: &Field, provider_kind: ProviderKind, previous: Option<&Kubernetes>) -> Kubernetes {
    let default_source = BundleSource::default_for(provider_kind, field.context().arch);
    let running = previous.map(|previous| previous.version);
    field.object(|fields| {
        let source =
            fields.get("source").parse().or(previous.map(|previous| previous.source)).unwrap_or(default_source);
        let version = fields.get("version").parse_with(|text| version(text, source, running));
        let domain = fields.get("clusterDomain").parse_with(cluster_domain);
        let previous_domain = previous.map(|previous| previous.cluster_domain.clone());
        let extra_args = fields.get("extraArgs").object(|fields| ExtraArgs {
            api_server: flags(&fields.get("apiServer")),
            controller_manager: flags(&fields.get("controllerManager")),
            scheduler: flags(&fields.get("scheduler")),
            kubelet: flags(&fields.get("kubelet")),
            etcd: flags(&fields.get("etcd")),
        });
        let encrypts_by_default = previous.is_none_or(|old| old.encrypt_secrets);
        let hardens_by_default = previous.is_none_or(|old| old.hardening);
        let reserves_by_default = previous.is_none_or(|old| old.reserve_resources);
        let shutdown_seconds = fields.get("apiShutdownSeconds").number(1, MAX_SHUTDOWN_SECONDS);
        Kubernetes {
            version: version.or(running).unwrap_or(release::newest(source)),
            source,
            mirrors: fields.get("mirrors").object(|fields| Mirrors {
                files: fields.get("files").url(grammar::http_url),
                images: fields.get("images").url(grammar::registry),
            }),
            aggregation: fields.get("aggregation").boolean().unwrap_or(true),
            api_sans: fields.get("apiSANs").list(|item| item.parse_with(grammar::certificate_name)).unwrap_or_default(),
            cluster_domain: domain.or(previous_domain).unwrap_or_else(Kubernetes::default_domain),
            feature_gates: fields.get("featureGates").map(gate_name, |value| gate_value(&value)),
            merge_list_flags: merge_list_flags(&fields.get("mergeListFlags"), &extra_args, previous),
            extra_args,
            extra_files: fields.get("extraFiles").list(|item| Some(extra_file(&item))).unwrap_or_default(),
            audit: audit(&fields.get("audit")).unwrap_or(Audit::Off),
            encrypt_secrets: fields.get("encryptSecrets").boolean().unwrap_or(encrypts_by_default),
            oidc: oidc(&fields.get("oidc")),
            registries: fields.get("registries").map(registry_host, |value| Some(registry(&value))),
            proxy: proxy::read(&fields.get("proxy"), provider_kind, previous),
            hardening: fields.get("hardening").boolean().unwrap_or(hardens_by_default),
            reserve_resources: fields.get("reserveResources").boolean().unwrap_or(reserves_by_default),
            api_shutdown_seconds: shutdown_seconds.or(previous.and_then(|old| old.api_shutdown_seconds)),
        }
    })
}

/// The version that a cluster already runs is never refused, even if this keelyard no longer offers it.
fn version(text: &str, source: BundleSource, running: Option<Version>) -> Result<Version, InvalidValue> {
    let find = |source| match *syntax::version_numbers(text)? {
        [1, minor] => running.filter(|running| running.minor == minor).or(release::newest_patch(source, minor)),
        [major, minor, patch] => Some(Version::new(major, minor, patch))
            .filter(|version| Some(*version) == running || release::is_supported(source, *version)),
        _ => None,
    };
    find(source).ok_or_else(|| {
        let mut fix = format!("source `{source}` supports {}", release::supported_range(source));
        if find(BundleSource::Upstream).is_some() {
            fix += "; `source: upstream` has this version";
        }
        InvalidValue::new(text, "is not a supported Kubernetes version", fix)
    })
}

fn cluster_domain(text: &str) -> Result<String, InvalidValue> {
    // A Service's name is up to 63 + 1 + 63 + 5 characters longer than the domain, and DNS allows 253.
    const MAX_LENGTH: usize = 120;
    let domain = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let has_letters = domain.contains(|c: char| c.is_ascii_lowercase());
    let valid = domain.len() <= MAX_LENGTH && has_letters && syntax::is_dns_name(&domain);
    let fix = format!("write a DNS name of up to {MAX_LENGTH} characters, such as `cluster.local`");
    syntax::require(valid, text, "a valid domain", &fix).map(|_| domain)
}

fn gate_name(text: &str) -> Result<String, InvalidValue> {
    let fix = "write `Name: true` or `Name: false`, such as `ImageVolume: true`";
    syntax::require(syntax::is_alphanumeric_with(text, ""), text, "a feature gate's name", fix)
}

fn gate_value(field: &Field) -> Option<bool> {
    field.boolean().or_else(|| field.refuse("the feature gate has no value", "write `true` or `false`"))
}

/// The first release let list flags replace keelyard's own lists, and stored no `mergeListFlags`. A cluster that was
/// applied that way stays so, since merging would restart its control plane with other settings.
fn merge_list_flags(field: &Field, extra_args: &ExtraArgs, previous: Option<&Kubernetes>) -> Option<bool> {
    let default = match previous.filter(|previous| previous.extra_args.has_list_flags()) {
        Some(previous) => previous.merge_list_flags,
        None => Some(true),
    };
    let default = if extra_args.has_list_flags() { default } else { None };
    field.boolean().or(default)
}

/// `_default` is containerd's own name for `*`.
fn registry_host(text: &str) -> Result<String, InvalidValue> {
    if text == ANY_REGISTRY || text == "_default" { Ok(ANY_REGISTRY.to_owned()) } else { grammar::endpoint(text) }
}

fn flags(field: &Field) -> Flags {
    Flags(field.map(grammar::flag_name, |values| {
        let given = values.list(|value| value.node().and_then(|_| value.parse_verbatim(grammar::free_text)));
        given.filter(|given| !given.is_empty()).or_else(|| {
            values.refuse("the flag has no value", "write `true` for a boolean flag, or `\"\"` for an empty value")
        })
    }))
}

fn extra_file(field: &Field) -> ExtraFile {
    field.object(|fields| ExtraFile {
        path: fields
            .required("path", "/etc/kubernetes/extra/ca.pem")
            .parse_with(grammar::node_path)
            .unwrap_or_default(),
        from: fields.required("from", "./ca.pem").path().unwrap_or_default(),
    })
}

fn audit(field: &Field) -> Option<Audit> {
    match field.parse_with(|text| Ok(yaml::boolean(&text.to_ascii_lowercase())))? {
        Some(true) => Some(Audit::On),
        Some(false) => Some(Audit::Off),
        None => field.path().map(Audit::Policy),
    }
}

fn oidc(field: &Field) -> Option<Oidc> {
    field.node()?;
    Some(field.object(|fields| Oidc {
        issuer: fields.required("issuer", "https://login.example.com").url(grammar::https_url).unwrap_or_default(),
        client_id: fields.required("clientId", "kubernetes").text().unwrap_or_default(),
        username_claim: fields.get("usernameClaim").text(),
        groups_claim: fields.get("groupsClaim").text(),
    }))
}

fn registry(field: &Field) -> Registry {
    field.object(|fields| Registry {
        mirror: fields.get("mirror").url(grammar::registry_url),
        ca_file: fields.get("caFile").path(),
        credentials_file: fields.get("credentialsFile").path(),
    })
}
