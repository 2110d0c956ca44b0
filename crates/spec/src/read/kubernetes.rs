//! The `kubernetes` section.

use super::field::Field;
use super::grammar;
use crate::syntax::{self, Invalid};
use crate::types::*;
use crate::{release, yaml};

pub fn read(field: &Field, on: ProviderKind, previous: Option<&Kubernetes>) -> Kubernetes {
    let usual_source = Source::default_for(on);
    let running = previous.map(|previous| previous.version);
    field.object(|fields| {
        let source = fields.get("source").parse().or(previous.map(|previous| previous.source)).unwrap_or(usual_source);
        let version = fields.get("version").with(|text| version(text, source, running));
        Kubernetes {
            version: version.or(running).unwrap_or(release::newest(source)),
            source,
            mirrors: fields.get("mirrors").object(|fields| Mirrors {
                files: fields.get("files").url(grammar::http_url),
                images: fields.get("images").url(grammar::registry),
            }),
            aggregation: fields.get("aggregation").switch().unwrap_or(true),
            api_sans: fields.get("apiSANs").list(|item| item.with(grammar::certificate_name)).unwrap_or_default(),
            extra_args: fields.get("extraArgs").object(|fields| ExtraArgs {
                api_server: flags(&fields.get("apiServer")),
                controller_manager: flags(&fields.get("controllerManager")),
                scheduler: flags(&fields.get("scheduler")),
                kubelet: flags(&fields.get("kubelet")),
                etcd: flags(&fields.get("etcd")),
            }),
            extra_files: fields.get("extraFiles").list(|item| Some(extra_file(&item))).unwrap_or_default(),
            audit: audit(&fields.get("audit")).unwrap_or(Audit::Off),
            oidc: oidc(&fields.get("oidc")),
            registries: fields.get("registries").map(grammar::endpoint, |value| Some(registry(&value))),
        }
    })
}

/// The version that a cluster already runs is never refused, even if this keelyard no longer offers it.
fn version(text: &str, source: Source, running: Option<Version>) -> Result<Version, Invalid> {
    let find = |source| match *syntax::version_numbers(text)? {
        [1, minor] => running.filter(|running| running.minor == minor).or(release::newest_patch(source, minor)),
        [major, minor, patch] => Some(Version::new(major, minor, patch))
            .filter(|version| Some(*version) == running || release::is_supported(source, *version)),
        _ => None,
    };
    find(source).ok_or_else(|| {
        let mut fix = format!("source `{source}` supports {}", release::supported_range(source));
        if find(Source::Upstream).is_some() {
            fix += "; `source: upstream` has this version";
        }
        Invalid::new(text, "is not a supported Kubernetes version", fix)
    })
}

fn flags(field: &Field) -> Flags {
    Flags(field.map(grammar::flag_name, |values| {
        let given = values.list(|value| value.node().and_then(|_| value.exact(grammar::free_text)));
        given.filter(|given| !given.is_empty()).or_else(|| {
            values.refuse("the flag has no value", "write `true` for a switch, or `\"\"` for an empty value")
        })
    }))
}

fn extra_file(field: &Field) -> ExtraFile {
    field.object(|fields| ExtraFile {
        path: fields.required("path", "/etc/kubernetes/extra/ca.pem").with(grammar::node_path).unwrap_or_default(),
        from: fields.required("from", "./ca.pem").path().unwrap_or_default(),
    })
}

fn audit(field: &Field) -> Option<Audit> {
    match field.with(|text| Ok(yaml::boolean(&text.to_ascii_lowercase())))? {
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
