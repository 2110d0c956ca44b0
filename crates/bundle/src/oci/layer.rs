//! Layers whose bytes depend only on the files' names and content.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tar::{Builder, EntryType};

use super::archive::{Content, Layer};
use super::format::Descriptor;
use super::tar_entry::{append, header};
use crate::store::Store;

/// `security.capability`, revision 2: CAP_NET_BIND_SERVICE is permitted and effective.
const BIND_LOW_PORTS: [u8; 20] = [1, 0, 0, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

enum LayerEntry {
    Directory(u32),
    Link(String),
    Text(&'static str),
    File { source: PathBuf, mode: u32, binds_low_ports: bool },
}

/// The content of a layer, by path with no leading slash. Parent directories are implied.
#[derive(Default)]
pub struct LayerFiles(BTreeMap<String, LayerEntry>);

impl LayerFiles {
    fn put(&mut self, path: &str, entry: LayerEntry) -> &mut Self {
        for (end, _) in path.match_indices('/') {
            self.0.entry(path[..end].to_owned()).or_insert(LayerEntry::Directory(0o755));
        }
        self.0.insert(path.to_owned(), entry);
        self
    }

    pub fn directory(&mut self, path: &str, mode: u32) -> &mut Self {
        self.put(path, LayerEntry::Directory(mode))
    }

    pub fn link(&mut self, path: &str, target: &str) -> &mut Self {
        self.put(path, LayerEntry::Link(target.to_owned()))
    }

    pub fn text(&mut self, path: &str, text: &'static str) -> &mut Self {
        self.put(path, LayerEntry::Text(text))
    }

    pub fn data(&mut self, path: &str, source: &Path) -> &mut Self {
        self.put(path, LayerEntry::File { source: source.to_owned(), mode: 0o644, binds_low_ports: false })
    }

    pub fn binary(&mut self, path: &str, source: &Path) -> &mut Self {
        self.put(path, LayerEntry::File { source: source.to_owned(), mode: 0o755, binds_low_ports: false })
    }

    /// Adds a binary that may listen below port 1024 as any user.
    pub fn binary_with_low_ports(&mut self, path: &str, source: &Path) -> &mut Self {
        self.put(path, LayerEntry::File { source: source.to_owned(), mode: 0o755, binds_low_ports: true })
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.contains_key(path)
    }

    pub fn pack(&self, store: &Store) -> Result<Layer> {
        let (file, stored) = store.write_temp(|writer| self.write(writer))?;
        Ok(Layer {
            descriptor: Descriptor::new("application/vnd.oci.image.layer.v1.tar", &stored.sha256, stored.size),
            diff_id: stored.sha256.prefixed(),
            content: Content::file(file.into_file(), 0),
        })
    }

    fn write(&self, writer: &mut dyn Write) -> Result<()> {
        let mut tar = Builder::new(writer);
        for (path, entry) in &self.0 {
            match entry {
                LayerEntry::Directory(mode) => {
                    tar.append_data(&mut header(EntryType::Directory, *mode, 0), path, io::empty())?
                }
                LayerEntry::Link(target) => tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?,
                LayerEntry::Text(text) => append(&mut tar, path, 0o644, text.len() as u64, text.as_bytes())?,
                LayerEntry::File { source, mode, binds_low_ports } => {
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
