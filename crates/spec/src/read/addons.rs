//! Reads the entries of `addons`.

use super::field::Field;
use super::{grammar, monitoring};
use crate::VersionRange;
use crate::syntax::{self, InvalidValue, is_alphanumeric_with, require};
use crate::types::{Addon, AddonLocation, Helm, IgnoredWarning, Monitoring, OCI_SCHEME, Pin};

pub(super) fn read(field: &Field) -> Addon {
    field.object_or_scalar(Some("name"), |fields| {
        let name = fields.required("name", "metrics-server").parse_with(syntax::short_name).unwrap_or_default();
        let manifest = fields.get("manifest");
        let kustomize = fields.get("kustomize");
        let chart = fields.get("helm");
        let namespace_field = fields.get("namespace");
        let namespace = namespace_field.parse_with(syntax::short_name);
        let credentials_file = fields.get("credentialsFile");
        let needs_credentials = fields.get("needsCloudCredentials").boolean();
        let cloud_permissions = fields.get("cloudPermissions").list(|item| item.text()).unwrap_or_default();
        let mut addon = Addon {
            // An invalid source gets a placeholder, so that the add-on is not mistaken for a built-in one.
            manifest: manifest.node().map(|_| manifest_locator(&manifest).unwrap_or_default()),
            kustomize: kustomize.node().map(|_| kustomize.path().unwrap_or_default()),
            helm: chart.node().map(|_| helm(&chart, &name, namespace.as_deref())),
            namespace: if chart.node().is_none() { namespace } else { None },
            depends_on: fields.get("dependsOn").list(|item| item.parse_with(syntax::short_name)).unwrap_or_default(),
            credentials_file: credentials_file.path(),
            pins: fields.get("pins").list(|item| pin(&item)).unwrap_or_default(),
            needs_cloud_credentials: needs_credentials.unwrap_or(!cloud_permissions.is_empty()),
            cloud_permissions,
            ignore_warnings: fields.get("ignoreWarnings").list(|item| ignored_warning(&item)).unwrap_or_default(),
            options: None,
            name,
        };
        if addon.is_builtin() && addon.namespace.is_some() {
            namespace_field.refuse::<()>(
                "a built-in add-on has its own namespace",
                "remove it, or give the add-on a `manifest`, a `kustomize` directory or a `helm` chart",
            );
        }
        let is_remote = matches!(addon.manifest, Some(AddonLocation::Remote(_)))
            || addon.helm.as_ref().is_some_and(|helm| helm.remote().is_some());
        if addon.credentials_file.is_some() && !is_remote {
            credentials_file.warn("not used, since the add-on names no server", "remove it");
        }
        let given = fields.get("options");
        let options = monitoring::options(&given);
        if addon.is_builtin() && addon.name == Monitoring::NAME {
            addon.options = Some(options);
        } else if given.node().is_some() {
            given.refuse::<()>("only the built-in add-on `monitoring` has options", "remove them");
        }
        addon
    })
}

fn ignored_warning(field: &Field) -> Option<IgnoredWarning> {
    field.object_or_scalar(Some("warning"), |fields| {
        let warning = fields.required("warning", "blocks-drain").parse();
        let kind = fields.get("kind").text();
        let name = fields.get("name").text();
        let namespace = fields.get("namespace").parse_with(syntax::short_name);
        Some(IgnoredWarning { warning: warning?, kind, name, namespace })
    })
}

fn raw_text<'a>(field: &Field<'a>) -> &'a str {
    field.node().and_then(|node| node.as_str()).unwrap_or_default().trim()
}

fn is_url(field: &Field) -> bool {
    raw_text(field).contains("://")
}

/// Reads a URL with one of these schemes. A URL that holds a password is refused without showing its line.
fn url(field: &Field, schemes: &[&str], fix: &str) -> Option<String> {
    let (scheme, rest) = raw_text(field).split_once("://").unwrap_or(("", raw_text(field)));
    let authority = rest.split('/').next().unwrap_or_default();
    let is_valid = schemes.contains(&scheme)
        && grammar::endpoint(authority).is_ok()
        && !rest.contains(|c: char| c.is_whitespace() || c.is_control());
    let parse = |text: &str| require(is_valid, text, "a URL that keelyard can download from", fix);
    // An `@` further on is part of the path, as in `/project@v1/install.yaml`.
    let may_hold_login = authority.contains('@') || (!is_valid && rest.contains('@'));
    if may_hold_login { field.url(parse) } else { field.parse_with(parse) }
}

fn manifest_locator(field: &Field) -> Option<AddonLocation> {
    if !is_url(field) {
        return field.path().map(AddonLocation::Path);
    }
    let fix = "write the https:// or http:// URL of one file; a chart goes under `helm: {chart: …}`";
    url(field, &["https", "http"], fix).map(AddonLocation::Remote)
}

fn helm(field: &Field, addon: &str, addon_namespace: Option<&str>) -> Helm {
    field.object(|fields| {
        let chart = fields.required("chart", "./chart");
        let repository = fields.get("repository");
        let version = fields.get("version");
        let namespace = fields.get("namespace");
        let mut helm = Helm {
            chart: chart_locator(&chart, &repository).unwrap_or_default(),
            repository: repository_url(&repository),
            version: version.parse_with(|text| text.parse::<VersionRange>().map(|_| text.to_owned())),
            plain_http: fields.get("plainHTTP").boolean().unwrap_or(false),
            namespace: namespace
                .parse_with(syntax::short_name)
                .unwrap_or_else(|| addon_namespace.unwrap_or(addon).into()),
            values_files: fields.get("valuesFiles").list(|item| item.path()).unwrap_or_default(),
            values: fields.get("values").helm_values(),
        };
        if let Some(other) = addon_namespace.filter(|other| *other != helm.namespace) {
            namespace.refuse::<()>(format_args!("the add-on's own `namespace` is {other}"), "remove one of the two");
        }
        move_tag_to_version(&mut helm, &version);
        let has_versions = helm.repository.is_some() || raw_text(&chart).starts_with(OCI_SCHEME);
        let is_repository_refused = repository.node().is_some() && helm.repository.is_none();
        let is_chart_refused = helm.chart == AddonLocation::default();
        if is_repository_refused || is_chart_refused {
            helm.chart = AddonLocation::default();
        } else if helm.version.is_some() && !has_versions {
            refuse_version_of_single_chart(&version, &chart);
            helm.chart = AddonLocation::default();
        }
        helm
    })
}

fn repository_url(field: &Field) -> Option<String> {
    let fix = "write the repository's https:// or oci:// URL; `helm repo list` shows the URL behind a name";
    url(field, &["https", "http", "oci"], fix)
}

fn chart_locator(chart: &Field, repository: &Field) -> Option<AddonLocation> {
    if repository.node().is_some() {
        let may_have_path = raw_text(repository).starts_with(OCI_SCHEME);
        return chart.parse_with(|text| chart_name(text, may_have_path)).map(AddonLocation::Remote);
    }
    if !is_url(chart) {
        return chart.path().map(AddonLocation::Path);
    }
    let fix = "write oci://HOST/PATH/NAME, or the https:// URL of an archive; clone a chart that is in Git";
    let address = url(chart, &["oci", "https", "http"], fix)?;
    match address.strip_prefix(OCI_SCHEME) {
        Some(rest) if rest.contains('@') => chart.refuse(
            "a chart in a registry is chosen by its version",
            "remove the `@` and the digest, and give `version`; keelyard.lock pins the digest",
        ),
        Some(rest) if !rest.trim_end_matches('/').contains('/') => {
            chart.refuse("this names a registry, and no chart in it", "write oci://HOST/PATH/NAME")
        }
        Some(_) => Some(AddonLocation::Remote(address.trim_end_matches('/').to_owned())),
        None => Some(AddonLocation::Remote(address)),
    }
}

fn chart_name(text: &str, may_have_path: bool) -> Result<String, InvalidValue> {
    let is_name = |part: &str| is_alphanumeric_with(part, "-_.");
    if is_name(text) || (may_have_path && text.split('/').all(is_name)) {
        return Ok(text.to_owned());
    }
    let fix = match text.split_once('/') {
        Some((alias, name)) if is_name(alias) && is_name(name) => format!("write `chart: {name}`"),
        _ => "write the name alone, or remove `repository`".to_owned(),
    };
    Err(InvalidValue::new(text, "is not the name of a chart in `repository`", fix))
}

/// Helm also takes the version as a tag, as in `oci://registry.example.com/shop:1.2.0`.
fn move_tag_to_version(helm: &mut Helm, version: &Field) {
    let AddonLocation::Remote(address) = helm.chart.clone() else { return };
    let tagged = address.rsplit_once(':').filter(|(_, tag)| address.starts_with(OCI_SCHEME) && !tag.contains('/'));
    let Some((name, tag)) = tagged else { return };
    // A tag cannot hold a `+`, so Helm writes `_`.
    let tag = tag.replace('_', "+");
    helm.chart = AddonLocation::Remote(name.to_owned());
    if let Err(invalid) = tag.parse::<VersionRange>() {
        version.refuse::<()>(format_args!("the tag {}", invalid.cause), "remove the tag from `chart`");
    } else if helm.version.as_ref().is_some_and(|given| *given != tag) {
        version.refuse::<()>(format_args!("`chart` has the tag {tag}"), "remove the tag from `chart`");
    } else {
        helm.version = Some(tag);
    }
}

fn refuse_version_of_single_chart(version: &Field, chart: &Field) {
    let name = raw_text(chart).rsplit('/').next().filter(|name| is_alphanumeric_with(name, "-_")).unwrap_or("NAME");
    version.refuse::<()>(
        "only a chart in a repository or an OCI registry has versions to choose from",
        format!("for one in a repository, write `repository: URL` and `chart: {name}`; otherwise remove `version`"),
    );
}

fn pin(field: &Field) -> Option<Pin> {
    field.object(|fields| {
        let source = fields.required("source", "https://example.com/install.yaml").text();
        let requested = fields.get("requested").text();
        let version = fields.get("version").parse_with(|text| text.parse::<VersionRange>().map(|_| text.to_owned()));
        let digest = fields.required("digest", "sha256:…").parse_with(|text| {
            require(Pin::is_digest(text), text, "a digest", "write `sha256:` and the 64 digits that sha256sum prints")
        });
        Some(Pin { source: source?, requested, version, digest: digest? })
    })
}
