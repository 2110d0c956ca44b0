//! The part of the add-ons' test that is about charts: a shop from a chart repository, its database from a registry,
//! and a plain Job.

use keelyard_testbed::charts::{ChartRegistry, ChartRepository};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Cluster, TOOLBOX, eventually, run};

/// A variable that is set only in the environment of `keelyard`.
const PASSWORD: (&str, &str) = ("SHOP_PASSWORD", "correct-horse-battery");
/// A command that fails unless the pod network and DNS work when the pod starts.
const RESOLVE: &str = "nslookup -type=a kubernetes.default.svc.cluster.local";

pub struct Charts {
    repository: ChartRepository,
    registry: ChartRegistry,
}

fn pod(script: &str) -> Value {
    let container = json!({"name": "main", "image": TOOLBOX, "command": ["sh", "-ec", script]});
    json!({"terminationGracePeriodSeconds": 1, "containers": [container]})
}

fn deployment(name: &str, pod: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

fn job(name: &str, script: &str) -> Value {
    let mut pod = pod(script);
    pod["restartPolicy"] = json!("Never");
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

fn hook(name: &str, events: &str, script: &str) -> Value {
    let mut job = job(name, script);
    job["metadata"]["annotations"] = json!({"helm.sh/hook": events});
    job
}

fn chart(name: &str, objects: &[Value]) -> TempDir {
    let directory = TempDir::new().unwrap();
    let documents: Vec<_> = objects.iter().map(Value::to_string).collect();
    std::fs::create_dir(directory.path().join("templates")).unwrap();
    std::fs::write(directory.path().join("templates/all.yaml"), documents.join("\n---\n")).unwrap();
    std::fs::write(directory.path().join("Chart.yaml"), format!("{{apiVersion: v2, name: {name}, version: 0.0.0}}"))
        .unwrap();
    directory
}

fn database_chart(greeting: &str) -> TempDir {
    let mut server =
        pod(&format!("mkdir /tmp/www; echo {greeting} > /tmp/www/index.html; exec httpd -f -p 80 -h /tmp/www"));
    server["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 80}, "periodSeconds": 1});
    let spec = json!({"selector": {"app": "database"}, "ports": [{"port": 80}]});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "database"}, "spec": spec});
    chart("database", &[deployment("database", server), service])
}

fn shop_chart(migration: &str) -> TempDir {
    let mut web = pod("exec sleep 3600");
    web["containers"][0]["env"] = json!([
        {"name": "RELEASE", "value": "{{ .Chart.Version }} upgrade={{ .Release.IsUpgrade }}"},
        {"name": "PASSWORD", "value": "{{ .Values.password }}-{{ .Chart.Version }}"},
    ]);
    let migrate = hook("migrate", "pre-install,pre-upgrade", migration);
    let farewell = hook("farewell", "pre-delete", "wget -T 10 -qO- database.database");
    chart("shop", &[deployment("web", web), migrate, farewell])
}

fn write_plain_job(cluster: &Cluster, word: &str, ttl: Option<u32>) {
    let mut setup = job("setup", &format!("echo {word}"));
    if let Some(ttl) = ttl {
        setup["spec"]["ttlSecondsAfterFinished"] = json!(ttl);
    }
    cluster.write("setup.yaml", &setup.to_string());
}

fn release_that_runs(cluster: &Cluster) -> Value {
    cluster.get("-n shop deployment/web")["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"].take()
}

impl Charts {
    pub fn publish(cluster: &mut Cluster) -> Self {
        let charts = Self { repository: ChartRepository::start().unwrap(), registry: ChartRegistry::start().unwrap() };
        charts.registry.publish(database_chart("rows").path(), "1.0.0").unwrap();
        charts.repository.publish(shop_chart(RESOLVE).path(), "1.0.0").unwrap();
        write_plain_job(cluster, "one", None);
        cluster.env.push((PASSWORD.0.to_owned(), PASSWORD.1.to_owned()));
        charts
    }

    /// Entries of the spec's `addons`, with this version of the shop.
    pub fn addons(&self, version: &str) -> String {
        let values = json!({"password": {"fromEnv": PASSWORD.0}});
        let shop = json!({"repository": self.repository.url(), "chart": "shop", "version": version, "values": values});
        let database = json!({"chart": format!("{}/database", self.registry.url()), "version": "1.0.0"});
        let addons = [
            json!({"name": "shop", "dependsOn": ["database"], "helm": shop}),
            json!({"name": "database", "helm": database}),
            json!({"name": "setup", "manifest": "setup.yaml"}),
        ];
        addons.map(|addon| addon.to_string()).join(", ")
    }

    pub fn assert_installed(&self, cluster: &Cluster) {
        assert_eq!(release_that_runs(cluster), "1.0.0 upgrade=false");
        assert_eq!(cluster.get("-n shop job/migrate")["status"]["succeeded"], 1);
        assert_eq!(cluster.kubectl("logs job/setup").trim(), "one");
    }

    /// `write_spec` writes the cluster's spec with these entries of `addons`.
    pub fn upgrade(&mut self, cluster: &Cluster, write_spec: impl Fn(&str)) {
        self.repository.publish(shop_chart("echo the table is locked; exit 1").path(), "2.0.0").unwrap();
        write_spec(&self.addons("2.0.0"));
        let failed = cluster.keelyard("apply --yes --timeout 3m").exits(1);
        failed.says("pre-upgrade hook failed").says("the table is locked");
        assert_eq!(release_that_runs(cluster), "1.0.0 upgrade=false");
        let pending = cluster.keelyard("plan --exit-code -vv").exits(3).says(r#"hook: "pre-upgrade""#).says("shop/web");

        self.refuse_changed_digests(cluster);

        self.repository.publish(shop_chart(RESOLVE).path(), "3.0.0").unwrap();
        write_spec(&self.addons("3.0.0"));
        cluster.keelyard("check").ok();
        self.repository.stop();
        self.registry.stop();
        write_plain_job(cluster, "two", Some(0));
        let applied = cluster.keelyard("apply --yes --timeout 3m -vv").ok().says("ran the pre-upgrade hook");
        assert_eq!(release_that_runs(cluster), "3.0.0 upgrade=true");
        eventually("the Job's TTL has deleted it", || {
            let left = cluster.kubectl("get jobs -o name");
            if left.is_empty() { Ok(()) } else { Err(left) }
        });
        assert_eq!(cluster.plan(), [] as [Value; 0]);

        let in_pods = cluster.kubectl("-n shop get pods -l app=web -o jsonpath={..env[1].value}");
        assert!(in_pods.contains(&format!("{}-3.0.0", PASSWORD.1)), "{in_pods}");
        for output in [pending.out, pending.err, applied.out, applied.err] {
            assert!(!output.contains(PASSWORD.1), "{output}");
        }
        let mut search = std::process::Command::new("grep");
        run(search.args(["-rl", PASSWORD.1]).arg(cluster.directory.path()), "").exits(1);
    }

    /// Both servers have other content under a pinned version, and a machine with an empty cache asks for it.
    fn refuse_changed_digests(&self, cluster: &Cluster) {
        self.repository.publish(shop_chart("echo tampered").path(), "2.0.0").unwrap();
        self.registry.publish(database_chart("tampered").path(), "1.0.0").unwrap();
        let cache = TempDir::new().unwrap();
        let refused = run(cluster.command("apply --yes").env("KEELYARD_CACHE", cache.path()), "").exits(2);
        assert_eq!(refused.err.matches("its digest has changed").count(), 2, "{}", refused.err);
    }

    /// The shop's pre-delete hook could still reach the database that it depends on.
    pub fn assert_removed(&self, cluster: &Cluster) {
        assert_eq!(cluster.kubectl("-n shop logs job/farewell").trim(), "rows");
        assert_eq!(cluster.kubectl("-n shop get deployments,jobs -o name").trim(), "job.batch/farewell");
        assert_eq!(cluster.kubectl("-n database get deployments -o name"), "");
    }
}
