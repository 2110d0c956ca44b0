//! Decides which addresses this node holds. It reads no clock and no socket.
//!
//! A holder sends heartbeats, and the others are silent. When the heartbeats end, the candidates claim the address in
//! the order of their ranks, so the first that is alive gets it. An address stays where it is when a node returns.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use super::heartbeat::Heartbeat;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(400);
/// A node that is silent for this long has lost its addresses.
const PEER_TIMEOUT: Duration = Duration::from_secs(2);
/// A node that has just arrived listens for this long before it claims anything.
const LISTEN_FIRST: Duration = Duration::from_millis(1000);
/// The delay between the claims of two consecutive ranks.
const RANK_DELAY: Duration = Duration::from_millis(250);
/// All later ranks claim together with this one, which bounds a takeover however many nodes are down.
const LAST_RANK: u32 = 4;
/// After a takeover or a conflict, an address is announced with every heartbeat for this long.
const ANNOUNCEMENT_BURST: Duration = Duration::from_secs(2);
/// Periodic announcements correct a neighbour that missed the burst.
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_secs(10);

/// The addresses that this node is a candidate for, and the peers that it competes with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidacy {
    /// The other nodes.
    pub peers: BTreeSet<Ipv4Addr>,
    /// A degraded node holds an address only while no healthy node claims it.
    pub is_degraded: bool,
    /// The addresses that this node may hold, each with its [`rank`].
    pub ranks: BTreeMap<Ipv4Addr, u32>,
}

/// How many of `candidates` come before `own`. The order differs by address, which spreads addresses over nodes.
pub fn rank(address: Ipv4Addr, own: Ipv4Addr, candidates: impl Iterator<Item = Ipv4Addr>) -> u32 {
    let ahead = candidates.filter(|candidate| score(address, *candidate) > score(address, own));
    u32::try_from(ahead.count()).unwrap_or(u32::MAX)
}

/// Nodes of different releases must agree on this. Each step is reversible, so no two nodes have the same score.
fn score(address: Ipv4Addr, node: Ipv4Addr) -> u64 {
    let pair = (u64::from(address.to_bits()) << 32) | u64::from(node.to_bits());
    let mix = |value: u64| (value ^ (value >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(pair)))
}

/// The messages to send after one step of the election.
#[derive(Debug, Default)]
pub struct Outbox {
    /// The heartbeat for every peer.
    pub heartbeat: Option<Heartbeat>,
    /// The addresses to announce by gratuitous ARP.
    pub announcements: Vec<Ipv4Addr>,
}

struct Held {
    burst_until: Instant,
    announce_at: Instant,
}

pub struct Election {
    own: Ipv4Addr,
    listening_until: Instant,
    /// Each node's latest heartbeat, and when it came.
    heard: BTreeMap<Ipv4Addr, (Heartbeat, Instant)>,
    vacant_since: BTreeMap<Ipv4Addr, Instant>,
    held: BTreeMap<Ipv4Addr, Held>,
    sent: (Heartbeat, Instant),
}

impl Election {
    pub fn new(own: Ipv4Addr, now: Instant) -> Self {
        Self {
            own,
            listening_until: now + LISTEN_FIRST,
            heard: BTreeMap::new(),
            vacant_since: BTreeMap::new(),
            held: BTreeMap::new(),
            sent: (Heartbeat::default(), now),
        }
    }

    /// Delays new claims, for a node that may have missed heartbeats.
    pub fn listen_again(&mut self, now: Instant) {
        self.listening_until = now + LISTEN_FIRST;
    }

    pub fn receive_heartbeat(&mut self, sender: Ipv4Addr, heartbeat: Heartbeat, now: Instant) {
        self.heard.insert(sender, (heartbeat, now));
    }

    pub fn holds(&self, address: Ipv4Addr) -> bool {
        self.held.contains_key(&address)
    }

    pub fn held(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.held.keys().copied()
    }

    pub fn advance(&mut self, candidacy: &Candidacy, now: Instant) -> Outbox {
        self.heard.retain(|sender, (_, heard_at)| candidacy.peers.contains(sender) && now < *heard_at + PEER_TIMEOUT);
        self.held.retain(|address, _| candidacy.ranks.contains_key(address));
        self.vacant_since.retain(|address, _| candidacy.ranks.contains_key(address));
        for (&address, &rank) in &candidacy.ranks {
            if self.holds(address) {
                self.defend(address, candidacy.is_degraded, now);
            } else {
                self.claim_if_vacant(address, rank, candidacy.is_degraded, now);
            }
        }
        self.outbox(candidacy.is_degraded, now)
    }

    /// The other nodes that claim the address, and whether each is degraded.
    fn rivals(&self, address: Ipv4Addr) -> impl Iterator<Item = (Ipv4Addr, bool)> {
        let claiming = self.heard.iter().filter(move |(_, (heartbeat, _))| heartbeat.addresses.contains(&address));
        claiming.map(|(sender, (heartbeat, _))| (*sender, heartbeat.is_degraded))
    }

    /// Of several holders, all but the strongest give way. That one then corrects the neighbours' caches.
    fn defend(&mut self, address: Ipv4Addr, is_degraded: bool, now: Instant) {
        let strength = |(node, is_degraded): (Ipv4Addr, bool)| (Reverse(is_degraded), score(address, node));
        let Some(strongest_rival) = self.rivals(address).map(strength).max() else { return };
        if strongest_rival > strength((self.own, is_degraded)) {
            self.held.remove(&address);
        } else {
            self.hold(address, now);
        }
    }

    fn claim_if_vacant(&mut self, address: Ipv4Addr, rank: u32, is_degraded: bool, now: Instant) {
        let has_suitable_holder = self.rivals(address).any(|(_, is_rival_degraded)| is_degraded || !is_rival_degraded);
        if has_suitable_holder || now < self.listening_until {
            self.vacant_since.remove(&address);
            return;
        }
        let penalty = if is_degraded { LAST_RANK } else { 0 };
        let position = rank.min(LAST_RANK) + penalty;
        let vacant_since = *self.vacant_since.entry(address).or_insert(now);
        if now >= vacant_since + RANK_DELAY * position {
            self.vacant_since.remove(&address);
            self.hold(address, now);
        }
    }

    fn hold(&mut self, address: Ipv4Addr, now: Instant) {
        self.held.insert(address, Held { burst_until: now + ANNOUNCEMENT_BURST, announce_at: now });
    }

    fn outbox(&mut self, is_degraded: bool, now: Instant) -> Outbox {
        let heartbeat = Heartbeat { is_degraded, addresses: self.held().collect() };
        let (last, sent_at) = &self.sent;
        // A shorter list hands addresses over at once, without the timeout.
        let has_changed = heartbeat.addresses != last.addresses;
        let is_due = !heartbeat.addresses.is_empty() && now >= *sent_at + HEARTBEAT_INTERVAL;
        if !has_changed && !is_due {
            return Outbox::default();
        }
        self.sent = (heartbeat.clone(), now);
        let mut announcements = Vec::new();
        for (address, held) in &mut self.held {
            if now < held.burst_until || now >= held.announce_at {
                held.announce_at = now + ANNOUNCEMENT_INTERVAL;
                announcements.push(*address);
            }
        }
        Outbox { heartbeat: Some(heartbeat), announcements }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 200);

    struct TestNode {
        election: Election,
        candidacy: Candidacy,
        /// Nodes hear each other only within one segment.
        segment: usize,
    }

    /// Nodes on a link, in the order of their ranks, and a client there.
    struct Link {
        nodes: Vec<TestNode>,
        now: Instant,
        /// The node that the client in segment 0 last heard an announcement from.
        cached: Option<usize>,
    }

    impl Link {
        fn converged(count: u8) -> Self {
            let now = Instant::now();
            let mut nodes: Vec<_> = (1..=count).map(|last| Ipv4Addr::new(192, 0, 2, last)).collect();
            nodes.sort_by_key(|node| Reverse(score(ADDRESS, *node)));
            let node = |&own: &Ipv4Addr| {
                let peers = nodes.iter().copied().filter(|node| *node != own).collect();
                let ranks = [(ADDRESS, rank(ADDRESS, own, nodes.iter().copied()))].into();
                let candidacy = Candidacy { peers, is_degraded: false, ranks };
                TestNode { election: Election::new(own, now), candidacy, segment: 0 }
            };
            let mut link = Self { nodes: nodes.iter().map(node).collect(), now, cached: None };
            link.run_for(5000);
            link.assert_holder(0);
            link
        }

        /// Heartbeats arrive a tick after they were sent, so claims can cross.
        fn run_for(&mut self, milliseconds: u64) {
            for _ in 0..milliseconds / 100 {
                self.now += Duration::from_millis(100);
                let mut sent = Vec::new();
                for (index, node) in self.nodes.iter_mut().enumerate() {
                    let outbox = node.election.advance(&node.candidacy, self.now);
                    if node.segment == 0 && !outbox.announcements.is_empty() {
                        self.cached = Some(index);
                    }
                    sent.extend(outbox.heartbeat.map(|heartbeat| (node.segment, node.election.own, heartbeat)));
                }
                for (segment, sender, heartbeat) in sent {
                    for node in self.nodes.iter_mut().filter(|node| node.segment == segment) {
                        node.election.receive_heartbeat(sender, heartbeat.clone(), self.now);
                    }
                }
            }
        }

        #[track_caller]
        fn assert_holder(&self, expected: usize) {
            let holds = |index: &usize| self.nodes[*index].segment == 0 && self.nodes[*index].election.holds(ADDRESS);
            let holders: Vec<_> = (0..self.nodes.len()).filter(holds).collect();
            assert_eq!((holders, self.cached), (vec![expected], Some(expected)));
        }
    }

    #[test]
    fn one_node_takes_over_within_four_seconds_however_many_are_lost() {
        for lost in 1..8 {
            let mut link = Link::converged(10);
            link.nodes[..lost].iter_mut().for_each(|node| node.segment = 1);
            link.run_for(4000);
            link.assert_holder(lost);
        }
    }

    #[test]
    fn a_node_that_restarts_leaves_the_address_where_it_is() {
        let mut link = Link::converged(3);
        link.nodes[0].segment = 1;
        link.run_for(4000);
        link.nodes[0].segment = 0;
        link.nodes[0].election = Election::new(link.nodes[0].election.own, link.now);
        link.run_for(20_000);
        link.assert_holder(1);
    }

    #[test]
    fn after_a_partition_one_holder_remains_and_the_client_follows_it() {
        for isolated in 0..3 {
            let mut link = Link::converged(3);
            link.nodes[isolated].segment = 1;
            link.run_for(7000);
            assert!(link.nodes[isolated].election.holds(ADDRESS));
            link.nodes[isolated].segment = 0;
            link.run_for(1500);
            link.assert_holder(0);
        }
    }

    #[test]
    fn a_holder_that_withdraws_hands_over_without_the_timeout() {
        let mut link = Link::converged(3);
        link.nodes[0].candidacy.ranks.clear();
        link.run_for(700);
        link.assert_holder(1);
    }

    #[test]
    fn a_degraded_node_gives_way_only_to_a_healthy_one() {
        let mut link = Link::converged(3);
        link.nodes.iter_mut().for_each(|node| node.candidacy.is_degraded = true);
        link.run_for(10_000);
        link.assert_holder(0);
        link.nodes[2].candidacy.is_degraded = false;
        link.run_for(1500);
        link.assert_holder(2);
    }

    #[test]
    fn a_claim_from_outside_the_cluster_is_ignored() {
        let mut link = Link::converged(2);
        link.nodes.iter_mut().for_each(|node| node.candidacy.is_degraded = true);
        let claim = Heartbeat { is_degraded: false, addresses: [ADDRESS].into() };
        link.nodes[0].election.receive_heartbeat([192, 0, 2, 99].into(), claim, link.now);
        link.run_for(200);
        link.assert_holder(0);
    }

    #[test]
    fn addresses_are_spread_over_the_nodes() {
        let nodes = [3, 4, 5].map(|last| Ipv4Addr::new(192, 0, 2, last));
        for own in nodes {
            let is_first = |last: &u8| rank([192, 0, 2, *last].into(), own, nodes.into_iter()) == 0;
            assert!((10..=32).contains(&(192..=254).filter(is_first).count()));
        }
    }
}
