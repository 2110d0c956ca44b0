//! The Debian root that local nodes boot from.

mod bootstrap;
mod tidy;

use std::fs::{DirBuilder, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keelyard_spec::Arch;

use crate::job::Job;
use crate::store::{Store, remove_if_present, remove_prefixed};

/// Raise the number when the packages or the tidying change. Existing nodes keep the root they were made on.
pub const NAME: &str = "trixie1";

const UNFINISHED: &str = "unfinished-";

/// The folder's name for this machine's architecture.
pub fn native_name() -> String {
    format!("{NAME}-{}", Arch::NATIVE)
}

/// Closed to other users, since the roots in it hold setuid programs that get no updates.
fn home(store: &Store) -> PathBuf {
    store.dir.join("roots")
}

/// A root appears by one rename, so one that exists is whole.
pub fn existing(store: &Store) -> Option<PathBuf> {
    Some(home(store).join(native_name())).filter(|path| path.is_dir())
}

pub fn check_rights() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "the Debian root for nodes and images needs root rights: run this command with sudo"
    );
    Ok(())
}

/// Fails if [`ensure`] could not even start.
pub fn check(job: &Job) -> Result<()> {
    if existing(&job.store).is_some() { Ok(()) } else { bootstrap::check(&job.settings) }
}

pub fn ensure(job: &Job) -> Result<PathBuf> {
    check(job)?;
    install(job, &native_name(), |root| {
        let _task = job.task("building the Debian root (a minute or two, once)", None);
        let work = home(&job.store).join("mmdebstrap");
        bootstrap::run(&job.settings, &work, root, "minbase", bootstrap::PACKAGES)?;
        tidy::apply(root, job.settings.debian_mirror.is_some())?;
        Ok(remove_if_present(&work)?)
    })
}

/// Lends a folder with the files of these packages and of all that they depend on. None of their scripts has run.
pub fn with_unpacked<T>(job: &Job, name: &str, packages: &str, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    bootstrap::check(&job.settings)?;
    ensure(job)?;
    let _task = job.task(&format!("building the images of {name} (once)"), None);
    let work = home(&job.store).join(format!("mmdebstrap-{name}"));
    let files = work.join("files");
    remove_if_present(&files)?;
    bootstrap::run(&job.settings, &work, &files, "extract", packages)?;
    let result = read(&files)?;
    remove_if_present(&work)?;
    Ok(result)
}

/// Has `fill` make the root `name` beside its place, then moves it there. An existing root stays, as nodes may use it.
fn install(job: &Job, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (home, _lock) = (home(&job.store), job.lock("root", "the Debian root")?);
    let path = home.join(name);
    if path.is_dir() {
        return Ok(path);
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&home)
        .with_context(|| format!("cannot make {}", home.display()))?;
    // A killed run's processes may still be dying in there. A later build takes what is left.
    let _ = remove_prefixed(&home, UNFINISHED);
    let unfinished = tempfile::Builder::new().prefix(UNFINISHED).tempdir_in(&home)?;
    fs_err::set_permissions(unfinished.path(), Permissions::from_mode(0o755))?;
    fill(unfinished.path())?;
    rustix::fs::syncfs(fs_err::File::open(&home)?.file()).context("cannot write the Debian root to disk")?;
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
