//! Writes certificates and kubeconfigs. A certificate that is still valid is kept, so that nothing restarts.

use anyhow::Result;
use jiff::Timestamp;
use keelyard_engine::FieldChange;
use keelyard_model::node_files::paths;
use keelyard_pki::{Certificate, KeyPair, Kubeconfig, replacement_reason};
use keelyard_protocol::{CredentialForm, LeafCertificate, Phase};

use super::run::PhaseRun;
use crate::machine::files::{PUBLIC, SECRET};

pub fn write(run: &mut PhaseRun, group: Phase) -> Result<()> {
    let setup = run.setup;
    let phases = run.phases.only(&[group]);
    for credential in setup.credentials.iter().filter(|credential| phases.has(credential.phase)) {
        run.phase = credential.phase;
        match &credential.form {
            CredentialForm::File { path, text, secret } => {
                run.put(path, text, if *secret { SECRET } else { PUBLIC })?
            }
            CredentialForm::Pair { stem, leaf } => {
                let cert_path = format!("{stem}.crt");
                let key_path = format!("{stem}.key");
                let existing = run.disk.text(&cert_path)?.zip(run.disk.text(&key_path)?);
                let (pair, why) = choose(run, existing.map(|(cert, key)| KeyPair { cert, key }), leaf);
                let cert = Certificate::from_pem(&pair.cert)?.to_pem() + &leaf.chain;
                let key_action = run.disk.put(&key_path, &pair.key, SECRET)?;
                let action = run.disk.put(&cert_path, cert, PUBLIC)?.or(key_action);
                run.record_change(action, "certificate", &cert_path, why);
            }
            CredentialForm::Kubeconfig { path, cluster, server, user, trust, leaf } => {
                let existing = run.disk.text(path)?.and_then(|text| Kubeconfig::parse(&text).ok());
                let (pair, why) = choose(run, existing.and_then(|file| file.embedded_client().cloned()), leaf);
                let kubeconfig = Kubeconfig::embedded(cluster, server, trust, user, pair);
                let action = run.disk.put(path, kubeconfig.render(), SECRET)?;
                run.record_change(action, "kubeconfig", path, why);
            }
            CredentialForm::KubeletClient { leaf } => {
                let existing =
                    run.disk.text(paths::KUBELET_CLIENT)?.and_then(|text| KeyPair::from_combined(&text).ok());
                let (pair, why) = choose(run, existing, leaf);
                if pair.cert == leaf.pair.cert {
                    let action = run.disk.put(paths::KUBELET_FIRST_CLIENT, pair.combined(), SECRET)?;
                    run.disk.link(paths::KUBELET_CLIENT, paths::KUBELET_FIRST_CLIENT)?;
                    run.record_change(action, "certificate", paths::KUBELET_CLIENT, why);
                }
            }
        }
    }
    Ok(())
}

/// Returns the pair to use and, if that is the new one, the reason for replacing the existing one.
fn choose(run: &PhaseRun, existing: Option<KeyPair>, fresh: &LeafCertificate) -> (KeyPair, Vec<FieldChange>) {
    let Some(existing) = existing else { return (fresh.pair.clone(), Vec::new()) };
    let issued = Certificate::from_pem(&existing.cert).ok().map(|cert| cert.issued_at());
    let is_rotated = issued.zip(run.setup.issued_after).is_some_and(|(issued, limit)| issued < limit);
    let why = match replacement_reason(&existing, &fresh.pair, &fresh.signer, Timestamp::now()) {
        Some(reason) => reason.to_string(),
        None if is_rotated => "due for rotation".to_owned(),
        None => return (existing, Vec::new()),
    };
    (fresh.pair.clone(), vec![FieldChange::new("certificate", why, "renewed")])
}
