//! The images of source `packages`. The same programs and node root always give the same bytes.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use keelyard_spec::Arch;
use keelyard_spec::release::{Part, Release};

use crate::elf::{self, Program};
use crate::job::Job;
use crate::oci::{Built, Config, Files};
use crate::store::Stored;

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const LOADER: &str = "ld-linux-x86-64.so.2";
/// What Go and Rust programs are usually linked with.
const BASE_LIBRARIES: [&str; 7] =
    [LOADER, "libc.so.6", "libdl.so.2", "libgcc_s.so.1", "libm.so.6", "libpthread.so.0", "libresolv.so.2"];
const PASSWD: &str = "root:x:0:0:root:/root:/sbin/nologin\n\
                      nonroot:x:65532:65532:nonroot:/nonexistent:/sbin/nologin\n\
                      nobody:x:65534:65534:nobody:/nonexistent:/sbin/nologin\n";
/// From this minor on, kube-proxy talks to conntrack by netlink and needs no program for it.
const NETLINK_CONNTRACK: u32 = 32;

/// An image's reference and archive.
type Named = (String, Stored);

pub struct Workshop<'a> {
    job: &'a Job,
    release: Release,
    root: PathBuf,
}

impl<'a> Workshop<'a> {
    pub fn new(job: &'a Job, release: Release) -> Result<Self> {
        Ok(Self { job, release, root: job.root()? })
    }

    fn debian(&self, path: &str) -> Result<PathBuf> {
        elf::resolve(&self.root, path)
    }

    /// The lowest layer of every image but pause.
    pub fn base(&self) -> Result<Files> {
        let mut files = Files::default();
        for folder in ["bin", "lib", "lib64", "sbin"] {
            files.link(folder, &format!("usr/{folder}")).folder(&format!("usr/{folder}"), 0o755);
        }
        for path in BASE_LIBRARIES.map(|name| format!("{LIBRARIES}/{name}")) {
            files.program(&path, &self.debian(&path)?);
        }
        for path in ["etc/protocols", "etc/services", "etc/ssl/certs/ca-certificates.crt"] {
            files.data(path, &self.debian(path)?);
        }
        files
            .link(&format!("usr/lib64/{LOADER}"), &format!("/{LIBRARIES}/{LOADER}"))
            .text("etc/passwd", PASSWD)
            .text("etc/group", "root:x:0:\nnonroot:x:65532:\nnogroup:x:65534:\n")
            .text("etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
            .folder("root", 0o700)
            .folder("run", 0o755)
            .link("var/run", "/run")
            .folder("tmp", 0o1777);
        Ok(files)
    }

    /// Adds the libraries that `program` needs and the base lacks.
    fn add_libraries(&self, files: &mut Files, program: &Path) -> Result<()> {
        for (name, source) in Program::read(program)?.libraries(&self.root, Arch::Amd64)? {
            if !BASE_LIBRARIES.contains(&name.as_str()) {
                files.program(&format!("{LIBRARIES}/{name}"), &source);
            }
        }
        Ok(())
    }

    pub fn install(&self, files: &mut Files, path: &str, program: &Path) -> Result<()> {
        self.add_libraries(files.program(path, program), program)
    }

    fn build(&self, part: Part, layers: &[Files], config: &Config) -> Result<Named> {
        let _task = self.job.task(&format!("building the {} image", part.name()), None);
        self.build_as(self.release.image(part), layers, config)
    }

    pub fn build_as(&self, reference: String, layers: &[Files], config: &Config) -> Result<Named> {
        let layers = layers.iter().map(|files| files.pack(&self.job.store)).collect::<Result<Vec<_>>>()?;
        let archive = Built::new(Arch::Amd64, &layers, config)?.save(&self.job.store, &reference)?;
        Ok((reference, archive))
    }

    /// The image of a part whose program comes from conda-forge.
    pub fn around(&self, part: Part, program: &Path) -> Result<Named> {
        let (mut layers, mut top) = (vec![self.base()?], Files::default());
        if part == Part::CoreDns {
            self.add_libraries(top.server("coredns", program), program)?;
            layers.push(top);
            return self.build(part, &layers, &Config { entrypoint: &["/coredns"], command: &[], user: "65532:65532" });
        }
        if part == Part::KubeProxy {
            // A layer of its own, since the node image builds on those below the program.
            let mut nft = Files::default();
            self.install(&mut nft, "usr/sbin/nft", &self.debian("usr/sbin/nft")?)?;
            layers.push(nft);
            if self.release.kubernetes.minor < NETLINK_CONNTRACK {
                self.install(&mut top, "usr/sbin/conntrack", &self.debian("usr/sbin/conntrack")?)?;
            }
        }
        self.install(&mut top, &format!("usr/local/bin/{}", part.name()), program)?;
        layers.push(top);
        self.build(part, &layers, &Config { command: &[part.name()], ..Config::default() })
    }

    pub fn etcd(&self) -> Result<Named> {
        let mut top = Files::default();
        for name in ["etcd", "etcdctl", "etcdutl"] {
            self.install(&mut top, &format!("usr/local/bin/{name}"), &self.debian(&format!("usr/bin/{name}"))?)?;
        }
        self.build(Part::Etcd, &[self.base()?, top], &Config { command: &["etcd"], ..Config::default() })
    }

    pub fn pause(&self) -> Result<Named> {
        let (catatonit, mut files) = (self.debian("usr/bin/catatonit")?, Files::default());
        ensure!(Program::read(&catatonit)?.loader.is_none(), "Debian's catatonit is no longer a static program");
        files.program("pause", &catatonit);
        self.build(Part::Pause, &[files], &Config { entrypoint: &["/pause", "-P"], command: &[], user: "65535:65535" })
    }

    pub fn toolbox(&self) -> Result<Named> {
        let (busybox, mut top) = (self.debian("usr/bin/busybox")?, Files::default());
        let listing = Command::new(&busybox).arg("--list").output();
        let listing = listing.with_context(|| format!("cannot run {}", busybox.display()))?;
        for applet in String::from_utf8_lossy(&listing.stdout).lines() {
            top.link(&format!("usr/bin/{applet}"), "busybox");
        }
        for applet in ["httpd", "nc", "nslookup", "sh", "wget"] {
            ensure!(top.contains(&format!("usr/bin/{applet}")), "Debian's busybox has no {applet}");
        }
        self.install(&mut top, "usr/bin/busybox", &busybox)?;
        self.build(Part::Toolbox, &[self.base()?, top], &Config { command: &["sh"], ..Config::default() })
    }
}
