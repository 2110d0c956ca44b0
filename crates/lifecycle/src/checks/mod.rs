//! Tests a running cluster with real pods and connections. `verify` and `rehearse` share these checks.

mod cluster_under_test;
mod features;
pub mod firewall;
mod network;
mod pods;

use anyhow::Result;
use serde::Serialize;

pub use self::cluster_under_test::ClusterUnderTest;
pub use self::pods::ProbePods;

const POD_TRAFFIC: &str = "pod traffic";

#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    pub name: String,
    pub verdict: CheckVerdict,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckVerdict {
    Passed,
    Failed,
    NotRun,
}

/// The error of a check that does not apply to this cluster, with the reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotApplicable(&'static str);

impl CheckResult {
    pub(crate) fn new(name: impl Into<String>, verdict: CheckVerdict, detail: impl Into<String>) -> Self {
        Self { name: name.into(), verdict, detail: detail.into() }
    }

    pub(crate) fn of(name: impl Into<String>, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self::new(name, CheckVerdict::Passed, detail),
            Err(error) if error.is::<NotApplicable>() => Self::new(name, CheckVerdict::NotRun, error.to_string()),
            Err(error) => Self::new(name, CheckVerdict::Failed, format!("{error:#}")),
        }
    }
}

pub fn none_failed(checks: &[CheckResult]) -> bool {
    checks.iter().all(|check| check.verdict != CheckVerdict::Failed)
}

pub fn has_pod_traffic(checks: &[CheckResult]) -> bool {
    checks.iter().any(|check| check.name == POD_TRAFFIC && check.verdict == CheckVerdict::Passed)
}

/// Runs a check unless a prerequisite has failed, so that one cause shows as one failure.
async fn run_if(
    skip_reason: Option<&'static str>,
    name: &str,
    check: impl Future<Output = Result<String>>,
) -> CheckResult {
    match skip_reason {
        Some(reason) => CheckResult::new(name, CheckVerdict::NotRun, reason),
        None => CheckResult::of(name, check.await),
    }
}

/// Starts the probe pods, and runs the checks that need no add-on. The pods are returned only if they are usable.
pub async fn basics<'a>(cluster: &'a ClusterUnderTest<'a>) -> (Vec<CheckResult>, Option<ProbePods<'a>>) {
    let written = pods::create_namespace(cluster).await;
    let mut checks = vec![CheckResult::of("etcd write", written.map(|()| "the API stored a namespace".to_owned()))];
    let mut pods = None;
    let start = async {
        let count = pods.insert(ProbePods::start(cluster).await?).all().len();
        Ok(format!("{count} pods run"))
    };
    checks.push(run_if((!none_failed(&checks)).then_some("it needs the API to take writes"), "pods", start).await);

    let through_kubelet = async { running(pods.as_ref())?.check_logs_and_exec().await };
    let logs_and_exec = CheckResult::of("logs and exec", through_kubelet.await);
    let pods = if logs_and_exec.verdict == CheckVerdict::Passed { pods } else { None };
    checks.push(logs_and_exec);

    checks.push(CheckResult::of(POD_TRAFFIC, async { network::pod_traffic(running(pods.as_ref())?).await }.await));
    let skip_reason = (!has_pod_traffic(&checks)).then_some("it needs pod traffic");
    checks.push(
        run_if(skip_reason, "large transfer", async { network::large_transfer(running(pods.as_ref())?).await }).await,
    );
    (checks, pods)
}

/// Checks what applications use. `pods` and `earlier` are the results of [`basics`].
pub async fn services(pods: Option<&ProbePods<'_>>, earlier: &[CheckResult]) -> Vec<CheckResult> {
    let skip_reason = (!has_pod_traffic(earlier)).then_some("it needs pod traffic");
    let service = run_if(skip_reason, "Service", async { network::service(running(pods)?).await }).await;
    let service_skip_reason = skip_reason.or((service.verdict != CheckVerdict::Passed).then_some("it needs Services"));
    let (dns, node_port, load_balancer, volume) = tokio::join!(
        run_if(service_skip_reason, "DNS", async { network::dns(running(pods)?).await }),
        run_if(service_skip_reason, "NodePort", async { network::node_port(running(pods)?).await }),
        run_if(service_skip_reason, "LoadBalancer", async { features::load_balancer(running(pods)?).await }),
        run_if(None, "volume", async { features::volume(running(pods)?).await }),
    );
    let policy = run_if(skip_reason, "NetworkPolicy", async { features::policy(running(pods)?).await }).await;
    vec![service, dns, node_port, load_balancer, volume, policy]
}

fn running<'a, 'b>(pods: Option<&'a ProbePods<'b>>) -> Result<&'a ProbePods<'b>, NotApplicable> {
    pods.ok_or(NotApplicable("it needs pods that kubectl can reach"))
}

/// Removes all that the checks created, and waits until it is gone.
pub async fn clean_up(cluster: &ClusterUnderTest<'_>) -> Result<()> {
    pods::remove_namespace(cluster).await
}
