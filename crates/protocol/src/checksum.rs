//! Verifies streams that end with the SHA-256 of their content, as etcd's snapshots and keelyard's backups do.

use std::io::{self, Write};

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

pub const LENGTH: usize = SHA256_OUTPUT_LEN;

pub struct TrailingChecksum {
    hashed: Context,
    /// The last bytes seen, which are the checksum if no more come.
    tail: Vec<u8>,
}

impl Default for TrailingChecksum {
    fn default() -> Self {
        Self::new()
    }
}

impl TrailingChecksum {
    pub fn new() -> Self {
        Self { hashed: Context::new(&SHA256), tail: Vec::new() }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        let body = self.tail.len().saturating_sub(LENGTH);
        self.hashed.update(&self.tail[..body]);
        self.tail.drain(..body);
    }

    pub fn is_valid(self) -> bool {
        self.hashed.finish().as_ref() == self.tail
    }
}

/// A writer that also passes everything that it writes to an observer, such as a digest.
pub struct Tee<W, O> {
    pub inner: W,
    pub observer: O,
}

pub trait Observer {
    fn observe(&mut self, bytes: &[u8]);
}

impl Observer for TrailingChecksum {
    fn observe(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }
}

impl Observer for Context {
    fn observe(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }
}

impl<W: Write, O: Observer> Write for Tee<W, O> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.observer.observe(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Copies a stream, and returns whether its trailing checksum is valid.
pub fn copy_checked(mut from: impl io::Read, to: impl Write) -> io::Result<bool> {
    let mut tee = Tee { inner: to, observer: TrailingChecksum::new() };
    io::copy(&mut from, &mut tee)?;
    Ok(tee.observer.is_valid())
}

/// The body, followed by its checksum.
pub fn with_checksum(body: &[u8]) -> Vec<u8> {
    [body, aws_lc_rs::digest::digest(&SHA256, body).as_ref()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_valid_for_any_chunking_and_never_for_a_truncated_stream() {
        let stream = with_checksum(&[7; 70]);
        for size in 1..=stream.len() {
            let mut checksum = TrailingChecksum::new();
            stream.chunks(size).for_each(|chunk| checksum.update(chunk));
            assert!(checksum.is_valid(), "{size}");
            assert!(!copy_checked(&stream[..size - 1], io::sink()).unwrap(), "{size}");
        }
    }
}
