//! Layers whose bytes depend only on the files' names and content.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tar::{Builder, EntryType, Header};

use super::{Content, Descriptor, Layer};
use crate::store::Store;

/// `security.capability`, revision 2: CAP_NET_BIND_SERVICE is permitted and effective.
const BIND_LOW_PORTS: [u8; 20] = [1, 0, 0, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

enum Item {
    Folder(u32),
    Link(String),
    Text(&'static str),
    File { source: PathBuf, mode: u32, binds_low_ports: bool },
}

/// The content of a layer, by path with no leading slash. Parent folders are implied.
#[derive(Default)]
pub struct Files(BTreeMap<String, Item>);

impl Files {
    fn put(&mut self, path: &str, item: Item) -> &mut Self {
        for (end, _) in path.match_indices('/') {
            self.0.entry(path[..end].to_owned()).or_insert(Item::Folder(0o755));
        }
        self.0.insert(path.to_owned(), item);
        self
    }

    pub fn folder(&mut self, path: &str, mode: u32) -> &mut Self {
        self.put(path, Item::Folder(mode))
    }

    pub fn link(&mut self, path: &str, target: &str) -> &mut Self {
        self.put(path, Item::Link(target.to_owned()))
    }

    pub fn text(&mut self, path: &str, text: &'static str) -> &mut Self {
        self.put(path, Item::Text(text))
    }

    pub fn data(&mut self, path: &str, source: &Path) -> &mut Self {
        self.put(path, Item::File { source: source.to_owned(), mode: 0o644, binds_low_ports: false })
    }

    pub fn program(&mut self, path: &str, source: &Path) -> &mut Self {
        self.put(path, Item::File { source: source.to_owned(), mode: 0o755, binds_low_ports: false })
    }

    /// A program that may listen below port 1024 as any user.
    pub fn server(&mut self, path: &str, source: &Path) -> &mut Self {
        self.put(path, Item::File { source: source.to_owned(), mode: 0o755, binds_low_ports: true })
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub fn pack(&self, store: &Store) -> Result<Layer> {
        let (file, stored) = store.write_scratch(|writer| self.write(writer))?;
        Ok(Layer {
            descriptor: Descriptor::new("application/vnd.oci.image.layer.v1.tar", &stored.sha256, stored.size),
            diff_id: stored.sha256.prefixed(),
            content: Content::file(file.into_file(), 0),
        })
    }

    fn write(&self, writer: &mut dyn Write) -> Result<()> {
        let mut tar = Builder::new(writer);
        for (path, item) in &self.0 {
            match item {
                Item::Folder(mode) => {
                    tar.append_data(&mut header(EntryType::Directory, *mode, 0), path, io::empty())?
                }
                Item::Link(target) => tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?,
                Item::Text(text) => append(&mut tar, path, 0o644, text.len() as u64, text.as_bytes())?,
                Item::File { source, mode, binds_low_ports } => {
                    if *binds_low_ports {
                        tar.append_pax_extensions([("SCHILY.xattr.security.capability", &BIND_LOW_PORTS[..])])?;
                    }
                    let file = fs_err::File::open(source)?;
                    append(&mut tar, path, *mode, file.metadata()?.len(), file)?;
                }
            }
        }
        Ok(tar.finish()?)
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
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
