//! What the reader needs to know about this machine, since the reader does no I/O itself.

use std::path::{Path, PathBuf};

use crate::syntax::{self, InvalidValue};
use crate::{Arch, Location, SourceFile};

/// The environment in which a spec is read. All of its paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpecContext {
    /// The directory of the spec's first file, which that file's relative paths start from.
    pub directory: PathBuf,
    /// The later files, in the order in which they override the first one.
    pub overlays: Vec<Overlay>,
    /// The current directory, which a relative `$KEELYARD_STATE` starts from.
    pub working_dir: PathBuf,
    /// What `~` stands for.
    pub home: Option<PathBuf>,
    /// The value of `$KEELYARD_STATE`.
    pub state_variable: Option<String>,
    /// This machine's architecture, which local nodes share.
    pub arch: Arch,
}

/// A file that overrides the earlier files of a spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlay {
    pub file: SourceFile,
    /// The directory that this file's relative paths start from.
    pub directory: PathBuf,
}

impl SpecContext {
    /// For a spec in the current directory on an amd64 machine, with no `$KEELYARD_STATE`.
    pub fn new(directory: impl Into<PathBuf>, home: impl Into<PathBuf>) -> Self {
        let directory = directory.into();
        Self {
            working_dir: directory.clone(),
            directory,
            overlays: Vec::new(),
            home: Some(home.into()),
            state_variable: None,
            arch: Arch::Amd64,
        }
    }

    /// The location of state when the spec names none.
    pub fn default_state(&self) -> Result<Location, InvalidValue> {
        match self.state_variable.as_deref().filter(|value| !value.is_empty()) {
            Some(value) => self
                .location(value, &self.working_dir)
                .map_err(|invalid| InvalidValue { cause: format!("KEELYARD_STATE: {}", invalid.cause), ..invalid }),
            None => self.location("~/.local/state/keelyard", &self.directory).map_err(|_| InvalidValue {
                cause: "there is no usable home directory to keep state in".to_owned(),
                fix: "set HOME or KEELYARD_STATE, or `state` in the spec".to_owned(),
            }),
        }
    }

    pub(crate) fn location(&self, text: &str, base: &Path) -> Result<Location, InvalidValue> {
        match text.parse()? {
            Location::Directory(_) => self.path(text, base).map(Location::Directory),
            bucket => Ok(bucket),
        }
    }

    pub(crate) fn path(&self, text: &str, base: &Path) -> Result<PathBuf, InvalidValue> {
        syntax::line(text)?;
        let refuse = |cause| InvalidValue::new(text, cause, "write the path in full");
        let path = match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                let home =
                    self.home.as_ref().ok_or_else(|| refuse("starts with `~`, but no home directory is known"))?;
                home.join(rest.trim_start_matches('/'))
            }
            Some(_) => return Err(refuse("names another user's home, which is not looked up")),
            None if text.starts_with('$') => return Err(refuse("starts with a variable, which is not expanded")),
            None if text.contains("://") => {
                return Err(InvalidValue::new(text, "is a URL, not a path", "download it, and give the copy's path"));
            }
            None => base.join(text),
        };
        // `..` stays, because after a symbolic link only the file system knows where it leads.
        let path: PathBuf = path.components().collect();
        if path.to_str().is_some() { Ok(path) } else { Err(refuse("is in a directory whose name is not UTF-8")) }
    }
}
