//! Reads and replaces certificates in the forms in which the phases write them.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_model::node_files::paths;
use keelyard_pki::{Certificate, KeyPair, Kubeconfig, KubeconfigCredentials, RenewalUrgency};

use crate::machine::disk::Disk;
use crate::machine::files::SECRET;

const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----\n";

#[derive(Clone, Debug)]
pub enum CertificateFile {
    /// The path without `.crt` and `.key`.
    Pair(String),
    Kubeconfig(String),
    KubeletClient,
}

impl CertificateFile {
    pub fn kubelet_serving() -> Self {
        Self::Pair(paths::KUBELET_CERT.trim_end_matches(".crt").to_owned())
    }

    /// Returns `None` if the file is missing or damaged. Only `keelyard apply` can recreate it then.
    pub fn read(&self) -> Option<InstalledCertificate> {
        let text = |path: &str| std::fs::read_to_string(path).ok();
        let pair = match self {
            Self::Pair(stem) => {
                let key = text(&format!("{stem}.key")).unwrap_or_default();
                KeyPair { cert: text(&format!("{stem}.crt"))?, key }
            }
            Self::Kubeconfig(path) => Kubeconfig::parse(&text(path)?).ok()?.embedded_client()?.clone(),
            Self::KubeletClient => KeyPair::from_combined(&text(paths::KUBELET_CLIENT)?).ok()?,
        };
        let certificate = Certificate::from_pem(&pair.cert).ok()?;
        Some(InstalledCertificate { has_its_key: certificate.matches_key(&pair.key), certificate })
    }

    /// Replaces the certificate and key. The rest of the file stays as it is, so that a later `plan` finds no
    /// difference.
    pub fn replace(&self, disk: &mut Disk, pair: KeyPair) -> Result<()> {
        match self {
            Self::Pair(stem) => {
                let path = format!("{stem}.crt");
                let present = fs_err::read_to_string(&path)?;
                let mode = fs_err::metadata(&path)?.permissions().mode() & 0o7777;
                // After a rotation of the CAs, a server's own certificate is followed by a cross-signed CA.
                let chain = present.split_once(END_OF_CERTIFICATE).map_or("", |(_, rest)| rest);
                let cert = Certificate::from_pem(&pair.cert)?.to_pem() + chain;
                disk.put(format!("{stem}.key"), &pair.key, SECRET)?;
                disk.put(path, cert, mode)?;
            }
            Self::Kubeconfig(path) => {
                let present = Kubeconfig::parse(&fs_err::read_to_string(path)?);
                let present = present.with_context(|| format!("cannot use {path}"))?;
                disk.put(
                    path,
                    Kubeconfig { credentials: KubeconfigCredentials::Embedded(pair), ..present }.render(),
                    SECRET,
                )?;
            }
            Self::KubeletClient => {
                disk.put(paths::KUBELET_RENEWED_CLIENT, pair.combined(), SECRET)?;
                disk.link(paths::KUBELET_CLIENT, paths::KUBELET_RENEWED_CLIENT)?;
            }
        }
        Ok(())
    }
}

pub struct InstalledCertificate {
    pub certificate: Certificate,
    /// This is false if the power was cut between writing the key and the certificate.
    has_its_key: bool,
}

impl InstalledCertificate {
    pub fn urgency(&self, lifetime: Duration, ca: &Certificate, now: Timestamp) -> RenewalUrgency {
        if self.has_its_key { self.certificate.renewal_urgency(lifetime, ca, now) } else { RenewalUrgency::Invalid }
    }
}

#[cfg(test)]
mod tests {
    use keelyard_pki::{Authority, CertificateProfile, replacement_reason};

    use super::*;
    use crate::machine::gate::Gate;

    const LIFETIME: Duration = Duration::from_hours(24);

    #[test]
    fn a_renewed_file_is_what_the_phases_would_have_written() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| format!("{}/{name}", directory.path().display());
        let mut disk = Disk::with_state_in(&directory.path().join("state"), Gate::Open).unwrap();
        let now = Timestamp::now();
        let ca = Authority::generate("ca", now).unwrap();
        let profile = CertificateProfile::peer("member", vec!["a.example".into()], vec![[192, 0, 2, 1].into()]);
        let old = ca.issue(&profile, now).unwrap();
        let kubeconfig = |pair| Kubeconfig::embedded("demo", "https://192.0.2.1", &ca.cert, "admin", pair).render();
        disk.put(path("server.crt"), old.cert.clone() + &ca.cert, 0o640).unwrap();
        disk.put(path("server.key"), &old.key, SECRET).unwrap();
        disk.put(path("admin.conf"), kubeconfig(old.clone()), SECRET).unwrap();

        let pair = CertificateFile::Pair(path("server"));
        let new = ca.issue(&pair.read().unwrap().certificate.profile(), now).unwrap();
        assert_eq!(replacement_reason(&new, &old, &ca.cert, now), None);
        pair.replace(&mut disk, new.clone()).unwrap();
        CertificateFile::Kubeconfig(path("admin.conf")).replace(&mut disk, new.clone()).unwrap();
        assert_eq!(disk.put(path("server.crt"), new.cert.clone() + &ca.cert, 0o640).unwrap(), None);
        assert_eq!(disk.put(path("admin.conf"), kubeconfig(new), SECRET).unwrap(), None);

        let urgency = || pair.read().unwrap().urgency(LIFETIME, &ca.certificate().unwrap(), now);
        assert_eq!(urgency(), RenewalUrgency::NotDue);
        disk.put(path("server.key"), &old.key, SECRET).unwrap();
        assert_eq!(urgency(), RenewalUrgency::Invalid, "the power was cut between the key and the certificate");
    }
}
