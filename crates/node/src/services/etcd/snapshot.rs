//! Streams a snapshot out of etcd.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::Client;
use super::gateway::{Failure, send, unanswered};
use crate::services::checksum::TrailingChecksum;

impl Client {
    /// Writes a snapshot of the member at `endpoint`, as `etcdctl snapshot save` would, and returns its size.
    ///
    /// The checksum comes last, so what was written is worthless unless this succeeds.
    pub async fn snapshot(&self, endpoint: &str, out: &mut impl Write) -> Result<u64> {
        let mut response = send(endpoint, self.post(endpoint, "maintenance/snapshot").body("{}")).await?;
        let mut decoder = Decoder::new();
        let failed = || format!("cannot take a snapshot of etcd at {endpoint}");
        while let Some(chunk) = response.chunk().await.map_err(|error| unanswered(endpoint, error))? {
            decoder.feed(&chunk, out).with_context(failed)?;
        }
        decoder.finish().with_context(failed)
    }
}

/// The gateway sends one JSON message a line.
struct Decoder {
    line: Vec<u8>,
    checksum: TrailingChecksum,
    size: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Message {
    Result {
        #[serde(default)]
        blob: String,
    },
    Error(Failure),
}

impl Decoder {
    fn new() -> Self {
        Self { line: Vec::new(), checksum: TrailingChecksum::new(), size: 0 }
    }

    fn feed(&mut self, chunk: &[u8], out: &mut impl Write) -> Result<()> {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let bytes = decode(&self.line)?;
                self.line.clear();
                self.checksum.update(&bytes);
                self.size += bytes.len() as u64;
                out.write_all(&bytes)?;
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<u64> {
        // etcd 3.5 ends an error with no newline.
        if let Ok(Message::Error(failure)) = serde_json::from_slice(&self.line) {
            bail!(failure.message);
        }
        ensure!(self.checksum.holds(), "its checksum is wrong, so it was cut short or damaged");
        Ok(self.size)
    }
}

fn decode(line: &[u8]) -> Result<Vec<u8>> {
    match serde_json::from_slice(line)? {
        Message::Result { blob } => Ok(BASE64_STANDARD.decode(blob)?),
        Message::Error(failure) => bail!(failure.message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::services::checksum::with_checksum;

    fn lines(bytes: &[u8]) -> String {
        bytes
            .chunks(50)
            .map(|blob| format!("{{\"result\":{{\"blob\":\"{}\"}}}}\n", BASE64_STANDARD.encode(blob)))
            .collect()
    }

    fn decoded(stream: &str) -> Result<Vec<u8>> {
        let (mut decoder, mut out) = (Decoder::new(), Vec::new());
        stream.as_bytes().chunks(7).try_for_each(|chunk| decoder.feed(chunk, &mut out))?;
        decoder.finish().map(|_| out)
    }

    #[test]
    fn only_a_whole_snapshot_is_accepted() {
        let snapshot = with_checksum(&[3; 200]);
        assert_eq!(decoded(&lines(&snapshot)).unwrap(), snapshot);
        assert!(decoded(&lines(&snapshot[..200])).unwrap_err().to_string().contains("checksum"));
        for end in ["", "\n"] {
            let broken = lines(&snapshot[..100]) + r#"{"error":{"grpc_code":14,"message":"server stopped"}}"# + end;
            assert_eq!(decoded(&broken).unwrap_err().to_string(), "server stopped");
        }
    }
}
