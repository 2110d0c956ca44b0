//! The process's environment: the user who runs keelyard, the cache, and the `keelyard-node` binary.

use std::env;
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use keelyard_bundle::Cache;
use keelyard_lifecycle::{CommandContext, Downloader};

use crate::arguments::CommonOptions;
use crate::exit::refusal;
use crate::terminal::{self, TerminalObserver, shell_quote};

/// The tools for a command that asks for no confirmation.
pub fn tools(common: &CommonOptions) -> Result<CommandContext> {
    Ok(CommandContext {
        cache: Cache::open(Cache::default_dir().map_err(refusal)?)?,
        node_binary: own_binary().context("cannot find keelyard's own file")?.with_file_name("keelyard-node"),
        passphrase: passphrase()?,
        owner: sudo_user(),
        timeout: common.timeout.unwrap_or(CommandContext::DEFAULT_TIMEOUT),
        observer: Arc::new(TerminalObserver::new(false)),
    })
}

pub fn downloader(common: &CommonOptions) -> Downloader {
    Downloader {
        cache: Cache::default_dir().and_then(Cache::open).map_err(|error| format!("{error:#}")),
        progress: Arc::new(TerminalObserver::new(false)),
        timeout: common.timeout.unwrap_or(CommandContext::DEFAULT_TIMEOUT),
        home: user_home(),
        owner: sudo_user(),
    }
}

pub fn passphrase() -> Result<Option<String>> {
    let passphrase = env::var_os("KEELYARD_PASSPHRASE").map(|value| value.into_string());
    passphrase.transpose().map_err(|_| refusal("KEELYARD_PASSPHRASE is not UTF-8"))
}

/// The tools for a command that asks for confirmation, unless `--yes` was given.
pub fn confirming_tools(common: &CommonOptions, command: &str) -> Result<CommandContext> {
    if !common.yes && !terminal::can_ask() {
        return Err(refusal(format!(
            "`{command}` needs a confirmation, and there is no terminal to ask for it; add --yes"
        )));
    }
    Ok(CommandContext { observer: Arc::new(TerminalObserver::new(!common.yes)), ..tools(common)? })
}

/// The uid and gid of the user who became root through sudo.
pub fn sudo_user() -> Option<(u32, u32)> {
    let id = |variable| env::var(variable).ok()?.parse::<u32>().ok();
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|(user, _)| *user != 0)
}

/// Makes the user who ran sudo, if there is one, the owner of a file that keelyard has just created.
pub fn chown_to_sudo_user(path: &Path) -> Result<()> {
    let Some((user, group)) = sudo_user() else { return Ok(()) };
    lchown(path, Some(user), Some(group)).with_context(|| format!("cannot give {} to user {user}", path.display()))
}

/// The user's own home directory, even if sudo has replaced `$HOME` with root's.
pub fn user_home() -> Option<PathBuf> {
    let home_of = |user: u32| {
        let entry = Command::new("getent").args(["passwd", &user.to_string()]).output().ok()?.stdout;
        String::from_utf8(entry).ok()?.split(':').nth(5).map(PathBuf::from)
    };
    match sudo_user() {
        Some((user, _)) if env::home_dir() == home_of(0) => home_of(user),
        _ => env::home_dir(),
    }
}

pub fn find_in_path(binary: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(binary)).find(|path| path.is_file())
}

/// The command with which the user runs this keelyard binary again, on the same state.
pub fn invocation() -> String {
    let mut args = Vec::new();
    if sudo_user().is_some() {
        args.push("sudo".to_owned());
        for variable in ["KEELYARD_STATE", "KEELYARD_CACHE"] {
            if let Ok(value) = env::var(variable) {
                args.push(format!("{variable}={}", shell_quote(&value)));
            }
        }
    }
    let in_path = find_in_path("keelyard").and_then(|path| path.canonicalize().ok());
    match own_binary() {
        Ok(binary) if in_path.as_ref() != Some(&binary) => args.push(shell_quote(&binary.to_string_lossy())),
        _ => args.push("keelyard".to_owned()),
    }
    args.join(" ")
}

/// The path of the running keelyard, with symlinks resolved.
fn own_binary() -> std::io::Result<PathBuf> {
    let path = env::current_exe()?;
    // Linux has resolved them already. macOS gives the path that the program was started by.
    if cfg!(target_os = "linux") { Ok(path) } else { path.canonicalize() }
}
