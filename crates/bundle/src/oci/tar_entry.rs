//! Writes reproducible tar entries.

use std::io::{self, Read, Write};

use tar::{Builder, EntryType, Header};

pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_ustar();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Adds a regular file that is owned by root and has no date.
pub fn append(tar: &mut Builder<impl Write>, path: &str, mode: u32, size: u64, content: impl Read) -> io::Result<()> {
    let mut content = content.take(size);
    tar.append_data(&mut header(EntryType::Regular, mode, size), path, &mut content)?;
    match content.limit() {
        0 => Ok(()),
        _ => Err(io::Error::new(io::ErrorKind::UnexpectedEof, format!("{path} ended before its {size} bytes"))),
    }
}
