//! Secrets and ids from the system's random source.

use anyhow::{Context, Result};

pub fn bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).context("cannot read random bytes from the system")?;
    Ok(bytes)
}

/// An id of this many lower-case hexadecimal digits.
pub fn hex_id(digits: usize) -> Result<String> {
    text(b"0123456789abcdef", digits)
}

/// A Kubernetes bootstrap token: `[a-z0-9]{6}.[a-z0-9]{16}`.
pub fn bootstrap_token() -> Result<String> {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    Ok(format!("{}.{}", text(ALPHABET, 6)?, text(ALPHABET, 16)?))
}

fn text(alphabet: &[u8], length: usize) -> Result<String> {
    let mut text = String::new();
    while text.len() < length {
        // Dropping the draws past the alphabet's end keeps every letter equally likely.
        let draws = bytes::<64>()?.map(|byte| usize::from(byte) % alphabet.len().next_power_of_two());
        text.extend(draws.iter().filter_map(|&draw| alphabet.get(draw)).map(|&letter| char::from(letter)));
    }
    text.truncate(length);
    Ok(text)
}
