//! Moves data through a connection or onto a disk, and checks that it comes back whole.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const MEGABYTE: usize = 1 << 20;

/// Returns test data whose period is a prime, so that a lost or repeated packet changes what follows.
fn pattern() -> Vec<u8> {
    (0..=250).cycle().take(MEGABYTE).collect()
}

/// Sends data to an echo listener. It fails once nothing has come back for `stall`, however slow the link is.
pub async fn transfer(target: SocketAddr, megabytes: usize, stall: Duration) -> Result<()> {
    let connected =
        timeout(stall, TcpStream::connect(target)).await.with_context(|| format!("{target} does not answer"))?;
    let (mut reader, mut writer) = connected?.into_split();
    let pattern = pattern();
    let send = async {
        for _ in 0..megabytes {
            writer.write_all(&pattern).await?;
        }
        anyhow::Ok(())
    };
    let receive = async {
        let mut buffer = [0; 16 * 1024];
        for expected in (0..megabytes).flat_map(|_| pattern.chunks(16 * 1024)) {
            timeout(stall, reader.read_exact(&mut buffer))
                .await
                .with_context(|| format!("the data from {target} has stalled"))??;
            ensure!(buffer == expected, "the data from {target} is damaged");
        }
        Ok(())
    };
    tokio::try_join!(send, receive).map(drop)
}

pub fn write_and_read_back(path: &Path) -> Result<()> {
    let pattern = pattern();
    let mut file = fs_err::File::create_new(path)?;
    file.write_all(&pattern)?;
    file.sync_all()?;
    ensure!(fs_err::read(path)? == pattern, "{} holds other data than was written", path.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Transfers two megabytes to a listener that echoes only this many bytes.
    async fn transfer_with_echo_of(limit: u64, stall: Duration) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let echo = async {
            let (reader, mut writer) = listener.accept().await?.0.into_split();
            let mut reader = reader.take(limit);
            tokio::io::copy(&mut reader, &mut writer).await?;
            std::future::pending().await
        };
        tokio::select! {
            result = transfer(address, 2, stall) => result,
            failed = echo => failed,
        }
    }

    #[tokio::test]
    async fn a_transfer_fails_if_its_echo_stalls() {
        transfer_with_echo_of(u64::MAX, Duration::from_secs(60)).await.unwrap();
        let error = transfer_with_echo_of(1400, Duration::from_millis(500)).await.unwrap_err();
        assert!(error.to_string().contains("stalled"), "{error:#}");
    }
}
