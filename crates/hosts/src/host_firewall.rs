//! A pre-existing firewall on a host (ufw or firewalld), read from its own listing.

use std::fmt;
use std::net::Ipv4Addr;

use keelyard_spec::Ipv4Net;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirewallKind {
    Ufw,
    Firewalld,
}

impl fmt::Display for FirewallKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ufw => "ufw",
            Self::Firewalld => "firewalld",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostFirewall {
    pub kind: FirewallKind,
    /// The lines of `ufw status` or of `firewall-cmd --list-all-zones`.
    pub listing: Vec<String>,
}

impl HostFirewall {
    /// Whether any rule names this range, or a wider one. What the rule does is not read.
    pub fn has_rule_for(&self, range: Ipv4Net) -> bool {
        let is_separator = |character: char| !character.is_ascii_digit() && !"./".contains(character);
        let read = |word: &str| word.parse().ok().or_else(|| word.parse::<Ipv4Addr>().ok().map(Ipv4Net::from));
        let named = self.listing.iter().flat_map(|line| line.split(is_separator)).filter_map(read);
        // A rule for every address opens some port to all, and says nothing about this range.
        named.filter(|named| named.prefix_len() > 0).any(|named| named.contains(&range))
    }

    /// The zone of firewalld that this link is bound to.
    pub fn zone_of(&self, link: &str) -> Option<&str> {
        let mut zone = None;
        for line in &self.listing {
            let mut words = line.split_whitespace();
            if !line.starts_with(char::is_whitespace) {
                zone = words.next();
            } else if words.next() == Some("interfaces:") && words.any(|word| word == link) {
                // The name goes into a suggested shell command, so it must not need quoting.
                let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_/".contains(character);
                return zone.filter(|zone| zone.chars().all(is_plain));
            }
        }
        None
    }
}
