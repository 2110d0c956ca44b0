//! Who runs keelyard, and where its helpers are.

use std::env;
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use keelyard_bundle::Cache;
use keelyard_lifecycle::{Downloader, Tools};

use crate::arguments::Common;
use crate::exit::refusal;
use crate::terminal::{self, Person, shell_word};

/// For a command that asks nothing.
pub fn tools(common: &Common) -> Result<Tools> {
    Ok(Tools {
        cache: Cache::open(Cache::default_dir().map_err(refusal)?)?,
        node_program: env::current_exe().context("cannot find keelyard's own file")?.with_file_name("keelyard-node"),
        passphrase: passphrase()?,
        owner: behind_sudo(),
        timeout: common.timeout.unwrap_or(Tools::DEFAULT_TIMEOUT),
        observer: Arc::new(Person::new(false)),
    })
}

pub fn downloader(common: &Common) -> Downloader {
    Downloader {
        cache: Cache::default_dir().and_then(Cache::open).map_err(|error| format!("{error:#}")),
        progress: Arc::new(Person::new(false)),
        timeout: common.timeout.unwrap_or(Tools::DEFAULT_TIMEOUT),
        home: users_home(),
        owner: behind_sudo(),
    }
}

pub fn passphrase() -> Result<Option<String>> {
    let passphrase = env::var_os("KEELYARD_PASSPHRASE").map(|value| value.into_string());
    passphrase.transpose().map_err(|_| refusal("KEELYARD_PASSPHRASE is not UTF-8"))
}

/// For a command that asks first, unless it was told `--yes`.
pub fn asking_tools(common: &Common, command: &str) -> Result<Tools> {
    if !common.yes && !terminal::can_ask() {
        return Err(refusal(format!("`{command}` asks first, and there is no terminal to ask on; add --yes")));
    }
    Ok(Tools { observer: Arc::new(Person::new(!common.yes)), ..tools(common)? })
}

/// The user and group who became root through sudo.
pub fn behind_sudo() -> Option<(u32, u32)> {
    let id = |variable| env::var(variable).ok()?.parse::<u32>().ok();
    let ids = id("SUDO_UID").zip(id("SUDO_GID"));
    ids.filter(|(user, _)| *user != 0 && rustix::process::geteuid().is_root())
}

/// Gives a file that keelyard has just made to the user behind sudo, if there is one.
pub fn hand_over(path: &Path) -> Result<()> {
    let Some((user, group)) = behind_sudo() else { return Ok(()) };
    lchown(path, Some(user), Some(group)).with_context(|| format!("cannot give {} to user {user}", path.display()))
}

/// The person's own home, even where sudo has put root's in its place.
pub fn users_home() -> Option<PathBuf> {
    let home_of = |user: u32| {
        let entry = Command::new("getent").args(["passwd", &user.to_string()]).output().ok()?.stdout;
        String::from_utf8(entry).ok()?.split(':').nth(5).map(PathBuf::from)
    };
    match behind_sudo() {
        Some((user, _)) if env::home_dir() == home_of(0) => home_of(user),
        _ => env::home_dir(),
    }
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// What the user types to run this keelyard again, on the same state.
pub fn own_command() -> String {
    let mut words = Vec::new();
    if behind_sudo().is_some() {
        words.push("sudo".to_owned());
        for variable in ["KEELYARD_STATE", "KEELYARD_CACHE"] {
            words.extend(env::var(variable).ok().map(|value| format!("{variable}={}", shell_word(&value))));
        }
    }
    let found = on_path("keelyard").and_then(|path| path.canonicalize().ok());
    let elsewhere = env::current_exe().ok().filter(|own| Some(own) != found.as_ref());
    words.push(elsewhere.map_or("keelyard".to_owned(), |own| shell_word(&own.to_string_lossy())));
    words.join(" ")
}
