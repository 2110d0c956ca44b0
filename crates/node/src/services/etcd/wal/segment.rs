//! One file of the log.
//!
//! ```text
//! a frame:  8 bytes, little-endian: the record's length in the low 56 bits, and the padding's in the next three
//!           the record: a type, the CRC-32C of all the log's data so far, and the data
//!           zeros, up to a multiple of 8 bytes
//! ```
//!
//! etcd allocates a file in advance, so a length of zero ends it.

use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::protobuf::{Fields, Message};

const HEADER: u64 = 8;
const LENGTH_BITS: u32 = 56;
const IS_PADDED: u64 = 0x80;
/// A disk writes this many bytes whole or not at all.
const SECTOR: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordKind {
    Metadata = 1,
    Entry = 2,
    HardState = 3,
    /// This record starts each file, with the checksum that the previous file ended on.
    Checksum = 4,
    Snapshot = 5,
}

impl RecordKind {
    fn from_number(number: u64) -> Result<Self> {
        let all = [Self::Metadata, Self::Entry, Self::HardState, Self::Checksum, Self::Snapshot];
        all.into_iter().find(|kind| *kind as u64 == number).with_context(|| format!("unknown record type {number}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub kind: RecordKind,
    pub data: Vec<u8>,
}

/// Where the whole records of a file end.
#[derive(Clone, Copy, Debug, Default)]
pub struct SegmentEnd {
    pub offset: u64,
    pub checksum: u32,
    /// Whether a torn write follows. It was never synced, so nothing relied on it.
    pub is_torn: bool,
}

/// Passes each record to `visit`. `checksum` is the one that the file before ended on, or zero.
pub fn read(path: &Path, checksum: u32, mut visit: impl FnMut(Record) -> Result<()>) -> Result<SegmentEnd> {
    let file = fs_err::File::open(path)?;
    let size = file.metadata()?.len();
    let mut input = BufReader::with_capacity(1 << 16, file);
    let mut end = SegmentEnd { checksum, ..SegmentEnd::default() };
    while end.offset + HEADER <= size {
        let mut header = [0; HEADER as usize];
        input.read_exact(&mut header)?;
        let header = u64::from_le_bytes(header);
        if header == 0 {
            break;
        }
        let length = header & ((1 << LENGTH_BITS) - 1);
        let padding = header >> LENGTH_BITS & 7;
        let start = end.offset + HEADER;
        if start + length + padding > size {
            return Ok(SegmentEnd { is_torn: true, ..end });
        }
        let mut frame = vec![0; usize::try_from(length + padding)?];
        input.read_exact(&mut frame)?;
        let damaged = || format!("{} is damaged at byte {}", path.display(), end.offset);
        let (record, checksum) = match decode(&frame[..usize::try_from(length)?], end.checksum) {
            Ok(decoded) => decoded,
            Err(_) if has_unwritten_sector(&frame, start) => return Ok(SegmentEnd { is_torn: true, ..end }),
            Err(error) => return Err(error).with_context(damaged),
        };
        visit(record).with_context(damaged)?;
        end.checksum = checksum;
        end.offset = start + length + padding;
    }
    Ok(end)
}

/// Returns the record, and the checksum after it.
fn decode(bytes: &[u8], before: u32) -> Result<(Record, u32)> {
    let fields = Fields::parse(bytes)?;
    let record = Record { kind: RecordKind::from_number(fields.number(1))?, data: fields.bytes(3).to_vec() };
    let stated = u32::try_from(fields.number(2))?;
    match record.kind {
        RecordKind::Checksum if before != 0 && before != stated => bail!("it does not continue the file before it"),
        RecordKind::Checksum => {}
        _ => ensure!(crc32c(before, &record.data) == stated, "a checksum is wrong"),
    }
    Ok((record, stated))
}

fn has_unwritten_sector(frame: &[u8], offset: u64) -> bool {
    let in_first_sector = frame.len().min((SECTOR - offset % SECTOR) as usize);
    let (first, rest) = frame.split_at(in_first_sector);
    let mut sectors = [first].into_iter().chain(rest.chunks(SECTOR as usize));
    sectors.any(|sector| sector.iter().all(|byte| *byte == 0))
}

/// Appends the frames of `records` to `out`, and returns the checksum after them.
pub fn encode(records: &[Record], mut checksum: u32, out: &mut Vec<u8>) -> u32 {
    for Record { kind, data } in records {
        checksum = crc32c(checksum, data);
        let record = Message::default().number(1, *kind as u64).number(2, checksum.into()).bytes(3, data).finish();
        let padding = record.len().next_multiple_of(8) - record.len();
        let mut header = record.len() as u64;
        if padding > 0 {
            header |= (IS_PADDED | padding as u64) << LENGTH_BITS;
        }
        out.extend(header.to_le_bytes());
        out.extend(record);
        out.extend(std::iter::repeat_n(0, padding));
    }
    checksum
}

fn crc32c(before: u32, data: &[u8]) -> u32 {
    static TABLE: [u32; 256] = {
        const CASTAGNOLI: u32 = 0x82f6_3b78;
        let mut table = [0; 256];
        let mut byte = 0;
        while byte < 256 {
            let mut remainder = byte as u32;
            let mut bit = 0;
            while bit < 8 {
                remainder = (remainder >> 1) ^ ((remainder & 1) * CASTAGNOLI);
                bit += 1;
            }
            table[byte] = remainder;
            byte += 1;
        }
        table
    };
    !data.iter().fold(!before, |crc, byte| TABLE[usize::from(crc as u8 ^ byte)] ^ (crc >> 8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_crc32c_and_can_be_continued() {
        assert_eq!(crc32c(0, b"123456789"), 0xe306_9283);
        assert_eq!(crc32c(crc32c(0, b"1234"), b"56789"), 0xe306_9283);
    }
}
