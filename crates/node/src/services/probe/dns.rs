//! Waits for cluster DNS.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use keelyard_protocol::probe::{connect_udp, receive};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

const QUERY_INTERVAL: Duration = Duration::from_millis(30);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);
const HEADER_LENGTH: usize = 12;
/// Type A, class IN.
const ADDRESS_RECORD: [u8; 4] = [0, 1, 0, 1];

/// Returns the moment `server` resolves `name` to `expected`, or fails after `deadline` with what it last saw.
///
/// Each query has a fresh socket: conntrack remembers a flow that began before kube-proxy had a rule for it.
pub async fn dns(server: SocketAddr, name: &str, expected: Ipv4Addr, deadline: Duration) -> Result<()> {
    let query = query(name)?;
    let mut pending = FuturesUnordered::new();
    let mut ticks = interval(QUERY_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut expired = std::pin::pin!(sleep(deadline));
    let mut last_seen = "no answer".to_owned();
    loop {
        tokio::select! {
            _ = ticks.tick() => pending.push(timeout(RESPONSE_TIMEOUT, send_query(server, &query))),
            Some(response) = pending.next() => match response {
                Ok(Ok(addresses)) if addresses.contains(&expected) => return Ok(()),
                Ok(Ok(addresses)) => last_seen = format!("the addresses {addresses:?}"),
                Ok(Err(error)) => last_seen = format!("{error:#}"),
                Err(_) => {}
            },
            () = &mut expired => {
                bail!("DNS at {server} did not resolve {name} to {expected} within {deadline:?}; last seen: {last_seen}")
            }
        }
    }
}

async fn send_query(server: SocketAddr, query: &[u8]) -> Result<Vec<Ipv4Addr>> {
    let socket = connect_udp(server).await?;
    socket.send(query).await?;
    let mut response = [0; 512];
    let length = receive(&socket, &mut response).await?;
    addresses(query, &response[..length])
}

fn query(name: &str) -> Result<Vec<u8>> {
    // An id, "recursion desired", and one question.
    let mut query = vec![b'k', b'y', 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.strip_suffix('.').unwrap_or(name).split('.') {
        ensure!((1..64).contains(&label.len()) && name.len() < 255, "{name:?} is not a DNS name");
        query.push(label.len() as u8);
        query.extend(label.bytes());
    }
    query.push(0);
    query.extend(ADDRESS_RECORD);
    Ok(query)
}

fn addresses(query: &[u8], response: &[u8]) -> Result<Vec<Ipv4Addr>> {
    let (head, mut records) = response.split_at_checked(query.len()).context("a truncated response")?;
    let same_question = head[HEADER_LENGTH..].eq_ignore_ascii_case(&query[HEADER_LENGTH..]);
    ensure!(head[..2] == query[..2] && head[2] & 0x80 != 0 && same_question, "a response to another query");
    match head[3] & 0x0f {
        0 => {}
        2 => bail!("SERVFAIL"),
        3 => bail!("NXDOMAIN"),
        5 => bail!("REFUSED"),
        code => bail!("response code {code}"),
    }
    let mut addresses = Vec::new();
    for _ in 0..u16::from_be_bytes([head[6], head[7]]) {
        if let Some(address) = next_record(&mut records).context("a malformed response")? {
            addresses.push(address);
        }
    }
    Ok(addresses)
}

/// Consumes one record, and returns its address if it has one.
fn next_record(rest: &mut &[u8]) -> Option<Option<Ipv4Addr>> {
    loop {
        match *rest.split_off_first()? {
            0 => break,
            // A pointer to an earlier name ends this one.
            0xc0.. => {
                rest.split_off_first()?;
                break;
            }
            length => rest.split_off(..usize::from(length))?,
        };
    }
    let fields = rest.split_off(..10)?;
    let data = rest.split_off(..usize::from(u16::from_be_bytes([fields[8], fields[9]])))?;
    if fields[..4] != ADDRESS_RECORD {
        return Some(None);
    }
    Some(<[u8; 4]>::try_from(data).ok().map(Ipv4Addr::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aliases_are_skipped_and_a_truncated_response_is_rejected() {
        let query = query("a.example.").unwrap();
        let mut response = query.clone();
        response[2] = 0x81;
        response[7] = 2;
        response.extend([0xc0, 12, 0, 5, 0, 1, 0, 0, 0, 9, 0, 4, 1, b'b', 0xc0, 14]);
        response.extend([1, b'b', 0xc0, 14, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 10, 96, 0, 1]);
        assert_eq!(addresses(&query, &response).unwrap(), [Ipv4Addr::new(10, 96, 0, 1)]);
        for length in 0..response.len() {
            assert!(addresses(&query, &response[..length]).is_err(), "{length}");
        }
    }

    #[test]
    fn an_invalid_name_is_rejected() {
        for name in ["", "a..b", &"x".repeat(64)] {
            assert!(query(name).is_err(), "{name}");
        }
    }
}
