//! One etcd and one kube-apiserver for each test.

use std::sync::{Arc, Mutex};

use keelyard_addons::AddonManager;
use keelyard_kube::{Api, Kind, ListScope};
use keelyard_spec::Version;
use keelyard_testbed::StandaloneApiServer;
use serde_json::{Value, json};

use crate::LONG;

pub struct Server {
    pub api: Api,
    pub manager: AddonManager,
    processes: StandaloneApiServer,
}

impl Server {
    pub async fn start() -> Self {
        let bundle = tokio::task::spawn_blocking(|| keelyard_testbed::bundle(Version::new(1, 34, 3))).await.unwrap();
        let processes =
            StandaloneApiServer::start(&bundle.unwrap(), env!("CARGO_TARGET_TMPDIR").as_ref()).await.unwrap();
        let api = processes.connect().unwrap();
        let all_four = |found: &[Value]| if found.len() >= 4 { Ok(()) } else { Err(format!("{} exist", found.len())) };
        api.wait_for(&Kind::NAMESPACE, &ListScope::all(), LONG, "the system namespaces", all_four).await.unwrap();
        Self { manager: AddonManager::new(api.clone()), api, processes }
    }

    pub async fn restart(&mut self) {
        self.processes.restart().await.unwrap();
    }

    pub fn connect_as_to(&self, server_name: &str) -> Api {
        self.processes.connect_with_server_name(server_name).unwrap()
    }

    /// A client, and every reason that it has reported.
    pub fn reporting(&self) -> (Api, Arc<Mutex<Vec<String>>>) {
        let reasons = Arc::new(Mutex::new(Vec::new()));
        let heard = reasons.clone();
        (self.api.reporting_to(Arc::new(move |reason| heard.lock().unwrap().push(reason.to_owned()))), reasons)
    }

    /// How many writes of these resources the server has been asked to store, whether or not they changed anything.
    pub async fn writes(&self, resources: &[&str]) -> u64 {
        let metrics = self.api.get_raw("/metrics").await.unwrap();
        let counts = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total{")
                && line.contains("dry_run=\"\"")
                && ["APPLY", "PATCH", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
                && resources.iter().any(|resource| line.contains(&format!(",resource=\"{resource}\"")))
        });
        counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    pub async fn read(&self, object: &Value) -> Option<Value> {
        let id = keelyard_addons::ObjectRef::of(object);
        let kind = self.api.find_kind(&id.api_version, &id.kind).await.unwrap()?;
        self.api.get(&kind, &id.namespace, &id.name).await.unwrap()
    }

    pub async fn set_status(&self, object: &Value, status: Value) {
        self.api.merge_patch_subresource(object, "status", &json!({"status": status})).await.unwrap();
    }
}
