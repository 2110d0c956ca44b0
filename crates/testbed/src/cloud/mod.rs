//! Real machines for a fake cloud.
//!
//! A [`Region`] watches a [`Source`], and boots a system container for each instance, from its user data, through real
//! cloud-init. A router that no machine can modify enforces the cloud's firewall rules, and implements its public
//! addresses and load balancers. The test, keelyard and the fake cloud run in a network namespace that is connected
//! only to that router.

mod controller;
mod dns;
mod health;
mod https;
mod image;
mod network;
mod registry;
mod rules;
mod services;
mod shared;
mod view;
mod volumes;
mod watcher;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, anyhow, ensure};
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::map_request;
use axum::serve::ListenerExt;
use keelyard_spec::Version;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use self::shared::Shared;
pub use self::view::{CloudView, HealthCheck, IngressPeer, IngressRule, Instance, LoadBalancer, Source};
use self::watcher::{Watcher, WatcherCommand};
use crate::Container;
use crate::mutex::lock;
use crate::slot::Slot;

/// The address of the test and keelyard, as the cloud sees them.
pub const USER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 10);
/// The source address of machines that have no public address.
pub const NAT: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 254);
/// The address of the fake metadata server and of the resolver. A real metadata server's address is never used.
pub const METADATA: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 254);
/// The address at which machines reach the cloud's APIs.
pub const SERVICES: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 80);

const REGISTRIES: [&str; 6] = ["registry.k8s.io", "public.ecr.aws", "gcr.io", "ghcr.io", "quay.io", "docker.io"];

pub struct Region {
    shared: Arc<Shared>,
    commands: mpsc::Sender<WatcherCommand>,
    /// A runtime whose threads are in the test's network namespace.
    user_runtime: Runtime,
    _router_runtime: Runtime,
}

impl Region {
    /// Fetches the bundles of these versions, and runs `test` on a thread in new namespaces, which all that it starts
    /// inherits. So the fake cloud must be started in there.
    ///
    /// # Panics
    /// If the test does, or if a machine did not boot, cloud-init failed, or the cloud controller refused a Node.
    pub fn run(versions: &[Version], test: impl FnOnce(&Self) + Send) {
        let outcome = (|| {
            let slot = Arc::new(Slot::take(|_| Ok(true))?);
            versions.iter().try_for_each(|version| crate::bundle(*version).map(drop))?;
            let image = image::layers()?;
            let sealed = std::thread::scope(|scope| scope.spawn(|| Self::run_sealed(&slot, image, test)).join());
            sealed.unwrap_or_else(|panic| resume_unwind(panic))
        })();
        if let Err(error) = outcome {
            panic!("{error:#}");
        }
    }

    fn run_sealed(slot: &Arc<Slot>, image: [std::path::PathBuf; 2], test: impl FnOnce(&Self)) -> Result<()> {
        network::seal(&slot.directory)?;
        let shared = Arc::<Shared>::default();
        let busybox = image[1].join("usr/bin/busybox");
        let runtime = || anyhow::Ok(Builder::new_multi_thread().worker_threads(1).enable_all().build()?);
        let in_router = network::in_router(runtime)?;
        let resolver = network::in_router(|| Ok(UdpSocket::bind((METADATA, 53))?))?;
        spawn_service(&in_router, &shared, dns::run(shared.clone(), resolver));
        spawn_service(&in_router, &shared, health::run(shared.clone()));
        spawn_service(&in_router, &shared, controller::run(shared.clone()));
        spawn_service(&in_router, &shared, controller::serve_workloads(shared.clone()));
        spawn_service(&in_router, &shared, registry::answer_probes(listen(SERVICES, registry::PROBE_PORT)?));
        let images = registry::router(shared.clone(), busybox);
        spawn_service(&in_router, &shared, serve(shared.clone(), listen(SERVICES, registry::PORT)?, images, |_| None));

        let watcher = Watcher::new(shared.clone(), slot.clone(), image)?;
        let (commands, inbox) = mpsc::channel();
        let region = Self { shared: shared.clone(), commands, user_runtime: runtime()?, _router_runtime: in_router };
        let watcher = std::thread::spawn(move || watcher.run(&inbox));
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&region)));
        drop(region);
        let logs = watcher.join().map_err(|_| anyhow!("the source panicked"))?;
        let faults = Vec::from_iter(lock(&shared.faults).clone());
        if outcome.is_err() || !faults.is_empty() {
            eprintln!("The ends of the machines' logs:\n{logs}");
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    }

    /// From now on, the machines, the firewall rules and the load balancers follow this source.
    pub fn watch(&self, source: impl Source) {
        // A watcher that has died is reported at the test's end.
        let _ = self.commands.send(WatcherCommand::Watch(Box::new(source)));
    }

    /// Reads the source again, and returns once the result is in effect. New machines have then started to boot.
    pub fn sync(&self) -> Result<()> {
        let (sender, outcome) = mpsc::channel();
        let _ = self.commands.send(WatcherCommand::Sync(sender));
        outcome.recv().context("the source panicked")?
    }

    /// The view that is in effect.
    pub fn view(&self) -> Arc<CloudView> {
        self.shared.view()
    }

    pub fn machine(&self, instance: &str) -> Result<Container> {
        lock(&self.shared.machines).get(instance).cloned().with_context(|| format!("{instance} has no machine"))
    }

    /// Sets a variable for every unit and login on the machines that boot from now on. The value must have no spaces
    /// or quotes.
    pub fn set_env(&self, name: &str, value: &str) {
        lock(&self.shared.environment).insert(name.into(), value.into());
    }

    pub fn add_name(&self, name: &str, address: Ipv4Addr) {
        lock(&self.shared.names).insert(name.to_ascii_lowercase(), address);
    }

    /// A value for a spec's `kubernetes.registries`, with which every add-on's image is a fake that binds the
    /// container's ports and answers its probes.
    pub fn registries(&self) -> Value {
        let mirror = json!({"mirror": format!("http://{SERVICES}:{}", registry::PORT)});
        REGISTRIES.into_iter().map(|host| (host, mirror.clone())).collect()
    }

    /// Each `user:password` with which a machine has pulled an image whose name begins with `private/`.
    pub fn registry_logins(&self) -> Vec<String> {
        lock(&self.shared.registry_logins).iter().cloned().collect()
    }

    /// Serves the machines at [`METADATA`] or [`SERVICES`]. Handlers may take the caller as an `Extension<Instance>`.
    pub fn serve(&self, address: Ipv4Addr, port: u16, router: Router) -> Result<()> {
        self.serve_with_hop_limit(address, port, router, |_| None)
    }

    /// Like [`Self::serve`], but with a hop limit on the replies to each machine. Its pods are two hops away.
    pub fn serve_with_hop_limit(
        &self,
        address: Ipv4Addr,
        port: u16,
        router: Router,
        hops: impl Fn(&Instance) -> Option<u32> + Send + 'static,
    ) -> Result<()> {
        spawn_service(
            &self.user_runtime,
            &self.shared,
            serve(self.shared.clone(), listen(address, port)?, router, hops),
        );
        Ok(())
    }

    /// Serves one page under this name, at [`SERVICES`]. Machines that boot from now on trust its CA, and no other.
    pub fn serve_https_page(&self, name: &str, body: String) -> Result<()> {
        const CA_FILE: &str = "/etc/testbed-ca.crt";
        let authority = keelyard_pki::Authority::generate("testbed", jiff::Timestamp::now())?;
        let tls = https::acceptor(&authority, name)?;
        lock(&self.shared.files).insert(CA_FILE.to_owned(), authority.cert);
        self.set_env("SSL_CERT_FILE", CA_FILE);
        self.add_name(name, SERVICES);
        spawn_service(&self.user_runtime, &self.shared, https::serve_page(listen(SERVICES, 443)?, tls, body));
        Ok(())
    }

    /// Lets the machines reach this port of the test's loopback, as the same port of [`SERVICES`].
    pub fn publish(&self, port: u16) -> Result<()> {
        let listener = listen(SERVICES, port)?;
        spawn_service(&self.user_runtime, &self.shared, async move {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            loop {
                let (mut client, _) = listener.accept().await?;
                tokio::spawn(async move {
                    let mut server = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Ok(())
    }
}

fn listen(address: Ipv4Addr, port: u16) -> Result<TcpListener> {
    let listener = network::in_router(|| Ok(TcpListener::bind((address, port))?));
    let listener = listener.with_context(|| format!("cannot listen at {address}:{port}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Spawns a task that should run as long as the region. Its failure fails the test.
fn spawn_service(runtime: &Runtime, shared: &Arc<Shared>, task: impl Future<Output = Result<()>> + Send + 'static) {
    let shared = shared.clone();
    runtime
        .spawn(async move { task.await.map_err(|error| shared.fault(format!("a fake service stopped: {error:#}"))) });
}

async fn serve(
    shared: Arc<Shared>,
    listener: TcpListener,
    router: Router,
    hops: impl Fn(&Instance) -> Option<u32> + Send + 'static,
) -> Result<()> {
    let known = shared.clone();
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(move |stream| {
        let caller = stream.peer_addr().ok().and_then(|peer| known.instance_at(peer.ip()));
        if let Some(Err(error)) = caller.as_ref().and_then(&hops).map(|hops| stream.set_ttl(hops)) {
            known.fault(format!("cannot set a hop limit: {error}"));
        }
    });
    let name_caller = move |ConnectInfo(peer): ConnectInfo<SocketAddr>, mut request: Request| {
        if let Some(caller) = shared.instance_at(peer.ip()) {
            request.extensions_mut().insert(caller);
        }
        std::future::ready(request)
    };
    let service = router.layer(map_request(name_caller)).into_make_service_with_connect_info::<SocketAddr>();
    Ok(axum::serve(listener, service).await?)
}
