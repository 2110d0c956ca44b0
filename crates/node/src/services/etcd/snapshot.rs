//! Streams a snapshot out of etcd.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_protocol::checksum::TrailingChecksum;
use serde::Deserialize;
use tokio::time::timeout;

use super::gateway::{Client, GrpcError, send, transport_error};

/// A snapshot may take long, but may not stall.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

impl Client {
    /// Writes a snapshot of the member at `endpoint`, as `etcdctl snapshot save` would, and returns its size.
    ///
    /// The checksum comes last, so what was written is worthless unless this succeeds.
    pub async fn snapshot(&self, endpoint: &str, out: &mut impl Write) -> Result<u64> {
        let failed = || format!("cannot take a snapshot of etcd at {endpoint}");
        let stalled = || format!("etcd at {endpoint} has sent nothing for {STALL_TIMEOUT:?}");
        let request = self.post(endpoint, "maintenance/snapshot").body("{}");
        let mut response = timeout(STALL_TIMEOUT, send(endpoint, request)).await.with_context(stalled)??;
        let mut decoder = Decoder::new();
        loop {
            let next = timeout(STALL_TIMEOUT, response.chunk()).await.with_context(stalled)?;
            let Some(chunk) = next.map_err(|error| transport_error(endpoint, error))? else { break };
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
    Error(GrpcError),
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
        ensure!(self.checksum.is_valid(), "its checksum is wrong, so it was cut short or damaged");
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
    use keelyard_protocol::checksum::with_checksum;

    fn lines(bytes: &[u8]) -> String {
        bytes
            .chunks(50)
            .map(|blob| format!("{{\"result\":{{\"blob\":\"{}\"}}}}\n", BASE64_STANDARD.encode(blob)))
            .collect()
    }

    fn decoded(stream: &str) -> Result<Vec<u8>> {
        let mut decoder = Decoder::new();
        let mut out = Vec::new();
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
