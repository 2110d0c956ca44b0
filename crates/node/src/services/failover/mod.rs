//! Floating addresses, each held by one node at a time. Moving one needs only the link between the nodes.

mod arp;
mod election;
mod heartbeat;
mod links;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep_until, timeout_at};

use arp::ArpSocket;
use election::Election;
pub use election::{Candidacy, rank};
use heartbeat::HeartbeatSocket;
pub use links::Links;

/// No machine has this address, and it is never announced. Holding it makes a node the leader of its peers.
pub const LEADERSHIP: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

const TICK: Duration = Duration::from_millis(100);
/// A node that is a candidate for no address only needs to keep up with the heartbeats.
const IDLE_TICK: Duration = Duration::from_millis(400);
const LINKS_INTERVAL: Duration = Duration::from_secs(2);

/// This node's part in the election. Call [`Self::step`] and then one of the `pause` methods, in a loop.
pub struct Speaker {
    election: Election,
    heartbeats: HeartbeatSocket,
    arp: ArpSocket,
    links: Links,
    links_read_at: Instant,
    /// The addresses that this node would be a candidate for if it had a working link to their network.
    detached: BTreeSet<Ipv4Addr>,
    next_step: Instant,
}

impl Speaker {
    /// `own` is the address by which the peers know this node. All of them use the same UDP port.
    pub fn open(own: Ipv4Addr, port: u16) -> Result<Self> {
        let now = Instant::now();
        Ok(Self {
            election: Election::new(own, now),
            heartbeats: HeartbeatSocket::bind(own, port)
                .with_context(|| format!("cannot listen for heartbeats on {own}:{port}"))?,
            arp: ArpSocket::open().context("cannot open a packet socket for ARP")?,
            links: Links::read()?,
            links_read_at: now,
            detached: BTreeSet::new(),
            next_step: now,
        })
    }

    pub fn holds(&self, address: Ipv4Addr) -> bool {
        self.election.holds(address)
    }

    /// Returns the held addresses, without [`LEADERSHIP`].
    pub fn held(&self) -> BTreeSet<Ipv4Addr> {
        self.election.held().filter(|address| *address != LEADERSHIP).collect()
    }

    /// The index of the interface on which this address belongs.
    pub fn interface_of(&self, address: Ipv4Addr) -> Option<u32> {
        self.links.of(address)?.interface.ifindex().try_into().ok()
    }

    /// Takes and gives up addresses, and tells the peers and the neighbours.
    pub fn step(&mut self, candidacy: &Candidacy) {
        let now = Instant::now();
        let tick = if candidacy.ranks.is_empty() { IDLE_TICK } else { TICK };
        self.next_step = now + tick;
        // Heartbeats are read first, so that a node which was stalled does not conclude that its peers are down.
        for (sender, heartbeat) in self.heartbeats.drain() {
            self.election.receive_heartbeat(sender, heartbeat, now);
        }
        let candidacy = self.on_working_links(candidacy, now);
        let before = self.held();
        let outbox = self.election.advance(&candidacy, now);
        if let Some(heartbeat) = &outbox.heartbeat {
            self.heartbeats.send(heartbeat, &candidacy.peers);
        }
        for address in outbox.announcements {
            if let Some(link) = self.links.of(address) {
                self.arp.announce(link, address);
            }
        }
        let after = self.held();
        before.difference(&after).for_each(|address| eprintln!("released {address}"));
        after.difference(&before).for_each(|address| eprintln!("holding {address}"));
    }

    fn on_working_links(&mut self, candidacy: &Candidacy, now: Instant) -> Candidacy {
        if !candidacy.ranks.is_empty() && now >= self.links_read_at + LINKS_INTERVAL {
            self.links_read_at = now;
            match Links::read() {
                Ok(links) => self.links = links,
                Err(error) => eprintln!("{error:#}"),
            }
        }
        let is_attached = |address: &Ipv4Addr| *address == LEADERSHIP || self.links.of(*address).is_some();
        if self.detached.iter().any(is_attached) {
            self.election.listen_again(now);
        }
        let detached: BTreeSet<_> = candidacy.ranks.keys().copied().filter(|address| !is_attached(address)).collect();
        for address in detached.difference(&self.detached) {
            eprintln!("cannot hold {address}: this node has no working link to its network");
        }
        let mut candidacy = candidacy.clone();
        candidacy.ranks.retain(|address, _| !detached.contains(address));
        self.detached = detached;
        candidacy
    }

    /// Waits until the next step is due. Use this if the addresses are on an interface, so that the kernel answers ARP.
    pub async fn pause(&self) {
        sleep_until(self.next_step.into()).await;
    }

    /// Answers ARP for the held addresses until the next step is due.
    pub async fn pause_answering_arp(&self) {
        while Instant::now() < self.next_step {
            let Ok(Ok(received)) = timeout_at(self.next_step.into(), self.arp.receive()).await else { break };
            if let Some((request, interface)) = received
                && self.holds(request.target)
                && let Some(link) = self.links.of(request.target)
                && link.interface.ifindex() == interface
            {
                self.arp.reply(link, &request);
            }
        }
        self.pause().await;
    }
}
