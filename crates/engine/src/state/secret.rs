//! Secret documents, in the age format.

use age::secrecy::{ExposeSecret, SecretString};
use age::{DecryptError, scrypt};
use anyhow::{Result, anyhow, ensure};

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

pub(super) fn encrypt(plain: &[u8], passphrase: SecretString) -> Result<Vec<u8>> {
    ensure!(!passphrase.expose_secret().is_empty(), PassphraseError::Empty);
    let mut recipient = scrypt::Recipient::new(passphrase);
    recipient.set_work_factor(WORK_FACTOR);
    Ok(age::encrypt(&recipient, plain)?)
}

pub(super) fn decrypt(encrypted: &[u8], passphrase: Option<SecretString>, address: String) -> Result<Vec<u8>> {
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
        _ => anyhow!("{address} is damaged; put back a good copy of it"),
    })
}
