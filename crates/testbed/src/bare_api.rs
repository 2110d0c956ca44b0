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
use keelyard_kube::{Api, ApiClientConfig};
use keelyard_pki::{Authority, CertificateProfile, KeyPair, ServiceAccountKey};
use keelyard_spec::release::CoreImage;
use tar::Archive;
use tempfile::TempDir;

/// The only name in the server's certificate, so every client must set a TLS server name, as it does for a tunnel.
const SERVER_NAME: &str = "kubernetes";
const TIMEOUT: Duration = Duration::from_secs(120);

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct StandaloneApiServer {
    /// From the start of etcd until `/readyz` first passed.
    pub took: Duration,
    port: u16,
    ca: String,
    admin: KeyPair,
    binary: PathBuf,
    api_server: Option<Process>,
    _etcd: Process,
    directory: TempDir,
}

impl StandaloneApiServer {
    /// Returns once the API server is ready. The binaries are unpacked into `binary_dir` on first use.
    pub async fn start(bundle: &Bundle, binary_dir: &Path) -> Result<Self> {
        let etcd = unpacked(bundle, CoreImage::Etcd, binary_dir)?;
        let binary = unpacked(bundle, CoreImage::ApiServer, binary_dir)?;
        let directory = TempDir::new()?;
        let now = Timestamp::now();
        let authority = Authority::generate("test", now)?;
        let ca = authority.certificate()?.to_pem();
        let serving = authority.issue(&CertificateProfile::server("server", vec![SERVER_NAME.into()], vec![]), now)?;
        let admin = authority.issue(&CertificateProfile::client("admin", &["system:masters"]), now)?;
        let signer = ServiceAccountKey::generate()?;
        for (name, text) in
            [("ca.crt", &ca), ("sa.key", &signer.key), ("server.crt", &serving.cert), ("server.key", &serving.key)]
        {
            fs_err::write(directory.path().join(name), text)?;
        }

        let arguments = "--unsafe-no-fsync --listen-client-urls=unix://etcd:0 --advertise-client-urls=unix://etcd:0 \
                         --listen-peer-urls=unix://peer:0";
        let began = Instant::now();
        let _etcd = spawn(&etcd, arguments, directory.path(), "etcd.log")?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut server = Self { took: Duration::ZERO, port, ca, admin, binary, api_server: None, _etcd, directory };
        server.restart().await?;
        server.took = began.elapsed();
        Ok(server)
    }

    /// Kills the API server, and returns once a new one is ready.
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
        let api = self.connect()?.with_retry_timeout(Duration::ZERO);
        let started = Instant::now();
        let log = "api-server.log";
        let process = self.api_server.insert(spawn(&self.binary, &arguments, self.directory.path(), log)?);
        while let Err(error) = api.get_raw("/readyz").await {
            if process.0.try_wait()?.is_some() || started.elapsed() > TIMEOUT {
                bail!("{error:#}\n{}", fs_err::read_to_string(self.directory.path().join(log))?);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// The API server's port on loopback.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn connect(&self) -> Result<Api> {
        self.connect_with_server_name(SERVER_NAME)
    }

    pub fn connect_with_server_name(&self, server_name: &str) -> Result<Api> {
        let server = &format!("https://127.0.0.1:{}", self.port);
        let KeyPair { cert, key } = &self.admin;
        Api::new(ApiClientConfig {
            server,
            ca_pem: &self.ca,
            cert_pem: cert,
            key_pem: key,
            tls_server_name: Some(server_name),
        })
    }
}

fn spawn(binary: &Path, arguments: &str, directory: &Path, log: &str) -> Result<Process> {
    let log = fs_err::File::create(directory.join(log))?.into_file();
    Ok(Process(Command::new(binary).args(arguments.split_whitespace()).current_dir(directory).stderr(log).spawn()?))
}

/// The path of the binary in one of the bundle's images, which is unpacked into `directory` on first use.
pub fn unpacked(bundle: &Bundle, part: CoreImage, directory: &Path) -> Result<PathBuf> {
    static UNPACKING: Mutex<()> = Mutex::new(());

    let image = &bundle.image(part)?.archive;
    let path = directory.join(format!("{}-{}", part.name(), image.sha256));
    let _guard = UNPACKING.lock().unwrap_or_else(PoisonError::into_inner);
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
        // A blob that is not a layer fails to parse at its first entry, and is skipped.
        for mut file in Archive::new(layer).entries()?.map_while(Result::ok) {
            if file.header().entry_type().is_file() && file.path()?.ends_with(name) {
                file.unpack(to)?;
                return Ok(());
            }
        }
    }
    bail!("{} holds no {name}", image.display())
}
