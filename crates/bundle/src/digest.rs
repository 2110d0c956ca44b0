//! SHA-256 of bytes and streams.

use std::fmt;
use std::io::{self, BufWriter, Read, Write};

use anyhow::{Context as _, Result, ensure};
use aws_lc_rs::digest::{Context, SHA256, digest};
use serde::{Deserialize, Serialize};

/// Large enough that system calls cost little beside hashing.
pub const BUFFER_SIZE: usize = 256 * 1024;

/// 64 lower-case hex digits, and so safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Sha256(String);

impl Sha256 {
    pub fn parse(text: &str) -> Result<Self> {
        let valid = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(valid, "{text:.80?} is not a SHA-256 digest of 64 hex digits");
        Ok(Self(text.to_ascii_lowercase()))
    }

    /// Reads the `sha256:…` form of image formats.
    pub fn parse_prefixed(text: &str) -> Result<Self> {
        Self::parse(text.strip_prefix("sha256:").with_context(|| format!("{text:.80?} is not a sha256 digest"))?)
    }

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(hex::encode(digest(&SHA256, bytes.as_ref())))
    }

    pub fn of_stream(mut reader: impl Read) -> io::Result<Self> {
        let mut writer = HashingWriter::buffered(io::sink());
        io::copy(&mut reader, &mut writer)?;
        Ok(HashingWriter::finish(writer)?.0)
    }

    pub fn prefixed(&self) -> String {
        format!("sha256:{self}")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Sha256 {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// Hashes and counts what is written through it.
pub struct HashingWriter<W> {
    inner: W,
    context: Context,
    size: u64,
}

impl<W: Write> HashingWriter<W> {
    pub fn buffered(inner: W) -> BufWriter<Self> {
        BufWriter::with_capacity(BUFFER_SIZE, Self { inner, context: Context::new(&SHA256), size: 0 })
    }

    pub fn finish(writer: BufWriter<Self>) -> io::Result<(Sha256, u64)> {
        let hashing = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok((Sha256(hex::encode(hashing.context.finish())), hashing.size))
    }
}

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.context.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
