//! etcd and kube-apiserver as plain processes on loopback, with no node and no controller.

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use keelyard_bundle::Bundle;
use keelyard_kube::{Access, Api};
use keelyard_pki::{Authority, KeyPair, Profile, ServiceAccountKey};
use keelyard_spec::release::Part;
use tar::Archive;
use tempfile::TempDir;

/// The only name in the server's certificate, so every client also connects as through a tunnel.
const SERVER_NAME: &str = "kubernetes";
const PATIENCE: Duration = Duration::from_secs(120);

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct BareApi {
    /// From the start of etcd until `/readyz` first passed.
    pub took: Duration,
    port: u16,
    ca: String,
    admin: KeyPair,
    program: PathBuf,
    api_server: Option<Process>,
    _etcd: Process,
    folder: TempDir,
}

impl BareApi {
    /// Returns once it is ready. The programs are unpacked into `programs`, once.
    pub async fn start(bundle: &Bundle, programs: &Path) -> Result<Self> {
        let (etcd, program) = (unpacked(bundle, Part::Etcd, programs)?, unpacked(bundle, Part::ApiServer, programs)?);
        let (folder, now) = (TempDir::new()?, Timestamp::now());
        let authority = Authority::generate("test", now)?;
        let ca = authority.certificate()?.to_pem();
        let serving = authority.issue(&Profile::server("server", vec![SERVER_NAME.into()], vec![]), now)?;
        let admin = authority.issue(&Profile::client("admin", &["system:masters"]), now)?;
        let signer = ServiceAccountKey::generate()?;
        for (name, text) in
            [("ca.crt", &ca), ("sa.key", &signer.key), ("server.crt", &serving.cert), ("server.key", &serving.key)]
        {
            fs_err::write(folder.path().join(name), text)?;
        }

        let arguments = "--unsafe-no-fsync --listen-client-urls=unix://etcd:0 --advertise-client-urls=unix://etcd:0 \
                         --listen-peer-urls=unix://peer:0";
        let (began, _etcd) = (Instant::now(), spawn(&etcd, arguments, folder.path(), "etcd.log")?);
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut server = Self { took: Duration::ZERO, port, ca, admin, program, api_server: None, _etcd, folder };
        server.restart().await?;
        server.took = began.elapsed();
        Ok(server)
    }

    /// Kills the API server, and returns once another is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.api_server = None;
        let arguments = format!(
            "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --secure-port={} \
             --etcd-servers=unix://etcd:0 --client-ca-file=ca.crt --tls-cert-file=server.crt \
             --tls-private-key-file=server.key --service-account-issuer=https://kubernetes \
             --service-account-key-file=sa.key --service-account-signing-key-file=sa.key \
             --service-cluster-ip-range=10.96.0.0/12 --authorization-mode=RBAC --allow-privileged \
             --disable-admission-plugins=ServiceAccount",
            self.port
        );
        let (api, started, log) = (self.connect()?.with_retries_for(Duration::ZERO), Instant::now(), "api-server.log");
        let process = self.api_server.insert(spawn(&self.program, &arguments, self.folder.path(), log)?);
        while let Err(error) = api.get_raw("/readyz").await {
            if process.0.try_wait()?.is_some() || started.elapsed() > PATIENCE {
                bail!("{error:#}\n{}", fs_err::read_to_string(self.folder.path().join(log))?);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// On loopback.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn connect(&self) -> Result<Api> {
        self.connect_as_to(SERVER_NAME)
    }

    pub fn connect_as_to(&self, server_name: &str) -> Result<Api> {
        let (server, KeyPair { cert, key }) = (&format!("https://127.0.0.1:{}", self.port), &self.admin);
        Api::new(Access { server, ca_pem: &self.ca, cert_pem: cert, key_pem: key, tls_server_name: Some(server_name) })
    }
}

fn spawn(program: &Path, arguments: &str, folder: &Path, log: &str) -> Result<Process> {
    let log = fs_err::File::create(folder.join(log))?.into_file();
    Ok(Process(Command::new(program).args(arguments.split_whitespace()).current_dir(folder).stderr(log).spawn()?))
}

/// The program of one of the bundle's images, which is unpacked into `folder` once.
pub fn unpacked(bundle: &Bundle, part: Part, folder: &Path) -> Result<PathBuf> {
    static UNPACKING: Mutex<()> = Mutex::new(());

    let image = &bundle.image(part)?.archive;
    let path = folder.join(format!("{}-{}", part.name(), image.sha256));
    let _turn = UNPACKING.lock().unwrap_or_else(PoisonError::into_inner);
    if !path.exists() {
        let partial = path.with_extension(std::process::id().to_string());
        unpack(&image.path, part.name(), &partial)?;
        fs_err::rename(partial, &path)?;
    }
    Ok(path)
}

fn unpack(image: &Path, name: &str, to: &Path) -> Result<()> {
    for blob in Archive::new(fs_err::File::open(image)?).entries()? {
        let mut blob = BufReader::new(blob?);
        let layer: Box<dyn Read> = match blob.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::GzDecoder::new(blob)),
            _ => Box::new(blob),
        };
        // A blob that is no layer ends at its first entry.
        for mut file in Archive::new(layer).entries()?.map_while(Result::ok) {
            if file.header().entry_type().is_file() && file.path()?.ends_with(name) {
                file.unpack(to)?;
                return Ok(());
            }
        }
    }
    bail!("{} holds no {name}", image.display())
}
