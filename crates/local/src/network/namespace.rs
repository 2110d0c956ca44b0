//! Named network namespaces, and the links in them.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::host::lock::FileLock;
use crate::host::{files, mounts, tool};
use crate::layout::NAMESPACES;

pub fn path(name: &str) -> PathBuf {
    Path::new(NAMESPACES).join(name)
}

/// Runs `work` on a thread in the namespace. Its sockets and child processes stay in that namespace.
pub fn inside<T: Send>(name: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            enter(name).with_context(|| format!("cannot enter the network namespace {name}"))?;
            work()
        });
        thread.join().map_err(|_| anyhow!("a thread panicked"))?
    })
}

fn enter(name: &str) -> std::io::Result<()> {
    Ok(move_into_link_name_space(File::open(path(name))?.as_fd(), Some(LinkNameSpaceType::Network))?)
}

/// The links of this thread's namespace.
pub fn current_links() -> Result<Vec<String>> {
    let table = fs_err::read_to_string("/proc/thread-self/net/dev")?;
    Ok(table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().to_owned())).collect())
}

/// The links of a named namespace. The list is empty if the namespace does not exist.
pub fn links(name: &str) -> Vec<String> {
    inside(name, current_links).unwrap_or_default()
}

/// Whether a route of this thread's namespace leads over the link, which implies that the link is up.
pub fn has_route_over(link: &str) -> Result<bool> {
    let table = fs_err::read_to_string("/proc/thread-self/net/route")?;
    Ok(table.lines().any(|line| line.split('\t').next() == Some(link)))
}

/// Runs lines of `ip` commands in this thread's namespace.
pub fn ip(lock: &FileLock, lines: &str) -> Result<()> {
    tool::run(tool::command("ip").args(["-batch", "-"]), lock, &format!("{lines}\n"))
}

/// Removes a link of this thread's namespace, and its peer. The kernel would do it with the namespace, but only later.
pub fn remove_link(lock: &FileLock, link: &str) -> Result<()> {
    let exists = || Ok::<_, anyhow::Error>(current_links()?.iter().any(|name| name == link));
    if exists()?
        && let Err(error) = ip(lock, &format!("link delete {link}"))
        && exists()?
    {
        return Err(error);
    }
    Ok(())
}

/// Sets a sysctl of this thread's namespace, named by its path below /proc/sys/net.
pub fn set_sysctl(name: &str, value: &str) -> Result<()> {
    Ok(fs_err::write(Path::new("/proc/sys/net").join(name), value)?)
}

pub fn remove(name: &str) -> Result<()> {
    mounts::detach(&path(name))?;
    Ok(files::remove(&path(name))?)
}
