//! Divides `network.podCIDR` among nodes, whose ranges may differ in size.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// Where the search for a free range begins. Allocators that may run at the same time each begin at a different point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchFrom {
    Start,
    /// The search wraps around to the start when it has reached the end.
    Middle,
    End,
}

pub struct PodRangeAllocator {
    pod_cidr: Ipv4Net,
    from: SearchFrom,
    taken: BTreeSet<Ipv4Net>,
    /// By prefix length, how many candidates are known to be in use.
    searched: BTreeMap<u8, u64>,
}

impl PodRangeAllocator {
    pub fn new(pod_cidr: Ipv4Net, from: SearchFrom, in_use: impl IntoIterator<Item = Ipv4Net>) -> Self {
        let taken = in_use.into_iter().filter(|range| pod_cidr.contains(range)).map(|range| range.trunc()).collect();
        Self { pod_cidr, from, taken, searched: BTreeMap::new() }
    }

    /// Takes a range of this prefix length, if one is free.
    pub fn allocate(&mut self, prefix_length: u8) -> Option<Ipv4Net> {
        let size = 1u64 << 32u8.checked_sub(prefix_length)?;
        let count = 1u64 << prefix_length.checked_sub(self.pod_cidr.prefix_len())?;
        let first_address = u64::from(u32::from(self.pod_cidr.network()));
        let candidate = |step: u64| {
            let index = match self.from {
                SearchFrom::Start => step,
                SearchFrom::Middle => (step + count / 2) % count,
                SearchFrom::End => count - 1 - step,
            };
            Ipv4Net::new_assert(Ipv4Addr::from((first_address + index * size) as u32), prefix_length)
        };
        let searched = self.searched.get(&prefix_length).copied().unwrap_or_default();
        let step = (searched..count).find(|step| self.is_free(candidate(*step)))?;
        let range = candidate(step);
        self.searched.insert(prefix_length, step + 1);
        self.taken.insert(range);
        Some(range)
    }

    pub fn is_free(&self, range: Ipv4Net) -> bool {
        let mut enclosing = std::iter::successors(Some(range), Ipv4Net::supernet);
        let is_inside_a_taken_one = enclosing.any(|outer| self.taken.contains(&outer));
        // Ranges are ordered by their first address, so any that lie inside this one come right after it.
        let holds_a_taken_one = self.taken.range(range..).next().is_some_and(|next| range.contains(next));
        !is_inside_a_taken_one && !holds_a_taken_one
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocate(pod_cidr: &str, from: SearchFrom, in_use: &[&str], lengths: &[u8]) -> Vec<String> {
        let in_use = in_use.iter().map(|range| range.parse().unwrap());
        let mut allocator = PodRangeAllocator::new(pod_cidr.parse().unwrap(), from, in_use);
        let show = |range: Option<Ipv4Net>| range.map_or("none".to_owned(), |range| range.to_string());
        lengths.iter().map(|length| show(allocator.allocate(*length))).collect()
    }

    #[test]
    fn small_ranges_fill_the_gaps_beside_large_ones() {
        let ranges = allocate("10.0.0.0/21", SearchFrom::Start, &[], &[24, 22, 23, 24, 24]);
        assert_eq!(ranges, ["10.0.0.0/24", "10.0.4.0/22", "10.0.2.0/23", "10.0.1.0/24", "none"]);
    }

    #[test]
    fn no_range_overlaps_one_in_use() {
        let in_use = ["10.0.0.0/23", "10.0.3.64/26", "10.9.0.0/16"];
        let ranges = allocate("10.0.0.0/21", SearchFrom::Start, &in_use, &[23, 24, 24, 20]);
        assert_eq!(ranges, ["10.0.4.0/23", "10.0.2.0/24", "10.0.6.0/24", "none"]);
    }

    #[test]
    fn every_starting_point_finds_every_range() {
        let all = |from| allocate("10.0.0.0/22", from, &["10.0.2.0/24"], &[24; 4]);
        assert_eq!(all(SearchFrom::Middle), ["10.0.3.0/24", "10.0.0.0/24", "10.0.1.0/24", "none"]);
        assert_eq!(all(SearchFrom::End), ["10.0.3.0/24", "10.0.1.0/24", "10.0.0.0/24", "none"]);
    }
}
