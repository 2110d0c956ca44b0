//! Sets of addresses or ports.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// Inclusive ranges that are sorted, and neither overlap nor touch. nft refuses ranges that overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranges(Vec<(u32, u32)>);

pub fn one_address(address: Ipv4Addr) -> (u32, u32) {
    (address.into(), address.into())
}

pub fn whole_network(network: Ipv4Net) -> (u32, u32) {
    (network.network().into(), network.broadcast().into())
}

impl FromIterator<(u32, u32)> for Ranges {
    fn from_iter<I: IntoIterator<Item = (u32, u32)>>(ranges: I) -> Self {
        let mut sorted: Vec<_> = ranges.into_iter().filter(|(first, last)| first <= last).collect();
        sorted.sort_unstable();
        let mut merged: Vec<(u32, u32)> = Vec::new();
        for (first, last) in sorted {
            match merged.last_mut() {
                Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
                _ => merged.push((first, last)),
            }
        }
        Self(merged)
    }
}

impl Ranges {
    pub fn everything() -> Self {
        Self(vec![(0, u32::MAX)])
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, u32)> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, number: u32) -> bool {
        let candidate = self.0.partition_point(|&(_, last)| last < number);
        self.0.get(candidate).is_some_and(|&(first, _)| first <= number)
    }

    pub fn without(&self, holes: &Self) -> Self {
        let excluded: Self = self.complement().iter().chain(holes.iter()).collect();
        excluded.complement()
    }

    fn complement(&self) -> Self {
        let mut gaps = Vec::new();
        let mut next = Some(0);
        for (first, last) in self.iter() {
            if let Some(start) = next.filter(|&start| start < first) {
                gaps.push((start, first - 1));
            }
            next = last.checked_add(1);
        }
        if let Some(start) = next {
            gaps.push((start, u32::MAX));
        }
        Self(gaps)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Numbers at both ends, where arithmetic overflows.
    fn numbers() -> Vec<u32> {
        (0..8).chain(u32::MAX - 7..=u32::MAX).collect()
    }

    fn ranges() -> impl Strategy<Value = Vec<(u32, u32)>> {
        prop::collection::vec((prop::sample::select(numbers()), prop::sample::select(numbers())), 0..5)
    }

    proptest! {
        #[test]
        fn a_difference_holds_the_right_numbers_in_separate_ranges(kept in ranges(), holes in ranges()) {
            let difference = Ranges::from_iter(kept.clone()).without(&Ranges::from_iter(holes.clone()));
            for number in numbers() {
                let is_in = |ranges: &[(u32, u32)]| ranges.iter().any(|&(first, last)| (first..=last).contains(&number));
                prop_assert_eq!(difference.contains(number), is_in(&kept) && !is_in(&holes));
            }
            prop_assert!(difference.0.windows(2).all(|pair| pair[0].1 + 1 < pair[1].0));
        }
    }
}
