//! Encrypts secret documents with a passphrase, in the age format.

use std::collections::BTreeMap;

use age::secrecy::{ExposeSecret, SecretString};
use age::{DecryptError, scrypt};
use anyhow::{Result, anyhow, ensure};

use super::backend::blocking;
use super::files;
use super::format::{self, DamagedDocument};
use super::store::ClusterState;

/// scrypt uses 2 to the power of this many KiB of memory, which is 64 MiB.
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
        _ => DamagedDocument { address, cause: None }.into(),
    })
}

/// The names of the files that have each content.
type FilesByContent = BTreeMap<Vec<u8>, Vec<String>>;

impl ClusterState {
    /// Whether a passphrase is set, and a secret document or a copy of one is still unencrypted.
    pub async fn has_unencrypted_secrets(&self) -> Result<bool> {
        Ok(!self.secrets_to_encrypt().await?.is_empty())
    }

    /// If a passphrase is set, encrypts every unencrypted secret document and copy, and returns whether there were any.
    /// Needs the lock. The error may be a [`PassphraseError`].
    pub async fn encrypt_secrets(&self) -> Result<bool> {
        let _access = self.access.lock().await;
        let plaintext = self.secrets_to_encrypt().await?;
        if plaintext.is_empty() {
            return Ok(false);
        }
        self.check_passphrase().await?;
        for (content, names) in plaintext {
            self.put(&names, self.encrypt(content).await?).await?;
        }
        if self.store.backend.may_keep_versions() {
            self.warn(&format!(
                "if the bucket keeps versions, the earlier ones under {} still hold the keys unencrypted; delete them",
                self.address("")
            ));
        }
        Ok(true)
    }

    /// Finds the unencrypted secret files. This decrypts nothing, and without a passphrase it reads nothing.
    async fn secrets_to_encrypt(&self) -> Result<FilesByContent> {
        let mut plaintext = FilesByContent::new();
        if self.store.passphrase.as_ref().is_none_or(|passphrase| passphrase.expose_secret().is_empty()) {
            return Ok(plaintext);
        }
        let listing = self.store.backend.files(&self.name).await?;
        for document in files::documents(&listing) {
            let mut contents = Vec::new();
            for file in files::all_files_of(document).into_iter().filter(|file| listing.contains(file)) {
                if let Some(content) = self.fetch(&file).await? {
                    contents.push((file, content));
                }
            }
            // A truncated file has no readable `secret` flag, but another file of the same document may have one.
            let is_secret =
                contents.iter().any(|(_, content)| is_encrypted(content) || format::is_secret(document, content));
            if !is_secret {
                continue;
            }
            for (file, content) in contents.into_iter().filter(|(_, content)| !is_encrypted(content)) {
                plaintext.entry(content).or_default().push(file);
            }
        }
        Ok(plaintext)
    }

    /// Checks the passphrase against the encrypted files, so that a forgotten or mistyped one does not leave secrets
    /// unencrypted, or encrypted with two different passphrases.
    pub(super) async fn check_passphrase(&self) -> Result<()> {
        let listing = self.store.backend.files(&self.name).await?;
        for document in files::documents(&listing) {
            let content = self.fetch(document).await?;
            // If the user has decrypted the file by hand, its copy still has the former passphrase, so neither is
            // checked.
            if content.as_deref().is_some_and(format::is_plaintext_document) {
                continue;
            }
            let copy = files::copy_of(document);
            let mut first_error = None;
            for (file, content) in [(document, content), (&copy, self.fetch(&copy).await?)] {
                let Some(content) = content.filter(|content| is_encrypted(content)) else { continue };
                match self.decrypt(file, &content).await {
                    Ok(_) => return Ok(()),
                    Err(error) if error.is::<DamagedDocument>() => {}
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
            if let Some(error) = first_error {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Without a passphrase, returns the bytes unchanged.
    pub(super) async fn encrypt(&self, plaintext: Vec<u8>) -> Result<Vec<u8>> {
        let Some(passphrase) = self.store.passphrase.clone() else { return Ok(plaintext) };
        blocking(move || encrypt(&plaintext, passphrase)).await
    }

    /// Returns unencrypted content unchanged.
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
