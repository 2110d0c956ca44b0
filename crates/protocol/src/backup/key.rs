//! The key pair that backups are encrypted with, in age's own notation.
#![allow(deprecated, reason = "X25519 keys are short, and every release of the age tool reads them")]

use std::fmt;
use std::str::FromStr;

use age::secrecy::ExposeSecret;
use age::x25519;
use anyhow::{Error, Result, anyhow};
use serde::{Deserialize, Serialize};

/// The secret key, which decrypts backups. It parses from the text that [`expose`](Self::expose) returns.
#[derive(Clone)]
pub struct BackupSecretKey(pub(super) x25519::Identity);

/// The public key, `age1…`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Recipient(pub(super) x25519::Recipient);

impl BackupSecretKey {
    pub fn generate() -> Self {
        Self(x25519::Identity::generate())
    }

    pub fn recipient(&self) -> Recipient {
        Recipient(self.0.to_public())
    }

    /// The secret as text, `AGE-SECRET-KEY-1…`.
    pub fn expose(&self) -> String {
        self.0.to_string().expose_secret().to_owned()
    }
}

impl fmt::Debug for BackupSecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BackupSecretKey(for {})", self.recipient())
    }
}

impl FromStr for BackupSecretKey {
    type Err = Error;

    /// Also accepts a key file with comments, as age-keygen writes it.
    fn from_str(text: &str) -> Result<Self> {
        let key = text.lines().find_map(|line| line.trim().parse().ok());
        key.map(Self).ok_or_else(|| anyhow!("this is not a backup key, which starts with AGE-SECRET-KEY-1"))
    }
}

impl FromStr for Recipient {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The text is not quoted, in case it is the secret key.
        text.trim().parse().map(Self).map_err(|_| anyhow!("this is not a public backup key, which starts with age1"))
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<String> for Recipient {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Recipient> for String {
    fn from(recipient: Recipient) -> Self {
        recipient.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_round_trip_through_text_and_no_message_shows_the_secret() {
        let identity = BackupSecretKey::generate();
        let parsed: BackupSecretKey = format!("# a comment\n{}\r\n", identity.expose()).parse().unwrap();
        assert_eq!(parsed.recipient(), identity.recipient().to_string().parse().unwrap());
        let mistaken = identity.expose().parse::<Recipient>().unwrap_err();
        assert!(!format!("{identity:?} {mistaken:?}").contains(&identity.expose()));
    }
}
