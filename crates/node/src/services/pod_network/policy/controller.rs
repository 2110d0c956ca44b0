//! Keeps the rules in step with the cluster. The rules stay as they are until every list is complete.

use std::future::pending;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use keelyard_kube::{Api, ListScope, TypedObject, Watch};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::attachments::Changes;
use super::enforcer::Enforcer;
use super::objects::{Namespace, NetworkPolicy, Pod};
use super::resolve::ClusterObjects;
use crate::services::agent::{ErrorLog, WatchErrors};
use crate::services::pod_network::nodes::ClusterNodes;
use crate::services::pod_network::options::PodNetworkOptions;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A page is held whole while it is parsed, and whole Pods are large.
const PAGE_SIZE: u32 = 50;
/// This short wait picks up a policy that has arrived together with a pod.
const POLICY_GRACE: Duration = Duration::from_millis(5);
/// How often attachments are read where inotify is unavailable.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Sets `is_enforcing` once the first rules are loaded. It returns only if the API keeps rejecting its credentials.
pub async fn run(
    api: &Api,
    options: &PodNetworkOptions,
    mut cluster_nodes: watch::Receiver<Option<ClusterNodes>>,
    is_enforcing: watch::Sender<bool>,
) -> Result<()> {
    let mut enforcer = Enforcer::new(&options.root)?;
    let mut policies = Watched::<NetworkPolicy>::new(api);
    // A cluster without policies does not pay for a watch of all pods on every node.
    let mut workloads: Option<Workloads> = None;
    let mut errors = ErrorLog::default();
    let mut last_summary = String::new();
    let mut check_at = Instant::now() + options.repair_interval;
    loop {
        let policies_are_current = policies.is_current;
        tokio::select! {
            changed = policies.changed() => changed?,
            changed = Workloads::changed(workloads.as_mut(), policies_are_current) => {
                changed?;
                timeout(POLICY_GRACE, policies.changed()).await.unwrap_or(Ok(()))?;
            }
            Ok(()) = cluster_nodes.changed() => {}
            () = sleep_until(check_at) => {
                check_at = Instant::now() + options.repair_interval;
                match enforcer.detect_drift().await {
                    Ok(false) => {}
                    Ok(true) => eprintln!("the rules of network policies were changed from outside"),
                    Err(error) => eprintln!("{error:#}"),
                }
            }
        }
        let Some(policies) = policies.objects.as_deref() else { continue };
        if policies.is_empty() {
            workloads = None;
        } else if workloads.is_none() {
            workloads = Some(Workloads::new(api, options));
        }
        let Some(nodes) = cluster_nodes.borrow().clone() else { continue };
        match errors.record(update(&mut enforcer, policies, workloads.as_ref(), &nodes).await) {
            Some(Some(summary)) => {
                if summary != last_summary {
                    eprintln!("{summary}");
                    last_summary = summary;
                }
                is_enforcing.send_if_modified(|is_enforcing| !std::mem::replace(is_enforcing, true));
            }
            Some(None) => {}
            None => {
                options.counts.failures.fetch_add(1, Ordering::Relaxed);
                check_at = check_at.min(Instant::now() + RETRY_DELAY);
            }
        }
    }
}

/// Returns a line for the log, or `None` if something is not known yet.
async fn update(
    enforcer: &mut Enforcer,
    policies: &[NetworkPolicy],
    workloads: Option<&Workloads>,
    nodes: &ClusterNodes,
) -> Result<Option<String>> {
    let Some(own_range) = nodes.own_range else { return Ok(None) };
    let mut cluster = ClusterObjects { policies, pods: &[], namespaces: &[], other_nodes: &nodes.peers(), own_range };
    if let Some(workloads) = workloads {
        let (Some(pods), Some(namespaces)) = (&workloads.pods.objects, &workloads.namespaces.objects) else {
            enforcer.hold_back_new_pods(own_range).await?;
            return Ok(None);
        };
        cluster.pods = pods;
        cluster.namespaces = namespaces;
    }
    let known_pods = enforcer.enforce(cluster).await?;
    Ok(Some(format!("network policies: {}; pods of this node in their rules: {known_pods}", policies.len())))
}

/// The objects that policies select.
struct Workloads {
    pods: Watched<Pod>,
    namespaces: Watched<Namespace>,
    attachments: Option<Changes>,
}

impl Workloads {
    fn new(api: &Api, options: &PodNetworkOptions) -> Self {
        let attachments = Changes::watch(&options.root).inspect_err(|error| eprintln!("{error:#}; polling instead"));
        Self { pods: Watched::new(api), namespaces: Watched::new(api), attachments: attachments.ok() }
    }

    /// New pods wait while the watch of policies is interrupted, since one that selects them may have been missed.
    async fn changed(workloads: Option<&mut Self>, policies_are_current: bool) -> Result<()> {
        let Some(Self { pods, namespaces, attachments }) = workloads else { return pending().await };
        let attached = async {
            match attachments {
                Some(changes) => changes.next().await,
                None => {
                    sleep(POLL_INTERVAL).await;
                    Ok(())
                }
            }
        };
        tokio::select! {
            changed = pods.changed(), if policies_are_current => changed,
            changed = namespaces.changed() => changed,
            changed = attached => changed,
        }
    }
}

/// The latest objects of one kind.
struct Watched<K> {
    watch: Watch<K>,
    errors: WatchErrors,
    /// This is `None` until the first list is complete.
    objects: Option<Vec<K>>,
    /// This is false while the watch is interrupted.
    is_current: bool,
}

impl<K: TypedObject + Clone + PartialEq> Watched<K> {
    fn new(api: &Api) -> Self {
        let watch = api.watch_typed(&ListScope::all()).with_page_size(PAGE_SIZE);
        Self { watch, errors: WatchErrors::default(), objects: None, is_current: false }
    }

    /// Returns when `objects` or `is_current` has changed. It is cancel-safe.
    async fn changed(&mut self) -> Result<()> {
        loop {
            let latest = self.errors.check(self.watch.next().await)?;
            let was_current = std::mem::replace(&mut self.is_current, latest.is_some());
            if let Some(latest) = latest.filter(|latest| self.objects.as_deref() != Some(*latest)) {
                self.objects = Some(latest.to_vec());
                return Ok(());
            }
            if self.is_current != was_current {
                return Ok(());
            }
        }
    }
}
