//! The images of source `packages`. The same binaries and node root always give the same bytes.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use keelyard_spec::Arch;
use keelyard_spec::release::{CoreImage, Release};

use crate::elf::{self, ElfBinary};
use crate::job::Job;
use crate::oci::{BuiltImage, ImageConfig, LayerFiles};
use crate::root;
use crate::store::BlobRef;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const LOADER: &str = "ld-linux-x86-64.so.2";
/// What Go and Rust binaries are usually linked with.
const BASE_LIBRARIES: [&str; 7] =
    [LOADER, "libc.so.6", "libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0", "libresolv.so.2"];
const PASSWD: &str = "root:x:0:0:root:/root:/sbin/nologin\n\
                      nonroot:x:65532:65532:nonroot:/nonexistent:/sbin/nologin\n\
                      nobody:x:65534:65534:nobody:/nonexistent:/sbin/nologin\n";
/// From this minor on, kube-proxy talks to conntrack by netlink and needs no binary for it.
const NETLINK_CONNTRACK: u32 = 32;

/// An image's reference and archive.
type NamedImage = (String, BlobRef);

pub struct ImageBuilder<'a> {
    job: &'a Job,
    release: Release,
    root: PathBuf,
}

impl<'a> ImageBuilder<'a> {
    pub fn new(job: &'a Job, release: Release) -> Result<Self> {
        Ok(Self { job, release, root: root::ensure_once(job)? })
    }

    fn debian_file(&self, path: &str) -> Result<PathBuf> {
        elf::resolve(&self.root, path)
    }

    /// The lowest layer of every image but pause.
    pub fn base(&self) -> Result<LayerFiles> {
        let mut files = LayerFiles::default();
        for directory in ["bin", "lib", "lib64", "sbin"] {
            files.link(directory, &format!("usr/{directory}")).directory(&format!("usr/{directory}"), 0o755);
        }
        for path in BASE_LIBRARIES.map(|name| format!("{LIBRARIES}/{name}")) {
            files.binary(&path, &self.debian_file(&path)?);
        }
        for path in ["etc/protocols", "etc/services", "etc/ssl/certs/ca-certificates.crt"] {
            files.data(path, &self.debian_file(path)?);
        }
        files
            .link(&format!("usr/lib64/{LOADER}"), &format!("/{LIBRARIES}/{LOADER}"))
            .text("etc/passwd", PASSWD)
            .text("etc/group", "root:x:0:\nnonroot:x:65532:\nnogroup:x:65534:\n")
            .text("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
            .directory("root", 0o700)
            .directory("run", 0o755)
            .link("var/run", "/run")
            .directory("tmp", 0o1777);
        Ok(files)
    }

    /// Adds the libraries that `binary` needs and the base lacks.
    fn add_libraries(&self, files: &mut LayerFiles, binary: &Path) -> Result<()> {
        for (name, source) in ElfBinary::read(binary)?.libraries(&self.root, Arch::Amd64)? {
            if !BASE_LIBRARIES.contains(&name.as_str()) {
                files.binary(&format!("{LIBRARIES}/{name}"), &source);
            }
        }
        Ok(())
    }

    pub fn install(&self, files: &mut LayerFiles, path: &str, binary: &Path) -> Result<()> {
        self.add_libraries(files.binary(path, binary), binary)
    }

    fn build(&self, part: CoreImage, layers: &[LayerFiles], config: &ImageConfig) -> Result<NamedImage> {
        let _task = self.job.task(&format!("building the {} image", part.name()), None);
        self.build_as(self.release.image(part), layers, config)
    }

    pub fn build_as(&self, reference: String, layers: &[LayerFiles], config: &ImageConfig) -> Result<NamedImage> {
        let layers = layers.iter().map(|files| files.pack(&self.job.store)).collect::<Result<Vec<_>>>()?;
        let archive = BuiltImage::new(Arch::Amd64, &layers, config)?.save(&self.job.store, &reference)?;
        Ok((reference, archive))
    }

    /// The image of a part whose binary comes from conda-forge.
    pub fn component(&self, part: CoreImage, binary: &Path) -> Result<NamedImage> {
        let mut layers = vec![self.base()?];
        let mut top = LayerFiles::default();
        if part == CoreImage::CoreDns {
            self.add_libraries(top.binary_with_low_ports("coredns", binary), binary)?;
            layers.push(top);
            return self.build(
                part,
                &layers,
                &ImageConfig { entrypoint: &["/coredns"], command: &[], user: "65532:65532" },
            );
        }
        if part == CoreImage::KubeProxy {
            // nft gets its own layer, since the node image builds on the layers below the kube-proxy binary.
            let mut nft = LayerFiles::default();
            self.install(&mut nft, "usr/sbin/nft", &self.debian_file("usr/sbin/nft")?)?;
            layers.push(nft);
            if self.release.kubernetes.minor < NETLINK_CONNTRACK {
                self.install(&mut top, "usr/sbin/conntrack", &self.debian_file("usr/sbin/conntrack")?)?;
            }
        }
        self.install(&mut top, &format!("usr/local/bin/{}", part.name()), binary)?;
        layers.push(top);
        self.build(part, &layers, &ImageConfig { command: &[part.name()], ..ImageConfig::default() })
    }

    pub fn etcd(&self) -> Result<NamedImage> {
        let mut top = LayerFiles::default();
        for name in ["etcd", "etcdctl", "etcdutl"] {
            self.install(&mut top, &format!("usr/local/bin/{name}"), &self.debian_file(&format!("usr/bin/{name}"))?)?;
        }
        self.build(CoreImage::Etcd, &[self.base()?, top], &ImageConfig { command: &["etcd"], ..ImageConfig::default() })
    }

    pub fn pause(&self) -> Result<NamedImage> {
        let catatonit = self.debian_file("usr/bin/catatonit")?;
        let mut files = LayerFiles::default();
        ensure!(ElfBinary::read(&catatonit)?.loader.is_none(), "Debian's catatonit is no longer a static binary");
        files.binary("pause", &catatonit);
        self.build(
            CoreImage::Pause,
            &[files],
            &ImageConfig { entrypoint: &["/pause", "-P"], command: &[], user: "65535:65535" },
        )
    }

    pub fn toolbox(&self) -> Result<NamedImage> {
        let busybox = self.debian_file("usr/bin/busybox")?;
        let mut top = LayerFiles::default();
        let listing = Command::new(&busybox).arg("--list").output();
        let listing = listing.with_context(|| format!("cannot run {}", busybox.display()))?;
        for applet in String::from_utf8_lossy(&listing.stdout).lines() {
            top.link(&format!("usr/bin/{applet}"), "busybox");
        }
        for applet in ["httpd", "nc", "nslookup", "sh", "wget"] {
            ensure!(top.contains(&format!("usr/bin/{applet}")), "Debian's busybox has no {applet}");
        }
        self.install(&mut top, "usr/bin/busybox", &busybox)?;
        self.build(
            CoreImage::Toolbox,
            &[self.base()?, top],
            &ImageConfig { command: &["sh"], ..ImageConfig::default() },
        )
    }
}
