//! One SSH host, which a test can power off, wipe or reinstall.

use std::net::Ipv4Addr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use keelyard_bundle::{Blob, Image};
use keelyard_model::node_files::paths;

use crate::container::Container;
use crate::network::BedNetwork;
use crate::shell::{new_key, output, sh};

/// How a host is installed.
#[derive(Clone, Debug)]
pub struct HostSetup {
    /// The port of sshd.
    pub port: u16,
    /// A user who may use sudo without a password, and as whom the bed's spec logs in.
    pub sudo_user: Option<&'static str>,
    /// Whether Debian's containerd runs, with Debian's config.
    pub containerd: bool,
    /// The index of a host to jump through. This machine and the host then cannot reach each other directly.
    pub behind: Option<usize>,
}

impl Default for HostSetup {
    fn default() -> Self {
        Self { port: 22, sudo_user: None, containerd: false, behind: None }
    }
}

pub struct Host {
    container: Container,
    network: Arc<BedNetwork>,
    number: u8,
    setup: HostSetup,
}

impl Host {
    pub(crate) fn new(network: Arc<BedNetwork>, number: u8, setup: HostSetup) -> Self {
        Self { container: Container::new(&network.slot, number.into()), network, number, setup }
    }

    /// The host name, which is also the node's name.
    pub fn name(&self) -> String {
        format!("host-{}", self.number)
    }

    /// The host's number, which starts at 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    pub fn address(&self) -> Ipv4Addr {
        self.network.host_address(self.number)
    }

    pub fn setup(&self) -> &HostSetup {
        &self.setup
    }

    /// Mounts an empty disk of this size on the directory, until the host is powered off.
    pub fn small_disk(&self, directory: &str, mib: u64) -> Result<()> {
        let script = r#"mkdir -p "$1"; mount -t tmpfs -o "size=$2m,mode=755" small "$1""#;
        output(&mut self.command(&["sh", "-ec", script, "sh", directory, &mib.to_string()])).map(drop)
    }

    /// Puts an image into the host's own containerd.
    pub fn import(&self, image: &Image) -> Result<()> {
        let archive = fs_err::File::open(&image.archive.path)?.into_parts().0;
        output(self.command(&["ctr", "-n", "k8s.io", "images", "import", "--local", "-"]).stdin(archive)).map(drop)
    }

    /// Installs what keelyard would upload, where keelyard would put it. The host must have its own containerd.
    pub fn preload(&self, binaries: &[&Blob], images: &[&Image]) -> Result<()> {
        binaries.iter().try_for_each(|binary| self.copy(&binary.path, &paths::stored(&binary.sha256)))?;
        images.iter().try_for_each(|image| {
            self.import(image)?;
            let labels = "io.cri-containerd.pinned=pinned keelyard.io/origin=bundle";
            self.run(&format!("ctr -n k8s.io images label {} {labels}", image.reference)).map(drop)
        })
    }

    /// Cuts the power, so that the host closes no connection. Its disk is kept.
    pub fn power_off(&self) -> Result<()> {
        let id = &self.id;
        let switch = self.network.switch();
        let number = self.number;
        let address = self.address();
        if !Path::new("/run/netns").join(id).exists() {
            return Ok(());
        }
        sh(&format!("ip -n {switch} link delete dev port{number}; ip neighbour flush to {address} dev {switch}"))?;
        self.kill()?;
        sh(&format!("ip netns delete {id}")).map(drop)
    }

    /// Returns once the host has booted.
    pub fn power_on(&self) -> Result<()> {
        let id = &self.id;
        let switch = self.network.switch();
        let number = self.number;
        let address = self.address();
        sh(&format!(
            "ip netns add {id}
             ip -n {id} link add eth0 address 02:00:00:00:01:{number:02x} type veth peer name port{number} netns {switch}
             ip -n {switch} link set dev port{number} master br0 up
             printf '%s\\n' 'link set dev lo up' 'address add {address}/24 dev eth0' 'link set dev eth0 up' \
                 'route add default via {}' | ip -n {id} -batch -
             ip neighbour flush to {address} dev {switch}",
            self.network.gateway()
        ))?;
        if self.setup.behind.is_some() {
            sh(&format!("ip -n {id} route add blackhole {}", self.network.machine()))?;
        }
        self.start(&self.name())?;
        self.await_boot()?;
        self.run("systemctl is-active ssh.service || { journalctl --unit ssh.service --lines 20; exit 1; }").map(drop)
    }

    /// Installs the host afresh, with its old address and host key, and boots it.
    pub fn wipe(&self) -> Result<()> {
        self.power_off()?;
        self.remove_disk()?;
        self.create_disk(&[&self.network.root])?;
        if !self.host_key().exists() {
            new_key(&self.host_key())?;
        }
        self.copy(&self.host_key(), "/etc/ssh/ssh_host_ed25519_key")?;
        let HostSetup { port, sudo_user, containerd, .. } = self.setup;
        let mut install = Command::new("chroot");
        install.arg(self.path("")).args([
            "/bin/sh",
            "-c",
            include_str!("install.sh"),
            "sh",
            &self.name(),
            &port.to_string(),
        ]);
        install.args([sudo_user.unwrap_or_default(), &containerd.to_string()]).env("PATH", "/usr/sbin:/usr/bin");
        output(install.stdin(fs_err::File::open(self.network.key_file().with_extension("pub"))?.into_parts().0))?;
        self.power_on()
    }

    /// Like [`Self::wipe`], but the host gets a new key.
    pub fn reinstall(&self) -> Result<()> {
        fs_err::remove_file(self.host_key())?;
        self.wipe()
    }

    fn host_key(&self) -> PathBuf {
        self.directory.with_extension("key")
    }
}

impl Deref for Host {
    type Target = Container;

    fn deref(&self) -> &Container {
        &self.container
    }
}
