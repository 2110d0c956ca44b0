//! `kubeconfig`.

use std::env;
use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelyard_engine::write_atomically;
use keelyard_lifecycle::KubeconfigUser;
use keelyard_pki::{Certificate, Kubeconfig};

use crate::arguments::{self, CommonOptions};
use crate::environment::{chown_to_sudo_user, user_home};
use crate::exit::refusal;
use crate::target::open_cluster;
use crate::terminal;

pub async fn run(options: arguments::KubeconfigOptions, common: &CommonOptions) -> Result<()> {
    let teammate = options.user.map(|user| KubeconfigUser { user, groups: options.group, ttl: options.ttl });
    let cluster = open_cluster(common).await?;
    let kubeconfig = cluster.kubeconfig(teammate.as_ref()).await?;
    if let Some((name, host)) = cluster.unmanaged_dns_record() {
        let record = if host.parse::<Ipv4Addr>().is_ok() { "an A record" } else { "a CNAME record" };
        terminal::eprint_line(format_args!(
            "This kubeconfig needs {record} from {name} to {host}, which you must create."
        ));
    }
    if io::stderr().is_terminal()
        && let Some(client) = kubeconfig.embedded_client()
    {
        let expiry = terminal::format_time(Certificate::from_pem(&client.cert)?.not_after);
        terminal::eprint_line(format_args!(
            "This kubeconfig works until {expiry}. Nothing renews it; fetch another by then."
        ));
    }
    if !options.merge {
        return terminal::print(kubeconfig.render());
    }
    let path = user_kubeconfig_path()?;
    merge(&kubeconfig, &path)?;
    terminal::print_line(format_args!("{} is now the current context in {}.", kubeconfig.context, path.display()))
}

/// The file in which kubectl first looks for the current context.
fn user_kubeconfig_path() -> Result<PathBuf> {
    let listed = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    let chosen = listed.iter().find(|path| path.exists()).or(listed.first()).cloned();
    let chosen = chosen.or_else(|| Some(user_home()?.join(".kube/config")));
    chosen.ok_or_else(|| refusal("cannot find your kubeconfig without a home directory; set KUBECONFIG"))
}

fn merge(kubeconfig: &Kubeconfig, path: &Path) -> Result<()> {
    // Resolve symlinks, so that a link into a repository of dotfiles is not replaced by a file.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let directory = path.parent().with_context(|| format!("{} names no file", path.display()))?;
    let missing: Vec<_> = directory.ancestors().take_while(|directory| !directory.exists()).collect();
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory);
    created.with_context(|| format!("cannot create {}", directory.display()))?;
    missing.into_iter().try_for_each(chown_to_sudo_user)?;

    // Lock the directory, so that concurrent merges do not overwrite each other.
    let lock = fs_err::File::open(directory)?;
    lock.lock()?;
    let before = path.metadata().ok();
    if before.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return Err(refusal(format!("{} is not a regular file; set KUBECONFIG to one", path.display())));
    }
    let existing = if before.is_some() { fs_err::read_to_string(&path)? } else { String::new() };
    let merged = kubeconfig.merge(&existing);
    let merged = merged.map_err(|error| refusal(format!("{} was left as it is: {error:#}", path.display())))?;
    write_atomically(&path, merged, 0o600)?;
    match before {
        Some(before) if rustix::process::geteuid().is_root() => lchown(&path, Some(before.uid()), Some(before.gid()))
            .with_context(|| format!("cannot give {} back to its owner", path.display())),
        _ => chown_to_sudo_user(&path),
    }
}

#[cfg(test)]
mod tests {
    use keelyard_pki::KeyPair;

    use super::*;

    fn kubeconfig(name: &str) -> Kubeconfig {
        Kubeconfig::embedded(name, "https://192.0.2.1", "ca", name, KeyPair { cert: "cert".into(), key: "key".into() })
    }

    #[test]
    fn merging_makes_a_private_file_and_then_adds_to_it_through_a_link() {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join(".kube/config");
        let link = home.path().join("link");
        merge(&kubeconfig("first"), &file).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        merge(&kubeconfig("second"), &link).unwrap();
        let text = fs_err::read_to_string(&file).unwrap();
        assert!(link.is_symlink() && text.contains("first") && text.contains("second"));
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_file_that_is_not_a_kubeconfig_is_left_unchanged() {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("config");
        fs_err::write(&file, "clusters: [").unwrap();
        assert!(merge(&kubeconfig("a"), &file).unwrap_err().to_string().contains("left as it is"));
        assert_eq!(fs_err::read_to_string(&file).unwrap(), "clusters: [");
        assert!(merge(&kubeconfig("a"), home.path()).unwrap_err().to_string().contains("not a regular file"));
    }
}
