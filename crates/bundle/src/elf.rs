//! Finds the loader and the libraries that a Linux binary needs. They are read from its ELF headers, since `ldd` would
//! run the binary.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use keelyard_spec::Arch;
use object::elf::{DT_NEEDED, DT_STRTAB, EM_AARCH64, EM_X86_64, FileHeader64, PT_LOAD};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, ReadRef};

const MAX_NAME_LENGTH: u64 = 255;
const MAX_SYMLINKS: usize = 40;

/// The processor's name in target triples.
pub fn cpu(arch: Arch) -> &'static str {
    match arch {
        Arch::Amd64 => "x86_64",
        Arch::Arm64 => "aarch64",
    }
}

pub struct ElfBinary {
    /// `None` for a processor that keelyard does not support.
    pub arch: Option<Arch>,
    /// The dynamic loader's path; `None` for a static binary.
    pub loader: Option<String>,
    needed: Vec<String>,
}

impl ElfBinary {
    pub fn read(path: &Path) -> Result<Self> {
        let data = ReadCache::new(fs_err::File::open(path)?);
        Self::parse(&data).with_context(|| format!("{} is not a 64-bit Linux binary", path.display()))
    }

    /// Reads segments only: packaging tools leave section headers broken.
    fn parse<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = FileHeader64::<LE>::parse(data).ok()?;
        let segments = header.program_headers(header.endian().ok()?, data).ok()?;
        let mut loader = None;
        let mut dynamic = &[][..];
        for segment in segments {
            loader = loader.or(segment.interpreter(LE, data).ok()?);
            dynamic = segment.dynamic(LE, data).ok()?.unwrap_or(dynamic);
        }
        let values =
            |tag| dynamic.iter().filter(move |entry| entry.tag32(LE) == Some(tag)).map(|entry| entry.d_val(LE));
        let name = |offset: u64| {
            let address = values(DT_STRTAB).next()?.checked_add(offset)?;
            let start = segments.iter().filter(|segment| segment.p_type(LE) == PT_LOAD).find_map(|segment| {
                let within = address.checked_sub(segment.p_vaddr(LE)).filter(|within| *within < segment.p_filesz(LE));
                within?.checked_add(segment.p_offset(LE))
            })?;
            let bytes = data.read_bytes_at_until(start..start.saturating_add(MAX_NAME_LENGTH).min(data.len().ok()?), 0);
            Some(String::from_utf8_lossy(bytes.ok()?).into_owned())
        };
        let arch = match header.e_machine(LE) {
            EM_X86_64 => Some(Arch::Amd64),
            EM_AARCH64 => Some(Arch::Arm64),
            _ => None,
        };
        let loader = loader.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Some(Self { arch, loader, needed: values(DT_NEEDED).map(name).collect::<Option<_>>()? })
    }

    /// Every shared library that the binary loads, the loader included, by name, as found under `root`.
    pub fn libraries(&self, root: &Path, arch: Arch) -> Result<BTreeMap<String, PathBuf>> {
        let mut found = BTreeMap::new();
        let triple = format!("{}-linux-gnu", cpu(arch));
        let mut directories = vec![format!("usr/lib/{triple}"), format!("lib/{triple}"), format!("usr/{triple}/lib")];
        directories.extend(["usr/lib64", "lib64", "usr/lib", "lib"].map(String::from));
        let mut wanted = self.needed.clone();
        if let Some((directory, name)) = self.loader.as_deref().and_then(|loader| loader.rsplit_once('/')) {
            directories.insert(0, directory.to_owned());
            wanted.push(name.to_owned());
        }
        while let Some(name) = wanted.pop() {
            if found.contains_key(&name) {
                continue;
            }
            let candidate = |directory: &String| {
                let path = resolve(root, &format!("{directory}/{name}")).ok()?;
                let library = Self::read(&path).ok()?;
                (library.arch == Some(arch)).then_some((library, path))
            };
            let (library, path) = directories
                .iter()
                .find_map(candidate)
                .with_context(|| format!("there is no {arch} library {name} under {}", root.display()))?;
            wanted.extend(library.needed);
            found.insert(name, path);
        }
        Ok(found)
    }
}

/// Follows `path` as a process whose root is `root` would.
pub fn resolve(root: &Path, path: &str) -> Result<PathBuf> {
    let components = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let mut resolved = PathBuf::new();
    let mut remaining = components(Path::new(path));
    let mut links = 0;
    while let Some(component) = remaining.pop() {
        if component == "/" {
            resolved.clear();
        } else if component == ".." {
            resolved.pop();
        } else if let Ok(target) = root.join(&resolved).join(&component).read_link() {
            links += 1;
            if links > MAX_SYMLINKS {
                bail!("{path} under {} is a loop of links", root.display());
            }
            remaining.extend(components(&target));
        } else {
            resolved.push(component);
        }
    }
    Ok(root.join(resolved))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_under_the_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        std::fs::create_dir_all(root.join("usr/lib")).unwrap();
        for (target, link) in [("usr/lib", "lib"), ("/lib/real", "usr/lib/a"), ("../../../x", "up"), ("loop", "loop")] {
            symlink(target, root.join(link)).unwrap();
        }
        assert_eq!(resolve(root, "/lib/a").unwrap(), root.join("usr/lib/real"));
        assert_eq!(resolve(root, "up").unwrap(), root.join("x"));
        assert!(resolve(root, "loop").is_err());
    }
}
