//! The Debian root that local nodes boot from.

mod bootstrap;
mod cleanup;

use std::fs::{DirBuilder, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use keelyard_spec::Arch;

pub use self::bootstrap::require_root;
use crate::job::Job;
use crate::store::{Store, remove_if_present, remove_prefixed};

/// Raise the number when the packages or the cleanup change. Existing nodes keep the root that they were created on.
pub const NAME: &str = "trixie1";

const UNFINISHED_PREFIX: &str = "unfinished-";

/// The directory's name for this machine's architecture.
pub fn native_name() -> String {
    format!("{NAME}-{}", Arch::NATIVE)
}

/// This directory is private, since the roots in it hold setuid binaries that get no updates.
fn roots_dir(store: &Store) -> PathBuf {
    store.dir.join("roots")
}

/// A root appears by one rename, so one that exists is complete.
pub fn existing(store: &Store) -> Option<PathBuf> {
    Some(roots_dir(store).join(native_name())).filter(|path| path.is_dir())
}

/// Fails if [`ensure`] could not even start.
pub fn check(job: &Job) -> Result<()> {
    if existing(&job.store).is_some() { Ok(()) } else { bootstrap::check(&job.settings) }
}

/// Like [`ensure`], but a job attempts the build only once, however many of its threads ask.
pub fn ensure_once(job: &Job) -> Result<PathBuf> {
    let result = job.node_root.get_or_init(|| ensure(job).map_err(|error| format!("{error:#}")));
    result.clone().map_err(|message| anyhow!(message))
}

fn ensure(job: &Job) -> Result<PathBuf> {
    check(job)?;
    install(job, &native_name(), |root| {
        let _task = job.task("building the Debian root (a minute or two, once)", None);
        let work = roots_dir(&job.store).join("mmdebstrap");
        bootstrap::run(&job.settings, &work, root, "minbase", bootstrap::PACKAGES)?;
        cleanup::apply(root, job.settings.debian_mirror.is_some())?;
        Ok(remove_if_present(&work)?)
    })
}

/// Calls `read` with a temporary directory that holds the files of these packages and of all that they depend on. None
/// of their scripts has run.
pub fn with_unpacked<T>(job: &Job, name: &str, packages: &str, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    bootstrap::check(&job.settings)?;
    ensure(job)?;
    let _task = job.task(&format!("building the images of {name} (once)"), None);
    let work = roots_dir(&job.store).join(format!("mmdebstrap-{name}"));
    let files = work.join("files");
    remove_if_present(&files)?;
    bootstrap::run(&job.settings, &work, &files, "extract", packages)?;
    let result = read(&files)?;
    remove_if_present(&work)?;
    Ok(result)
}

/// Builds the root `name` in a temporary directory with `fill`, then renames it into place. An existing root stays, as
/// nodes may use it.
fn install(job: &Job, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let _lock = job.lock("root", "the Debian root")?;
    let directory = roots_dir(&job.store);
    let path = directory.join(name);
    if path.is_dir() {
        return Ok(path);
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    // A killed run's processes may still be using its directory, so this can fail. A later build removes what is left.
    let _ = remove_prefixed(&directory, UNFINISHED_PREFIX);
    let unfinished = tempfile::Builder::new().prefix(UNFINISHED_PREFIX).tempdir_in(&directory)?;
    fs_err::set_permissions(unfinished.path(), Permissions::from_mode(0o755))?;
    fill(unfinished.path())?;
    // Other systems can import a root in order to export it again, but boot no node from it.
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(fs_err::File::open(&directory)?.file()).context("cannot write the Debian root to disk")?;
    fs_err::rename(unfinished.path(), &path)?;
    Ok(path)
}

/// Writes the root as a tar stream.
pub fn pack(root: &Path, writer: &mut dyn Write) -> Result<()> {
    let mut tar = tar::Builder::new(writer);
    tar.follow_symlinks(false);
    tar.sparse(false);
    tar.append_dir_all(".", root).with_context(|| format!("cannot pack {}", root.display()))?;
    Ok(tar.finish()?)
}

/// Installs what [`pack`] wrote.
pub fn unpack(job: &Job, name: &str, tar: impl Read) -> Result<()> {
    let plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    ensure!(plain, "{name:?} is not the name of a node root");
    let mut tar = tar::Archive::new(tar);
    tar.set_preserve_permissions(true);
    tar.set_preserve_ownerships(true);
    install(job, name, |root| Ok(tar.unpack(root)?)).map(drop)
}
