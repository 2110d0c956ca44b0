//! A fake Job controller, and helpers that run the manager's steps in the order of `keelyard apply`.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::Result;
use keelyard_addons::{Addon, ObjectChange};
use keelyard_kube::object::{items, name, text};
use keelyard_kube::{Kind, ListScope};
use serde_json::{Value, json};

use crate::LONG;
use crate::server::Server;

/// What the server requires of the status of a Job that has ended.
fn final_status(succeeds: bool) -> Value {
    const TIME: &str = "2026-01-01T00:00:00Z";
    let holding = |condition| json!({"type": condition, "status": "True", "message": "as the test says"});
    if succeeds {
        let conditions = ["SuccessCriteriaMet", "Complete"].map(holding);
        json!({"startTime": TIME, "completionTime": TIME, "succeeded": 1, "conditions": conditions})
    } else {
        json!({"startTime": TIME, "failed": 1, "conditions": (["FailureTarget", "Failed"].map(holding))})
    }
}

fn image(workload: &Value) -> &str {
    text(&workload["spec"]["template"]["spec"]["containers"][0]["image"])
}

impl Server {
    pub async fn finish_job(&self, job: &Value, succeeds: bool) {
        self.set_status(job, final_status(succeeds)).await;
    }

    /// Waits until a Job of this name has not ended, and returns it.
    pub async fn running_job(&self, job_name: &str) -> Value {
        let is_running = |job: &&Value| items(&job["status"]["conditions"]).is_empty();
        let running = |found: &[Value]| found.iter().find(is_running).cloned().ok_or_else(|| "none runs".to_owned());
        self.api.wait_for(&Kind::JOB, &ListScope::all().named(job_name), LONG, job_name, running).await.unwrap()
    }

    /// Finishes every Job that is created while `work` runs, and fails those named in `failing`.
    ///
    /// It also returns a line for each Job, with its name and the images that Deployments had when it ran.
    pub async fn with_jobs<T>(&self, failing: &[&str], work: impl Future<Output = T>) -> (T, Vec<String>) {
        let log = Mutex::new(Vec::new());
        let controller = async {
            let mut watch = self.api.watch(&Kind::JOB, &ListScope::all());
            let mut ended = BTreeSet::new();
            loop {
                let jobs = watch.next().await.unwrap().to_vec();
                for job in jobs.iter().filter(|job| items(&job["status"]["conditions"]).is_empty()) {
                    if !ended.insert(job["metadata"]["uid"].to_string()) {
                        continue;
                    }
                    let deployments = self.api.list(&Kind::DEPLOYMENT, &ListScope::all()).await.unwrap();
                    let images: Vec<_> = deployments.iter().map(image).collect();
                    log.lock().unwrap().push(format!("{} [{}]", name(job), images.join(" ")));
                    self.finish_job(job, !failing.contains(&name(job))).await;
                }
            }
        };
        let result = tokio::select! {
            result = work => result,
            () = controller => unreachable!(),
        };
        (result, log.into_inner().unwrap())
    }

    /// All that `keelyard apply` does to add-ons before its last wait.
    pub async fn converge(&self, addons: &[Addon]) -> Result<Vec<ObjectChange>> {
        let mut changes = self.manager.update_webhooks(addons, true).await?;
        changes.extend(self.manager.apply(addons, LONG).await?);
        changes.extend(self.manager.apply_in_order(addons, true, LONG, std::future::ready(Ok(()))).await?);
        changes.extend(self.manager.prune(addons, LONG).await?.changes);
        Ok(changes)
    }

    /// Converges with Jobs that succeed, checks that nothing is left to do, and returns the lines of the Jobs.
    pub async fn converge_and_verify(&self, addons: &[Addon]) -> Vec<String> {
        let (changes, ran) = self.with_jobs(&[], self.converge(addons)).await;
        changes.unwrap();
        let planned = self.manager.plan(addons).await.unwrap();
        assert!(planned.is_up_to_date(), "{planned:?}");
        ran
    }

    pub async fn plan_lines(&self, addons: &[Addon]) -> Vec<String> {
        crate::lines(&self.manager.plan(addons).await.unwrap().changes)
    }
}
