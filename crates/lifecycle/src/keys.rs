//! The cluster's CAs and its other keys, as state stores them.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use keelyard_engine::{ClusterState, DamagedDocument, StateDocument};
use keelyard_model::node_files::encryption_config;
use keelyard_pki::{Authority, CertificateProfile, ServiceAccountKey, random};
use keelyard_protocol::backup::{BackupSecretKey, Recipient};
use keelyard_spec::{Spec, yaml};
use serde::{Deserialize, Serialize};

use crate::record::PodRanges;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    pub cluster: CaSet,
    pub etcd: CaSet,
    pub front_proxy: CaSet,
    pub rotation: Option<CaRotationStep>,
    pub service_account: ServiceAccountKey,
    /// The key that encrypts Secrets at rest: 32 bytes in base64.
    pub encryption: String,
    /// The public half of the [`BackupKey`].
    pub backup_recipient: Recipient,
    /// The text of an adopted cluster's own EncryptionConfiguration, which takes the place of `encryption`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_encryption: Option<String>,
}

impl StateDocument for Keys {
    const NAME: &'static str = "keys";
    const VERSION: u32 = 1;
    const SECRET: bool = true;
}

/// One CA and, during a rotation, its successor or predecessor.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CaSet {
    pub signer: Authority,
    also_trusted: Option<Authority>,
    /// The signer's certificate, cross-signed by its predecessor.
    /// Servers send it, so that a pod that read the old CA when it started keeps working.
    pub chain: String,
}

/// The step of a CA rotation that the nodes have, or are being given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CaRotationStep {
    TrustNew,
    SignWithNew,
    DropOld,
}

impl CaRotationStep {
    /// Returns the next step. `None` stands for the time before the first step and after the last.
    pub fn after(step: Option<Self>) -> Option<Self> {
        match step {
            None => Some(Self::TrustNew),
            Some(Self::TrustNew) => Some(Self::SignWithNew),
            Some(Self::SignWithNew) => Some(Self::DropOld),
            Some(Self::DropOld) => None,
        }
    }
}

impl CaSet {
    fn generate(name: &str) -> Result<Self> {
        Ok(Self::of(Authority::generate(name, Timestamp::now())?))
    }

    pub fn of(signer: Authority) -> Self {
        Self { signer, also_trusted: None, chain: String::new() }
    }

    /// The signer comes first, since kubeadm takes the first certificate for the one that `ca.key` belongs to.
    pub fn bundle(&self) -> String {
        [Some(&self.signer), self.also_trusted.as_ref()].into_iter().flatten().map(|ca| ca.cert.as_str()).collect()
    }

    pub fn issue(&self, profile: &CertificateProfile) -> Result<keelyard_pki::KeyPair> {
        self.signer.issue(profile, Timestamp::now())
    }

    fn take_step(&mut self, step: CaRotationStep, name: &str) -> Result<()> {
        let now = Timestamp::now();
        match (step, &mut self.also_trusted) {
            // The new CA gets its own subject, because a verifier that selects by name might try only the wrong one of
            // the two.
            (CaRotationStep::TrustNew, other) => {
                *other = Some(Authority::generate(&format!("{name}-{}", now.strftime("%Y%m%d%H%M%S")), now)?);
            }
            (CaRotationStep::SignWithNew, Some(new)) => {
                self.chain = self.signer.cross_sign(new, now)?;
                std::mem::swap(&mut self.signer, new);
            }
            (_, other) => *other = None,
        }
        Ok(())
    }
}

const NAMES: [&str; 3] = ["kubernetes", "etcd-ca", "front-proxy-ca"];

impl Keys {
    pub fn generate(backup_recipient: Recipient) -> Result<Self> {
        let [cluster, etcd, front_proxy] = NAMES.map(CaSet::generate);
        Ok(Self {
            cluster: cluster?,
            etcd: etcd?,
            front_proxy: front_proxy?,
            rotation: None,
            service_account: ServiceAccountKey::generate()?,
            encryption: BASE64_STANDARD.encode(random::bytes::<32>()?),
            backup_recipient,
            adopted_encryption: None,
        })
    }

    /// Generates keys for observing a cluster that has none yet.
    /// They get the real backup recipient when they are stored.
    pub fn provisional() -> Result<Self> {
        Self::generate(BackupSecretKey::generate().recipient())
    }

    /// Advances the rotation by one step. Every node must have the current step first.
    pub fn rotate(&mut self) -> Result<()> {
        self.rotation = CaRotationStep::after(self.rotation);
        let Some(step) = self.rotation else { return Ok(()) };
        let all = [&mut self.cluster, &mut self.etcd, &mut self.front_proxy];
        all.into_iter().zip(NAMES).try_for_each(|(trust, name)| trust.take_step(step, name))
    }

    /// The keys for a restore. The current CAs stay, because nodes and users trust them. The encryption and
    /// service-account keys come from the backup, because its Secrets and tokens depend on them.
    pub fn with_data_keys_of(&self, backup: &Self) -> Self {
        Self {
            service_account: backup.service_account.clone(),
            encryption: backup.encryption.clone(),
            adopted_encryption: backup.adopted_encryption.clone(),
            ..self.clone()
        }
    }

    pub fn has_same_data_keys(&self, other: &Self) -> bool {
        self.encryption == other.encryption
            && self.adopted_encryption == other.adopted_encryption
            && self.service_account == other.service_account
    }

    /// The text of the API servers' EncryptionConfiguration.
    pub fn encryption_config(&self, spec: &Spec) -> Result<String> {
        if let Some(own) = &self.adopted_encryption {
            return Ok(own.clone());
        }
        let mut config = encryption_config(&self.encryption);
        // The first provider encrypts and all of them decrypt, so either order can be rolled out over the other.
        if let Some(providers) = config["resources"][0]["providers"].as_array_mut()
            && !spec.kubernetes.encrypt_secrets
        {
            providers.reverse();
        }
        Ok(yaml::to_string(&config)?)
    }

    /// The error message for an initialized cluster whose keys are missing from state.
    pub fn why_missing(cluster: &str) -> String {
        format!(
            "state has lost the keys of {cluster}. Put back keys.state.json; on hosts, run `keelyard adopt`; or take \
             them from a backup: run `keelyard backup` if the cluster still runs, since a restore loses all later \
             writes, and then `keelyard restore`. If a `delete` was interrupted, run it again"
        )
    }

    /// What a backup holds besides etcd's data.
    pub fn to_backup(&self, pod_ranges: &PodRanges) -> String {
        // At the last step the keys are already final, and a restore gives them to every node, so that step is not
        // recorded.
        let keys = Self { rotation: self.rotation.filter(|step| *step != CaRotationStep::DropOld), ..self.clone() };
        serde_json::json!({"version": Self::VERSION, "keys": keys, "podRanges": pod_ranges}).to_string()
    }

    pub fn from_backup(bytes: &[u8]) -> Result<(Self, PodRanges)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Stored {
            version: u32,
            keys: serde_json::Value,
            #[serde(default)]
            pod_ranges: PodRanges,
        }
        let Stored { version, keys, pod_ranges } = serde_json::from_slice(bytes)?;
        anyhow::ensure!(version <= Self::VERSION, "a newer keelyard made this backup; restore it with that one");
        Ok((serde_json::from_value(Self::upgrade(version, keys)?)?, pod_ranges))
    }
}

/// Decrypts the backups of every cluster that has had this name, so it is kept when a cluster is deleted.
#[derive(Serialize, Deserialize)]
pub struct BackupKey {
    pub identity: String,
}

impl StateDocument for BackupKey {
    const NAME: &'static str = "backup-key";
    const VERSION: u32 = 1;
    const SECRET: bool = true;
    const OUTLIVES_CLUSTER: bool = true;
}

impl BackupKey {
    pub async fn is_readable(state: &ClusterState) -> Result<bool> {
        match state.read::<Self>().await {
            Err(error) if error.is::<DamagedDocument>() => Ok(false),
            read => Ok(read?.is_some()),
        }
    }

    /// The caller must hold the lock.
    pub async fn read_or_generate(state: &ClusterState) -> Result<BackupSecretKey> {
        if let Some(stored) = state.read::<Self>().await? {
            return stored.identity.parse();
        }
        let identity = BackupSecretKey::generate();
        state.write(&Self { identity: identity.expose() }).await?;
        Ok(identity)
    }
}

/// The keys that restores have replaced, oldest first. They decrypt the etcd data that those restores set aside.
#[derive(Default, Serialize, Deserialize)]
pub struct ReplacedKeys(Vec<ReplacedKey>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReplacedKey {
    replaced: Timestamp,
    encryption: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adopted_encryption: Option<String>,
    service_account: ServiceAccountKey,
}

impl StateDocument for ReplacedKeys {
    const NAME: &'static str = "replaced-keys";
    const VERSION: u32 = 1;
    const SECRET: bool = true;
}

impl ReplacedKeys {
    /// The caller must hold the lock.
    pub async fn add(state: &ClusterState, former: &Keys) -> Result<()> {
        let mut all: Self = state.read().await?.unwrap_or_default();
        all.0.push(ReplacedKey {
            replaced: Timestamp::now(),
            encryption: former.encryption.clone(),
            adopted_encryption: former.adopted_encryption.clone(),
            service_account: former.service_account.clone(),
        });
        state.write(&all).await
    }
}

#[cfg(test)]
mod tests {
    use keelyard_pki::Certificate;

    use super::*;

    fn accepts(verifier: &Keys, holder: &Keys) -> bool {
        let leaf =
            Certificate::from_pem(&holder.cluster.issue(&CertificateProfile::client("a", &[])).unwrap().cert).unwrap();
        Certificate::bundle_from_pem(&verifier.cluster.bundle()).unwrap().iter().any(|ca| leaf.signed_by(ca))
    }

    #[test]
    fn nodes_one_step_of_a_rotation_apart_accept_each_other_and_the_old_ca_ends_untrusted() {
        let first = Keys::generate(BackupSecretKey::generate().recipient()).unwrap();
        let mut keys = first.clone();
        for _ in 0..4 {
            let before = keys.clone();
            keys.rotate().unwrap();
            assert!(accepts(&before, &keys) && accepts(&keys, &before), "at {:?}", keys.rotation);
        }
        assert!(keys.rotation.is_none() && !accepts(&keys, &first));
        let link = Certificate::from_pem(&keys.cluster.chain).unwrap();
        assert!(link.signed_by(&first.cluster.signer.certificate().unwrap()));
    }

    #[test]
    fn secrets_are_written_as_the_spec_or_the_adopted_configuration_says() {
        let keys = Keys::provisional().unwrap();
        let writes_encrypted = |settings: &str| {
            let config = keys.encryption_config(&crate::record::tests::spec(settings)).unwrap();
            config.find("secretbox").unwrap() < config.find("identity").unwrap()
        };
        assert!(writes_encrypted("name: a"));
        assert!(!writes_encrypted("{name: a, kubernetes: {encryptSecrets: false}}"));

        let adopted = Keys { adopted_encryption: Some("theirs".into()), ..keys.clone() };
        let (from_backup, _) = Keys::from_backup(adopted.to_backup(&PodRanges::new()).as_bytes()).unwrap();
        let restored = keys.with_data_keys_of(&from_backup);
        assert_eq!(restored.encryption_config(&crate::record::tests::spec("name: a")).unwrap(), "theirs");
        assert!(!restored.has_same_data_keys(&keys));
    }

    #[test]
    fn keys_come_back_from_a_backup_unless_it_is_from_a_newer_format() {
        let keys = Keys::generate(BackupSecretKey::generate().recipient()).unwrap();
        let ranges = PodRanges::from([("a".to_owned(), "10.244.7.0/24".parse().unwrap())]);
        assert!(Keys::from_backup(keys.to_backup(&ranges).as_bytes()).unwrap() == (keys, ranges));
        let refusal = Keys::from_backup(br#"{"version": 2, "keys": {}}"#).err().unwrap();
        assert!(refusal.to_string().contains("newer keelyard"));
    }
}
