//! The resolver of the machines and of the user. It knows the balancers, the machines and the test's own names.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use tokio::net::UdpSocket;

use super::METADATA;
use super::shared::Shared;
use crate::mutex::lock;

const HEADER: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];
const NO_SUCH_NAME: u8 = 3;

pub async fn run(shared: Arc<Shared>, socket: std::net::UdpSocket) -> Result<()> {
    socket.set_nonblocking(true)?;
    let socket = UdpSocket::from_std(socket)?;
    let mut query = [0; 1500];
    loop {
        let (length, client) = socket.recv_from(&mut query).await?;
        if let Some(reply) = answer(&query[..length], |name| find(&shared, name)) {
            // The client's machine may be gone.
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

pub fn resolv_conf() -> String {
    format!("nameserver {METADATA}\n")
}

fn find(shared: &Shared, name: &str) -> Option<Ipv4Addr> {
    let view = shared.view();
    let is_name = |known: &str| known.eq_ignore_ascii_case(name);
    let balancer = view.balancers.iter().find(|balancer| balancer.name.as_deref().is_some_and(is_name));
    let is_named = |full: &str| is_name(full) || full.split('.').next().is_some_and(is_name);
    let instance = view.instances.iter().find(|instance| is_named(&instance.hostname));
    let added = lock(&shared.names).get(&name.to_ascii_lowercase()).copied();
    added.or(balancer.map(|balancer| *balancer.address.ip())).or(instance.map(|instance| instance.address))
}

fn answer(query: &[u8], find: impl Fn(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    let mut labels = Vec::new();
    let mut at = HEADER;
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(str::from_utf8(query.get(at + 1..=at + length)?).ok()?);
        at += length + 1;
    }
    let question = query.get(HEADER..at + 5)?;
    let found = find(&labels.join("."));
    let address = if query[at + 1..at + 3] == TYPE_A { found } else { None };
    let code = if found.is_some() { 0 } else { NO_SUCH_NAME };
    let header = [query[0], query[1], 0x85, 0x80 | code, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
    // The question's name, type A, class IN, five seconds to live, and four bytes.
    let record = address.map(|address| [&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 5, 0, 4][..], &address.octets()].concat());
    Some([&header[..], question, &record.unwrap_or_default()].concat())
}
