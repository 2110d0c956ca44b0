//! The contract that every cloud provider must meet. Many checks share a cluster, since each takes time to create.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::json;

use crate::chapters::Chapters;
use crate::cloud::{Cloud, CloudResource};
use crate::cluster::{APPLY, Cluster, DELETE};
use crate::proxy::{Faults, Proxy};

type Resources = BTreeSet<CloudResource>;

/// The contract on a cloud that answers every call. It also checks that a plan's calls do not grow with the cluster.
pub fn without_faults(cloud: &dyn Cloud) {
    Scenario::new(cloud, Faults::None).run();
}

/// The contract on a cloud that throttles, paginates and loses replies. `CONTRACT_SEED` picks the affected requests.
pub fn with_random_faults(cloud: &dyn Cloud) {
    let seed = std::env::var("CONTRACT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let scenario = Scenario::new(cloud, Faults::Random(seed));
    scenario.run();
    let stats = scenario.proxy.stats();
    assert!(
        stats.throttled > 0 && stats.lost_writes > 0 && stats.paged > 0,
        "some kind of fault was never injected: {stats:?}"
    );
}

/// Checks that each write in a cluster's life is idempotent, or that keelyard looks for its result before retrying it.
pub fn with_lost_replies(cloud: &dyn Cloud) {
    let scenario = Scenario::new(cloud, Faults::LostReplies);
    let before = cloud.all_resources();
    let cluster = scenario.cluster();
    scenario.apply_converges(&cluster);
    scenario.drift_is_repaired(&cluster, &before, &(&cloud.all_resources() - &before));
    scenario.announce("delete leaves nothing");
    cluster.run(DELETE);
    scenario.assert_only(&before, "after delete");
    let stats = scenario.proxy.stats();
    assert!(stats.lost_writes * 2 >= stats.writes.len(), "too few replies were lost: {stats:?}");
}

struct Scenario<'a> {
    cloud: &'a dyn Cloud,
    faults: Faults,
    proxy: Proxy,
    started: Instant,
}

impl<'a> Scenario<'a> {
    fn new(cloud: &'a dyn Cloud, faults: Faults) -> Self {
        Self {
            cloud,
            faults,
            proxy: Proxy::start(cloud.origins(), cloud.wire_protocol(), faults),
            started: Instant::now(),
        }
    }

    fn run(&self) {
        let chapters = Chapters::default();
        let before = self.cloud.all_resources();
        let mut first = self.cluster();
        self.apply_converges(&first);
        let whole = &self.cloud.all_resources() - &before;
        let writes = self.proxy.stats().writes.len();
        assert!(!whole.is_empty(), "apply created nothing");

        chapters.run("concurrency", || {
            let concurrent = self.proxy.stats().max_concurrent_writes;
            eprintln!("    {writes} writes, up to {concurrent} at once");
            assert!(concurrent > 1, "independent resources are created one after the other");
        });
        chapters.run("drift", || self.drift_is_repaired(&first, &before, &whole));
        chapters
            .run("two clusters", || self.two_clusters_of_one_name_are_kept_apart(&mut first, &before, &whole, writes));
        chapters.run("half-built cluster", || self.a_half_built_cluster_is_deleted(writes));
        chapters.run("pre-existing network", || self.a_pre_existing_network_is_kept());
        self.announce("done");
    }

    /// `whole` is what the `apply` of `first` has created, with this many writes. Both clusters are deleted at the end.
    fn two_clusters_of_one_name_are_kept_apart(
        &self,
        first: &mut Cluster,
        before: &Resources,
        whole: &Resources,
        writes: usize,
    ) {
        self.announce("a cluster of the same name is killed repeatedly while it is created");
        let second = self.cluster();
        let with_first = self.cloud.all_resources();
        self.kill_until_done(&second, APPLY, writes);
        second.assert_no_changes("after applies that were killed");
        let of_second = &self.cloud.all_resources() - &with_first;
        assert_eq!(
            count_by_kind(&of_second),
            count_by_kind(whole),
            "killed applies created other resources: {of_second:#?}"
        );
        first.assert_no_changes("after a cluster of the same name was created");

        if self.faults == Faults::None {
            self.plans_do_not_grow(first);
        }

        self.announce("delete keeps the cluster of the same name");
        first.run_within_permissions(DELETE);
        self.assert_only(&(before | &of_second), "after delete");
        second.assert_no_changes("after a cluster of the same name was deleted");

        self.announce("delete is killed repeatedly");
        self.kill_until_done(&second, DELETE, writes / 2);
        self.assert_only(before, "after deletes that were killed");
    }

    fn a_half_built_cluster_is_deleted(&self, writes: usize) {
        self.announce("a half-built cluster is deleted");
        let before = self.cloud.all_resources();
        let half = self.cluster();
        assert!(half.kill_after(writes / 2, APPLY));
        assert_ne!(self.cloud.all_resources(), before);
        half.run(DELETE);
        self.assert_only(&before, "after the delete of a half-built cluster");
    }

    fn apply_converges(&self, cluster: &Cluster) {
        self.announce("apply leaves nothing to do");
        let changes = cluster.plan();
        assert!(!changes.is_empty() && changes.iter().all(|change| change["action"] == "create"), "{changes:#?}");
        cluster.run(&format!("{APPLY} -vv"));
        self.assert_log_holds_no_credential(&cluster.stderr());
        cluster.assert_within_permissions();
        cluster.assert_no_changes("after apply");
        let writes = self.proxy.stats().writes.len();
        cluster.run(APPLY);
        assert_eq!(self.proxy.stats().writes[writes..], [""; 0], "a second apply changed the cloud");
    }

    fn assert_log_holds_no_credential(&self, log: &str) {
        assert!(log.lines().any(|line| line.contains("debug: ") && line.contains(": 200 in ")), "{log}");
        // These begin an AWS signature, a bearer token, a Keystone token and a private key.
        let markers = ["AWS4-HMAC", "Bearer ", "gAAAAA", "PRIVATE KEY"];
        for secret in markers.into_iter().chain([self.cloud.credential()]) {
            assert!(!log.contains(secret), "the log holds `{secret}`:\n{log}");
        }
    }

    fn drift_is_repaired(&self, cluster: &Cluster, before: &Resources, whole: &Resources) {
        self.announce("drift is found and repaired");
        let kinds = self.cloud.drift(whole);
        assert!(!kinds.is_empty());
        let changes = cluster.plan();
        for kind in kinds {
            let is_found = changes.iter().any(|change| change["kind"] == kind);
            assert!(is_found, "the plan misses the change to a {kind}: {:#}", json!(changes));
        }
        cluster.run_within_permissions(APPLY);
        cluster.assert_no_changes("after drift was repaired");
        assert_eq!(
            count_by_kind(&(&self.cloud.all_resources() - before)),
            count_by_kind(whole),
            "the repair left other resources"
        );
    }

    fn plans_do_not_grow(&self, cluster: &mut Cluster) {
        self.announce("a plan for more workers takes no more calls");
        let calls = |cluster: &Cluster| {
            let before = self.proxy.stats().calls;
            cluster.assert_no_changes("with a pool resized");
            self.proxy.stats().calls - before
        };
        let few = cluster.workers().as_u64().unwrap();
        let calls_for_few = calls(cluster);
        let many = few + 6;
        *cluster.workers() = json!(many);
        let resources = self.cloud.all_resources().len();
        cluster.run_within_permissions(APPLY);
        assert!(self.cloud.all_resources().len() >= resources + 6, "the pool did not grow");
        let calls_for_many = calls(cluster);
        eprintln!("    {calls_for_few} calls with {few} workers, {calls_for_many} with {many}");
        assert!(calls_for_many <= calls_for_few);
    }

    fn a_pre_existing_network_is_kept(&self) {
        self.announce("a pre-existing network is used and kept");
        let without = self.cloud.all_resources();
        let mut cluster = self.cluster();
        cluster.set_provider(&self.cloud.create_existing_network());
        let before = self.cloud.all_resources();
        assert!(before.len() > without.len(), "the pre-existing network is not listed");
        cluster.run_within_permissions(APPLY);
        cluster.assert_no_changes("on a pre-existing network");
        cluster.run_within_permissions(DELETE);
        self.assert_only(&before, "after the delete on a pre-existing network");
    }

    /// Kills a command at its first write, and then at each sixth of `writes`, until a run of it ends by itself.
    fn kill_until_done(&self, cluster: &Cluster, args: &str, writes: usize) {
        let mut kills = 0;
        let mut allowed = 1;
        while cluster.kill_after(allowed, args) {
            kills += 1;
            // A run may spend writes on retrying what is not ready, so each run is allowed more than the last.
            allowed = writes / 6 + kills;
            assert!(kills < 60, "`{args}` makes no progress");
        }
        assert!(kills >= 3, "`{args}` was killed only {kills} times");
    }

    #[track_caller]
    fn assert_only(&self, expected: &Resources, when: &str) {
        let found = self.cloud.all_resources();
        let left = &found - expected;
        let lost = expected - &found;
        assert!(left.is_empty() && lost.is_empty(), "{when}, these are left: {left:#?}\nand these are lost: {lost:#?}");
    }

    fn cluster(&self) -> Cluster<'_> {
        Cluster::new(self.cloud, &self.proxy)
    }

    fn announce(&self, title: &str) {
        eprintln!("{:>4} s, {:?}: {title}", self.started.elapsed().as_secs(), self.faults);
    }
}

/// The number of resources of each kind.
fn count_by_kind(resources: &Resources) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    for resource in resources {
        *counts.entry(resource.kind.as_str()).or_default() += 1;
    }
    counts
}
