//! Secret documents, in the age format.

use std::collections::BTreeMap;

use age::secrecy::{ExposeSecret, SecretString};
use age::{DecryptError, scrypt};
use anyhow::{Result, anyhow, ensure};

use super::format::{self, Damaged};
use super::{ClusterState, blocking, copies};

/// scrypt takes 2 to this power KiB of memory: 64 MiB.
const WORK_FACTOR: u8 = 16;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PassphraseError {
    #[error("{0} is encrypted; set KEELYARD_PASSPHRASE to its passphrase")]
    Missing(String),
    #[error("KEELYARD_PASSPHRASE is not the passphrase that {0} was encrypted with")]
    Wrong(String),
    #[error("KEELYARD_PASSPHRASE is set but empty; give it a value, or unset it to keep keys unencrypted")]
    Empty,
}

pub(super) fn is_encrypted(bytes: &[u8]) -> bool {
    bytes.starts_with(b"age-encryption.org/")
}

fn encrypt(plain: &[u8], passphrase: SecretString) -> Result<Vec<u8>> {
    ensure!(!passphrase.expose_secret().is_empty(), PassphraseError::Empty);
    let mut recipient = scrypt::Recipient::new(passphrase);
    recipient.set_work_factor(WORK_FACTOR);
    Ok(age::encrypt(&recipient, plain)?)
}

fn decrypt(encrypted: &[u8], passphrase: Option<SecretString>, address: String) -> Result<Vec<u8>> {
    let Some(passphrase) = passphrase.filter(|passphrase| !passphrase.expose_secret().is_empty()) else {
        return Err(PassphraseError::Missing(address).into());
    };
    let mut identity = scrypt::Identity::new(passphrase);
    identity.set_max_work_factor(WORK_FACTOR);
    age::decrypt(&identity, encrypted).map_err(|error| match error {
        DecryptError::DecryptionFailed | DecryptError::KeyDecryptionFailed => PassphraseError::Wrong(address).into(),
        DecryptError::ExcessiveWork { .. } | DecryptError::NoMatchingKeys | DecryptError::UnknownFormat => {
            anyhow!("{address} was not encrypted by this keelyard; replace it with the output of `age --decrypt`")
        }
        _ => Damaged { address, cause: None }.into(),
    })
}

/// The names of the files that have each content.
type FilesByContent = BTreeMap<Vec<u8>, Vec<String>>;

impl ClusterState {
    /// Whether there is a passphrase, and a secret document or a copy of one is in the clear.
    pub async fn has_unencrypted_secrets(&self) -> Result<bool> {
        Ok(!self.secrets_to_encrypt().await?.is_empty())
    }

    /// With a passphrase, encrypts every secret document and copy that is in the clear, and says whether there was any.
    /// Needs the lock. The error may be a [`PassphraseError`].
    pub async fn encrypt_secrets(&self) -> Result<bool> {
        let _access = self.access.lock().await;
        let clear = self.secrets_to_encrypt().await?;
        if clear.is_empty() {
            return Ok(false);
        }
        self.check_passphrase().await?;
        for (content, files) in clear {
            self.put(&files, self.encrypt(content).await?).await?;
        }
        if self.store.backend.may_keep_versions() {
            self.warn(&format!(
                "if the bucket keeps versions, the earlier ones under {} still hold the keys unencrypted; delete them",
                self.address("")
            ));
        }
        Ok(true)
    }

    /// It decrypts nothing, and without a passphrase it reads nothing.
    async fn secrets_to_encrypt(&self) -> Result<FilesByContent> {
        let mut clear = FilesByContent::new();
        if self.store.passphrase.as_ref().is_none_or(|passphrase| passphrase.expose_secret().is_empty()) {
            return Ok(clear);
        }
        let listing = self.store.backend.files(&self.name).await?;
        for document in copies::documents(&listing) {
            let mut found = Vec::new();
            for file in copies::all_files_of(document).into_iter().filter(|file| listing.contains(file)) {
                found.extend(self.fetch(&file).await?.map(|content| (file, content)));
            }
            // A file that is cut short has no readable mark, but another of the same document may.
            let is_secret =
                found.iter().any(|(_, content)| is_encrypted(content) || format::is_secret(document, content));
            if !is_secret {
                continue;
            }
            for (file, content) in found.into_iter().filter(|(_, content)| !is_encrypted(content)) {
                clear.entry(content).or_default().push(file);
            }
        }
        Ok(clear)
    }

    /// Keeps a forgotten or mistyped passphrase from leaving secrets in the open, or under two passphrases.
    pub(super) async fn check_passphrase(&self) -> Result<()> {
        let listing = self.store.backend.files(&self.name).await?;
        for document in copies::documents(&listing) {
            let content = self.fetch(document).await?;
            // The copy of a file that the user has decrypted by hand is still under the former passphrase.
            if content.as_deref().is_some_and(format::is_clear_document) {
                continue;
            }
            let copy = copies::copy_of(document);
            let mut refusal = None;
            for (file, content) in [(document, content), (&copy, self.fetch(&copy).await?)] {
                let Some(content) = content.filter(|content| is_encrypted(content)) else { continue };
                match self.decrypt(file, &content).await {
                    Ok(_) => return Ok(()),
                    Err(error) if error.is::<Damaged>() => {}
                    Err(error) => refusal = refusal.or(Some(error)),
                }
            }
            if let Some(refusal) = refusal {
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Without a passphrase, the bytes stay as they are.
    pub(super) async fn encrypt(&self, clear: Vec<u8>) -> Result<Vec<u8>> {
        let Some(passphrase) = self.store.passphrase.clone() else { return Ok(clear) };
        blocking(move || encrypt(&clear, passphrase)).await
    }

    /// Content that is not encrypted stays as it is.
    pub(super) async fn decrypt(&self, file: &str, content: &[u8]) -> Result<Vec<u8>> {
        let content = content.to_vec();
        if !is_encrypted(&content) {
            return Ok(content);
        }
        let address = self.address(file);
        let passphrase = self.store.passphrase.clone();
        blocking(move || decrypt(&content, passphrase, address)).await
    }
}
