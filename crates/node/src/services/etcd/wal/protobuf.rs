//! As much of Protocol Buffers' wire format as etcd's log needs: varints and byte strings.

use anyhow::{Context, Result, bail};

const VARINT: u64 = 0;
const BYTES: u64 = 2;

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The fields of one message. An absent field reads as zero or as empty.
pub struct Fields<'a>(Vec<(u64, Value<'a>)>);

impl<'a> Fields<'a> {
    pub fn parse(mut input: &'a [u8]) -> Result<Self> {
        let mut fields = Vec::new();
        while !input.is_empty() {
            let tag = take_varint(&mut input)?;
            let value = match tag & 7 {
                VARINT => Value::Number(take_varint(&mut input)?),
                BYTES => {
                    let length = usize::try_from(take_varint(&mut input)?)?;
                    Value::Bytes(input.split_off(..length).context("a field is cut short")?)
                }
                other => bail!("a field has the unknown wire type {other}"),
            };
            fields.push((tag >> 3, value));
        }
        Ok(Self(fields))
    }

    pub fn number(&self, field: u64) -> u64 {
        self.numbers(field).last().unwrap_or(0)
    }

    /// A repeated field that is not packed, which is how proto2 writes it.
    pub fn numbers(&self, field: u64) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(move |(tag, value)| match value {
            Value::Number(number) if *tag == field => Some(*number),
            _ => None,
        })
    }

    pub fn bytes(&self, field: u64) -> &'a [u8] {
        let last = self.0.iter().rev().find_map(|(tag, value)| match value {
            Value::Bytes(bytes) if *tag == field => Some(*bytes),
            _ => None,
        });
        last.unwrap_or_default()
    }
}

fn take_varint(input: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.split_off_first().context("a number is cut short")?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    bail!("a number is too long")
}

/// Builds a message.
#[derive(Default)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn number(mut self, field: u64, number: u64) -> Self {
        self.push_varint(field << 3 | VARINT);
        self.push_varint(number);
        self
    }

    /// An empty value is left out.
    pub fn bytes(mut self, field: u64, bytes: &[u8]) -> Self {
        if !bytes.is_empty() {
            self.push_varint(field << 3 | BYTES);
            self.push_varint(bytes.len() as u64);
            self.0.extend_from_slice(bytes);
        }
        self
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }

    fn push_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_have_the_standard_encoding() {
        assert_eq!(Message::default().number(1, 150).bytes(2, b"hi").finish(), b"\x08\x96\x01\x12\x02hi");
        let message = Message::default().number(1, 7).number(1, u64::MAX).bytes(3, b"data").finish();
        let fields = Fields::parse(&message).unwrap();
        assert_eq!(Vec::from_iter(fields.numbers(1)), [7, u64::MAX]);
        assert_eq!(fields.bytes(3), b"data");
        assert_eq!(fields.number(2), 0);
        assert!(Fields::parse(&message[..message.len() - 1]).is_err());
    }
}
