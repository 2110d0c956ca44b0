//! What a build of keelyard can lack: a cloud whose cargo feature was off, or the local provider outside Linux.
//!
//! Such a build still checks and renders every spec. It refuses only to act on one.

use keelyard_spec::{Location, ProviderKind, Report, Spans, Spec};

use crate::Refused;

fn has(provider: ProviderKind) -> bool {
    match provider {
        ProviderKind::Local => cfg!(target_os = "linux"),
        ProviderKind::Hosts => true,
        ProviderKind::Aws => cfg!(feature = "aws"),
        ProviderKind::Gce => cfg!(feature = "gce"),
        ProviderKind::Openstack => cfg!(feature = "openstack"),
    }
}

/// A cloud's buckets come with its provider.
fn cloud_of(location: &Location) -> Option<ProviderKind> {
    match location {
        Location::Directory(_) => None,
        Location::S3 { .. } => Some(ProviderKind::Aws),
        Location::Gs { .. } => Some(ProviderKind::Gce),
    }
}

/// Why `subject` cannot be used without the provider. Each cloud's feature has the provider's name.
fn cause(subject: &str, provider: ProviderKind) -> String {
    match provider {
        ProviderKind::Local => format!("{subject} needs Linux, since its nodes are containers on this machine"),
        cloud => format!("{subject} needs the cargo feature `{cloud}`, and this keelyard was built without it"),
    }
}

fn fix(provider: ProviderKind) -> &'static str {
    match provider {
        ProviderKind::Local => "run keelyard in a Linux virtual machine, or use the provider `hosts` or a cloud",
        _ => {
            "install keelyard from its .deb or tar archive, or run `cargo install --locked --path crates/keelyard` in \
             its source; both have every cloud"
        }
    }
}

/// The error for a provider that this build lacks.
pub fn missing_provider(provider: ProviderKind) -> anyhow::Error {
    let cause = cause(&format!("the provider {provider}"), provider);
    Refused(format!("{cause}; {}", fix(provider))).into()
}

/// The error for a bucket of a cloud that this build lacks.
pub fn missing_bucket(url: &str, cloud: ProviderKind) -> anyhow::Error {
    Refused(format!("{}; {}", cause(url, cloud), fix(cloud))).into()
}

/// Keeps a cluster's nodes from getting a keelyard-node that cannot write their backups.
pub fn require_backup_support(spec: &Spec) -> anyhow::Result<()> {
    match cloud_of(&spec.backups.to) {
        Some(cloud) if !has(cloud) => Err(missing_bucket(&spec.backups.to.to_string(), cloud)),
        _ => Ok(()),
    }
}

/// Reports the fields of a spec that this build cannot act on.
pub fn check(spec: &Spec, spans: &Spans, report: &mut Report) {
    let provider = spec.provider.kind();
    if !has(provider) {
        let cause = cause(&format!("the provider {provider}"), provider);
        report.error(cause).field(spans, "provider", "").fix(fix(provider));
    }
    // The nodes write the backups, with the keelyard-node of this same build.
    let backups = &spec.backups.to;
    if let Some(cloud) = cloud_of(backups)
        && !has(cloud)
    {
        report.error(cause(&backups.to_string(), cloud)).field(spans, "backups.to", "").fix(fix(cloud));
    }
}
