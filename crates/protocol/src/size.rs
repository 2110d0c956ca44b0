//! Sizes for people to read.

use std::fmt;

/// A number of bytes, displayed as in `15.3 MiB`.
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("GiB", 1_u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
        match units.into_iter().find(|(_, unit)| self.0 >= *unit) {
            Some((name, unit)) => write!(f, "{:.1} {name}", self.0 as f64 / unit as f64),
            None => write!(f, "{} B", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_the_largest_unit_that_fits() {
        let shown = [0, 1024, 16_000_000, 2 << 30].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0 B", "1.0 KiB", "15.3 MiB", "2.0 GiB"]);
    }
}
