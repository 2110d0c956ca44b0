//! Finds the container runtime, and talks to containerd.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Result, bail};
use keelyard_model::node_files::paths;
pub use keelyard_protocol::CONTAINERD_SOCKET;
use keelyard_protocol::image_archive;

use super::command;
use super::disk::Disk;
use super::files::parse_yaml;
use super::gate::{Gate, Permit};

const KNOWN_SOCKETS: [&str; 3] =
    [CONTAINERD_SOCKET, "unix:///var/run/crio/crio.sock", "unix:///var/run/cri-dockerd.sock"];

fn path_of(socket: &str) -> &str {
    socket.strip_prefix("unix://").unwrap_or(socket)
}

pub fn is_listening(socket: &str) -> bool {
    UnixStream::connect(path_of(socket)).is_ok()
}

pub fn listening() -> Vec<&'static str> {
    KNOWN_SOCKETS.into_iter().filter(|socket| is_listening(socket)).collect()
}

/// Returns the only socket that was found. It fails if there are none or several.
pub fn only(found: &[&str]) -> Result<String> {
    match found {
        [socket] => Ok((*socket).to_owned()),
        [] => bail!(
            "found no container runtime: nothing answers at {}; start one, or give the host's `criSocket`",
            KNOWN_SOCKETS.join(", ")
        ),
        _ => bail!(
            "found several container runtimes: {}; stop all but one, or give the host's `criSocket`",
            found.join(", ")
        ),
    }
}

/// Whether this is the socket of the machine's `containerd.service`.
pub fn is_system_containerd(socket: &str) -> bool {
    path_of(socket).trim_start_matches("/var") == "/run/containerd/containerd.sock"
}

/// Parses `ctr plugins list`, whose columns are the type, ID, platforms and status.
fn lists_failed_cri(plugins: &str) -> bool {
    plugins.lines().any(|row| {
        let columns: Vec<_> = row.split_whitespace().collect();
        matches!(columns[..], ["io.containerd.grpc.v1", "cri", .., "error"])
    })
}

/// Parses `ctr images list`. The first column is the name, and the last has the labels as in `a=1,b=2`. Names that are
/// image IDs are left out.
fn label_values(table: &str, label: &str) -> BTreeMap<String, String> {
    let row = |line: &str| {
        let mut columns = line.split_whitespace();
        let name = columns.next().filter(|name| !name.starts_with("sha256:"))?;
        let mut pairs = columns.flat_map(|column| column.split(','));
        let value = pairs.find_map(|pair| pair.strip_prefix(label)?.strip_prefix('='))?;
        Some((name.to_owned(), value.to_owned()))
    };
    table.lines().filter_map(row).collect()
}

fn ctr_binary() -> String {
    let own = format!("{}/ctr", paths::BIN);
    if Path::new(&own).exists() { own } else { "ctr".to_owned() }
}

/// A client of containerd's `k8s.io` namespace, through `ctr`.
pub struct Containerd {
    socket: String,
}

impl Containerd {
    const PINNED: &str = "io.cri-containerd.pinned";
    /// The label that says why keelyard imported an image: `bundle` or `user`.
    pub const ORIGIN: &str = "keelyard.io/origin";

    /// Returns `None` if the socket belongs to another runtime.
    pub fn at(socket: &str) -> Option<Self> {
        socket.contains("containerd").then(|| Self { socket: path_of(socket).to_owned() })
    }

    pub fn is_listening(&self) -> bool {
        is_listening(&self.socket)
    }

    pub fn ctr(&self, permit: Permit, arguments: &[&str]) -> Result<String> {
        command::run(permit, &ctr_binary(), &self.with_global_flags(arguments))
    }

    pub fn query(&self, arguments: &[&str]) -> Result<String> {
        command::query(&ctr_binary(), &self.with_global_flags(arguments))
    }

    fn with_global_flags<'a>(&'a self, arguments: &[&'a str]) -> Vec<&'a str> {
        [&["--address", &self.socket, "--namespace", "k8s.io"], arguments].concat()
    }

    /// Whether containerd says that it could not load the plugin that kubelet talks to.
    pub fn has_failed_cri(&self) -> bool {
        self.query(&["--timeout", "20s", "plugins", "list"]).is_ok_and(|table| lists_failed_cri(&table))
    }

    /// The reference and digest of each image that passes one of the filters.
    pub fn images(&self, filters: &[&str]) -> Result<Vec<(String, String)>> {
        let table = self.query(&[&["images", "list"], filters].concat())?;
        let row = |line: &str| {
            let mut columns = line.split_whitespace();
            Some((columns.next()?.to_owned(), columns.nth(1)?.to_owned()))
        };
        Ok(table.lines().skip(1).filter_map(row).collect())
    }

    pub fn images_from(&self, origin: &str) -> Result<Vec<(String, String)>> {
        self.images(&[&format!("labels.\"{}\"=={origin}", Self::ORIGIN)])
    }

    /// Returns the references of the images that were imported from bundles. It is faster than [`Self::images_from`].
    pub fn bundled(&self) -> Result<Vec<String>> {
        let list = self.query(&["images", "list", "--quiet", &format!("labels.\"{}\"==bundle", Self::ORIGIN)])?;
        Ok(list.lines().map(str::to_owned).collect())
    }

    /// The label's value on each image that has it, by the image's name.
    pub fn values_of_label(&self, label: &str) -> Result<BTreeMap<String, String>> {
        Ok(label_values(&self.query(&["images", "list", &format!("labels.\"{label}\"")])?, label))
    }

    /// Imports an archive, which may be compressed, and returns the names of its images.
    /// They are pinned, since no registry may be able to serve them again.
    pub fn import(&self, permit: Permit, archive: &str, origin: &str) -> Result<Vec<String>> {
        let arguments = self.with_global_flags(&["images", "import", "--local", "-"]);
        let input = image_archive::open(archive.as_ref())?;
        let output = command::run_with_input(permit, &ctr_binary(), &arguments, input)?;
        let names: Vec<_> =
            output.lines().filter_map(|line| line.strip_prefix("unpacking ")?.split(' ').next()).collect();
        if names.is_empty() {
            bail!("the archive holds no image with a name; save the image by its name and tag");
        }
        let pinned_label = format!("{}=pinned", Self::PINNED);
        let origin_label = format!("{}={origin}", Self::ORIGIN);
        for name in &names {
            self.ctr(permit, &["images", "label", name, &pinned_label, &origin_label])?;
        }
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    /// Removes these images under all their names, except names of content that one of `kept` shares.
    pub fn remove_images(
        &self,
        permit: Permit,
        unwanted: &[(String, String)],
        kept: &[(String, String)],
    ) -> Result<()> {
        let has_digest = |list: &[(String, String)], digest: &str| list.iter().any(|(_, other)| other == digest);
        let is_alias = |name: &str| name.starts_with("sha256:") || name.contains("@sha256:");
        for image @ (name, digest) in &self.images(&[])? {
            let is_unwanted_alias = is_alias(name) && has_digest(unwanted, digest) && !has_digest(kept, digest);
            if unwanted.contains(image) || is_unwanted_alias {
                self.ctr(permit, &["images", "remove", name])?;
            }
        }
        Ok(())
    }
}

pub fn recorded_cri_socket(disk: &Disk) -> Result<Option<String>> {
    let config = disk.text(paths::KUBELET_INSTANCE_CONFIG)?.as_deref().and_then(parse_yaml);
    Ok(config.and_then(|config| Some(config["containerRuntimeEndpoint"].as_str()?.to_owned())))
}

/// Returns this node's containerd, or `None` if the node uses another runtime.
pub fn node_containerd() -> Result<Option<Containerd>> {
    let recorded = recorded_cri_socket(&Disk::open(Gate::DryRun)?)?;
    Ok(Containerd::at(recorded.as_deref().unwrap_or(CONTAINERD_SOCKET)))
}

/// Like [`node_containerd`], but also returns `None` if containerd is not running.
pub fn running_containerd() -> Result<Option<Containerd>> {
    Ok(node_containerd()?.filter(Containerd::is_listening))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_cri_plugins_failure_counts() {
        let table =
            |status| format!("io.containerd.snapshotter.v1 zfs - error\nio.containerd.grpc.v1  cri  -  {status}\n");
        assert!(lists_failed_cri(&table("error")));
        assert!(!lists_failed_cri(&table("ok")));
    }

    #[test]
    fn detection_lists_what_it_found() {
        assert_eq!(only(&KNOWN_SOCKETS[1..2]).unwrap(), KNOWN_SOCKETS[1]);
        let none = only(&[]).unwrap_err().to_string();
        assert!(KNOWN_SOCKETS.iter().all(|socket| none.contains(socket)));
        let several = only(&KNOWN_SOCKETS[..2]).unwrap_err().to_string();
        assert!(several.contains("containerd.sock") && several.contains("crio.sock") && !several.contains("dockerd"));
    }
}
