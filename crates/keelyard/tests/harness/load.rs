//! Clients that keep writing to the API and calling a Service, and record the longest outage.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Cluster, WEB_PORT, http_get};

const LONGEST_GAP: Duration = Duration::from_secs(2);
/// Like a client behind a load balancer, the writer tries the next server after this long.
const TIMEOUT: Duration = Duration::from_millis(700);
const PAUSE: Duration = Duration::from_millis(100);

pub struct Load {
    stop: Arc<AtomicBool>,
    namespace: String,
    writer: JoinHandle<CallStats>,
    caller: JoinHandle<CallStats>,
}

#[derive(Default)]
struct CallStats {
    succeeded: Vec<usize>,
    longest_gap: Duration,
    /// The failures of the longest gap, and when it ended.
    gap_details: String,
}

impl Load {
    /// Starts the clients. They authenticate with a token, as a pod does, and trust only the current CA.
    /// [`super::web`] must be running.
    pub fn start(cluster: &Cluster, namespace: &str, api_servers: Vec<Ipv4Addr>, node: Ipv4Addr) -> Self {
        cluster.kubectl(&format!("create namespace {namespace}"));
        cluster.kubectl(&format!("-n {namespace} create serviceaccount writer"));
        cluster.kubectl(&format!("-n {namespace} create role writer --verb create --resource configmaps"));
        cluster.kubectl(&format!(
            "-n {namespace} create rolebinding writer --role writer --serviceaccount {namespace}:writer"
        ));
        let token = cluster.kubectl(&format!("-n {namespace} create token writer"));
        let kubeconfig =
            keelyard_pki::Kubeconfig::parse(&std::fs::read_to_string(cluster.path("kubeconfig")).unwrap()).unwrap();
        let roots = reqwest::Certificate::from_pem_bundle(kubeconfig.embedded_ca().unwrap().as_bytes()).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = reqwest::Client::builder().tls_certs_only(roots).no_proxy().timeout(TIMEOUT).build().unwrap();

        let stop = Arc::new(AtomicBool::new(false));
        let path = format!("api/v1/namespaces/{namespace}/configmaps");
        let mut server = 0;
        let writer = repeat(&stop, move |number| {
            let url = format!("https://{}:6443/{path}", api_servers[server % api_servers.len()]);
            let object = json!({"metadata": {"name": format!("write-{number}")}});
            let sent = runtime.block_on(async {
                client.post(url).bearer_auth(token.trim()).json(&object).send().await?.error_for_status()
            });
            sent.map(drop).map_err(|error| {
                server += 1;
                format!("{:#}", anyhow::Error::from(error))
            })
        });
        let caller = repeat(&stop, move |_| http_get((node, WEB_PORT), TIMEOUT).map(drop));
        Self { stop, namespace: namespace.to_owned(), writer, caller }
    }

    /// Asserts that no acknowledged write is lost, and that neither the API nor the Service was unavailable for long.
    pub fn assert_undisturbed(self, cluster: &Cluster) {
        self.assert_no_loss(cluster, LONGEST_GAP);
    }

    /// Like [`Self::assert_undisturbed`], for a cluster that may be unavailable for as long as `longest_gap`.
    pub fn assert_no_loss(self, cluster: &Cluster, longest_gap: Duration) {
        self.stop.store(true, Ordering::Relaxed);
        let writes = self.writer.join().unwrap();
        let calls = self.caller.join().unwrap();
        let stored = cluster.kubectl(&format!("-n {} get configmaps -o name", self.namespace));
        let stored: BTreeSet<_> = stored.lines().collect();
        let lost: Vec<_> = writes
            .succeeded
            .iter()
            .filter(|number| !stored.contains(format!("configmap/write-{number}").as_str()))
            .collect();
        assert!(lost.is_empty(), "lost writes: {lost:?}");
        for (what, stats) in [("API", &writes), ("Service", &calls)] {
            eprintln!("{what}: {} answers, longest gap {:.2?}", stats.succeeded.len(), stats.longest_gap);
        }
        for (what, stats) in [("API", writes), ("Service", calls)] {
            assert!(stats.succeeded.len() > 50, "the {what} was hardly tried");
            assert!(
                stats.longest_gap <= longest_gap,
                "the {what} was unavailable for {:?}:\n{}",
                stats.longest_gap,
                stats.gap_details
            );
        }
    }
}

/// A client of one address, which records its longest outage.
pub struct Caller {
    stop: Arc<AtomicBool>,
    calls: Arc<AtomicUsize>,
    thread: JoinHandle<CallStats>,
}

impl Caller {
    pub fn of_web(address: Ipv4Addr) -> Self {
        Self::start(move || http_get((address, 80), TIMEOUT).map(drop))
    }

    /// Calls the server that the kubeconfig names, and checks its certificate.
    pub fn of_api(cluster: &Cluster, address: Ipv4Addr) -> Self {
        let kubeconfig = std::fs::read_to_string(cluster.path("kubeconfig")).unwrap();
        let server = format!("https://{address}:6443");
        assert!(kubeconfig.contains(&server), "the kubeconfig does not name {server}");
        let kubeconfig = keelyard_pki::Kubeconfig::parse(&kubeconfig).unwrap();
        let roots = reqwest::Certificate::from_pem_bundle(kubeconfig.embedded_ca().unwrap().as_bytes()).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = reqwest::Client::builder().tls_certs_only(roots).no_proxy().timeout(TIMEOUT).build().unwrap();
        Self::start(move || {
            let sent =
                runtime.block_on(async { client.get(format!("{server}/version")).send().await?.error_for_status() });
            sent.map(drop).map_err(|error| format!("{:#}", anyhow::Error::from(error)))
        })
    }

    fn start(mut call: impl FnMut() -> Result<(), String> + Send + 'static) -> Self {
        let stop = Arc::default();
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let thread = repeat(&stop, move |_| {
            call()?;
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(())
        });
        let caller = Self { stop, calls, thread };
        caller.await_answers();
        caller
    }

    fn await_answers(&self) {
        let wanted = self.calls.load(Ordering::Relaxed) + 10;
        let has_enough = || self.calls.load(Ordering::Relaxed) >= wanted;
        super::eventually("the client gets answers", || if has_enough() { Ok(()) } else { Err(String::new()) });
    }

    /// Waits until the client gets replies again, and asserts that no outage was longer than `limit`.
    pub fn assert_gap_within(self, what: &str, limit: Duration) {
        self.await_answers();
        self.stop.store(true, Ordering::Relaxed);
        let stats = self.thread.join().unwrap();
        eprintln!("{what}: {} answers, longest gap {:.2?}", stats.succeeded.len(), stats.longest_gap);
        assert!(
            stats.longest_gap <= limit,
            "{what} was unavailable for {:?}:\n{}",
            stats.longest_gap,
            stats.gap_details
        );
    }
}

fn repeat(
    stop: &Arc<AtomicBool>,
    mut attempt: impl FnMut(usize) -> Result<(), String> + Send + 'static,
) -> JoinHandle<CallStats> {
    let stop = stop.clone();
    spawn(move || {
        let mut stats = CallStats::default();
        let mut last_success = Instant::now();
        let mut failures = Vec::new();
        for number in (0..).take_while(|_| !stop.load(Ordering::Relaxed)) {
            let outcome = attempt(number);
            if let Err(error) = &outcome {
                failures.push(error.clone());
            }
            if last_success.elapsed() > stats.longest_gap {
                stats.longest_gap = last_success.elapsed();
                stats.gap_details =
                    format!("{}\nuntil {}", failures[..failures.len().min(12)].join("\n"), jiff::Timestamp::now());
            }
            if outcome.is_ok() {
                stats.succeeded.push(number);
                last_success = Instant::now();
                failures.clear();
            }
            sleep(if outcome.is_ok() { PAUSE } else { PAUSE / 5 });
        }
        stats
    })
}
