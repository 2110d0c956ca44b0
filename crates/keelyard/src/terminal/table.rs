//! Tables for standard output.

use std::fmt;

/// Columns as kubectl prints them: aligned, with no borders, so that `grep` and `awk` work.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
        Self { rows: [headings.map(str::to_uppercase)].into_iter().chain(rows).collect() }
    }
}

/// Replaces control characters, since cells hold text from manifests and nodes. An empty cell becomes `-`.
fn printable(cell: &str) -> String {
    if cell.is_empty() { "-".to_owned() } else { cell.replace(char::is_control, " ") }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; N] = std::array::from_fn(width);
        for (index, row) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(widths) {
                line += cell;
                line += &" ".repeat(width - cell.chars().count() + 2);
            }
            write!(f, "{}{}", if index == 0 { "" } else { "\n" }, line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_one_aligned_line() {
        let rows = [["käse-1", "two\nlines"], ["", "x"]].map(|row| row.map(str::to_owned));
        assert_eq!(Table::new(["node", "why"], rows).to_string(), "NODE    WHY\nkäse-1  two lines\n-       x");
    }
}
