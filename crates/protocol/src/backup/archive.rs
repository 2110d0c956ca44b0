//! The format of a backup file.
//!
//! ```text
//! keelyard-backup 1\n
//! the metadata, as one line of JSON\n
//! an age file, holding:
//!     the same two lines, which age authenticates
//!     the length of the keys document (8 bytes, big-endian), and the document
//!     etcd's snapshot, which ends with its own SHA-256
//! the SHA-256 of all the above (32 bytes), so that a file can be checked without the key
//! ```

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::{fmt, iter};

use age::stream::StreamWriter;
use age::{DecryptError, Decryptor, Encryptor};
use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::digest;
use fs_err::File;

use super::{BackupMetadata, BackupSecretKey, Recipient};
use crate::checksum::{self, Tee, copy_checked};
use crate::files::AtomicFile;

const MAGIC: &str = "keelyard-backup ";
const VERSION: u32 = 1;
/// The first two lines lie within this many bytes.
pub const PREAMBLE_LIMIT: u64 = 4096;
pub const DAMAGED: &str = "its checksum is wrong, so it was cut short or damaged";

/// The encrypting writer that [`begin`] returns, to which the caller writes etcd's snapshot.
pub type Writer<W> = StreamWriter<Tee<W, digest::Context>>;

pub fn begin<W: Write>(metadata: &BackupMetadata, keys: &[u8], recipient: &Recipient, out: W) -> Result<Writer<W>> {
    let preamble = format!("{MAGIC}{VERSION}\n{}\n", serde_json::to_string(metadata)?);
    ensure!(preamble.len() as u64 <= PREAMBLE_LIMIT, "the cluster's name or id is too long");
    let mut out = Tee { inner: out, observer: digest::Context::new(&digest::SHA256) };
    out.write_all(preamble.as_bytes())?;
    let mut writer = Encryptor::with_recipients(iter::once(&recipient.0 as _))?.wrap_output(out)?;
    writer.write_all(preamble.as_bytes())?;
    writer.write_all(&(keys.len() as u64).to_be_bytes())?;
    writer.write_all(keys)?;
    Ok(writer)
}

pub fn finish(writer: Writer<impl Write>) -> io::Result<()> {
    let Tee { mut inner, observer } = writer.finish()?;
    inner.write_all(observer.finish().as_ref())?;
    inner.flush()
}

pub fn read_preamble(input: impl BufRead) -> Result<BackupMetadata> {
    let mut lines = input.take(PREAMBLE_LIMIT).split(b'\n');
    let first = lines.next().transpose()?.unwrap_or_default();
    let version = str::from_utf8(&first).ok().and_then(|line| line.strip_prefix(MAGIC)?.parse::<u32>().ok());
    let version = version.context("it is not a keelyard backup")?;
    ensure!(
        version <= VERSION,
        "it has backup format {version}, and this keelyard reads up to {VERSION}: use a newer keelyard"
    );
    serde_json::from_slice(&lines.next().transpose()?.unwrap_or_default()).context("its description is damaged")
}

/// Reads a backup's metadata. This needs no key, and does not verify the file.
pub fn peek(file: &Path) -> Result<BackupMetadata> {
    read_preamble(BufReader::new(File::open(file)?)).with_context(|| unusable(file))
}

/// Verifies a backup's checksum. This needs no key.
pub fn verify(file: &Path) -> Result<BackupMetadata> {
    let metadata = peek(file)?;
    ensure!(copy_checked(File::open(file)?, io::sink())?, "{}: {DAMAGED}", unusable(file));
    Ok(metadata)
}

/// A backup's content, apart from the snapshot.
pub struct DecryptedBackup {
    pub metadata: BackupMetadata,
    pub keys: Vec<u8>,
}

impl fmt::Debug for DecryptedBackup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Opened").field("metadata", &self.metadata).finish_non_exhaustive()
    }
}

/// Decrypts a backup and verifies all of it. Only then does the snapshot appear at `snapshot_to`, with mode 0600.
pub fn open(file: &Path, identity: &BackupSecretKey, snapshot_to: Option<&Path>) -> Result<DecryptedBackup> {
    verify(file)?;
    let Some(path) = snapshot_to else { return unpack(file, identity, io::sink()).with_context(|| unusable(file)) };
    let mut staged = AtomicFile::new(path, 0o600)?;
    let opened = unpack(file, identity, &mut staged.file).with_context(|| unusable(file))?;
    staged.commit()?;
    Ok(opened)
}

fn unpack(file: &Path, identity: &BackupSecretKey, snapshot: impl Write) -> Result<DecryptedBackup> {
    let file = File::open(file)?;
    let length = file.metadata()?.len().saturating_sub(checksum::LENGTH as u64);
    let mut outer = BufReader::new(file.take(length));
    let metadata = read_preamble(&mut outer)?;
    let decrypted = Decryptor::new_buffered(outer)?.decrypt(iter::once(&identity.0 as _));
    let mut inner = BufReader::new(decrypted.map_err(|error| match error {
        DecryptError::NoMatchingKeys => {
            let cluster = &metadata.cluster;
            anyhow!("this key does not open it: use the key of the cluster {} with the id {}", cluster.name, cluster.id)
        }
        other => other.into(),
    })?);
    ensure!(read_preamble(&mut inner)? == metadata, "its description was changed after it was made");

    let mut keys_length = [0; 8];
    inner.read_exact(&mut keys_length)?;
    let mut keys = Vec::new();
    (&mut inner).take(u64::from_be_bytes(keys_length)).read_to_end(&mut keys)?;
    ensure!(copy_checked(inner, snapshot)?, "the snapshot in it is damaged");
    Ok(DecryptedBackup { metadata, keys })
}

fn unusable(file: &Path) -> String {
    format!("cannot use {}", file.display())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::backup::BackupSource;
    use crate::checksum::with_checksum;

    fn archive(identity: &BackupSecretKey, snapshot: &[u8]) -> Vec<u8> {
        let cluster = BackupSource { name: "demo".into(), id: "abc123".into(), kubernetes_version: "1.34.3".into() };
        let metadata =
            BackupMetadata { cluster, created: jiff::Timestamp::UNIX_EPOCH, etcd_version: "3".into(), revision: 9 };
        let mut bytes = Vec::new();
        let mut writer = begin(&metadata, b"the secret keys", &identity.recipient(), &mut bytes).unwrap();
        writer.write_all(snapshot).unwrap();
        finish(writer).unwrap();
        bytes
    }

    #[test]
    fn a_backup_round_trips_and_only_its_metadata_is_unencrypted() {
        let identity = BackupSecretKey::generate();
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("renamed");
        let out = directory.path().join("snapshot.db");
        let snapshot = with_checksum(&b"the secret data".repeat(5000));
        let bytes = archive(&identity, &snapshot);
        assert!(!String::from_utf8_lossy(&bytes).contains("the secret"));
        fs_err::write(&file, bytes).unwrap();

        assert_eq!(verify(&file).unwrap().cluster.id, "abc123");
        assert_eq!(open(&file, &identity, Some(&out)).unwrap().keys, b"the secret keys");
        assert_eq!(fs_err::read(&out).unwrap(), snapshot);
        assert_eq!(fs_err::metadata(&out).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause_and_unpacks_nothing() {
        let identity = BackupSecretKey::generate();
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("backup");
        let error_for = |bytes: &[u8]| {
            fs_err::write(&file, bytes).unwrap();
            let error = open(&file, &identity, Some(&directory.path().join("snapshot.db"))).unwrap_err();
            assert_eq!(fs_err::read_dir(directory.path()).unwrap().count(), 1);
            format!("{error:#}")
        };
        let good = archive(&identity, &with_checksum(b"data"));
        for position in (0..good.len()).step_by(7) {
            let mut flipped = good.clone();
            flipped[position] ^= 1;
            error_for(&flipped);
            error_for(&good[..position]);
        }
        assert!(error_for(&good[..good.len() - 1]).contains("cut short"));
        assert!(error_for(b"\x1f\x8b something else").contains("not a keelyard backup"));
        assert!(error_for(b"keelyard-backup 2\n\xff").contains("newer keelyard"));
        assert!(error_for(&archive(&BackupSecretKey::generate(), b"")).contains("the key of the cluster demo"));
        assert!(error_for(&archive(&identity, &[0; 99])).contains("snapshot in it is damaged"));

        let mut relabelled = good[..good.len() - checksum::LENGTH].to_vec();
        let id = relabelled.windows(6).position(|window| window == b"abc123").unwrap();
        relabelled[id] = b'f';
        assert!(error_for(&with_checksum(&relabelled)).contains("changed after it was made"));
    }
}
