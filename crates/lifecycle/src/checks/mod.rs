//! Tries a running cluster with real pods and connections. `verify` and `rehearse` share these checks.

mod features;
pub mod firewall;
mod network;
mod pods;
mod subject;

use anyhow::Result;
use serde::Serialize;

pub use self::pods::ProbePods;
pub use self::subject::Subject;

const POD_TRAFFIC: &str = "pod traffic";

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub verdict: Verdict,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Passed,
    Failed,
    NotRun,
}

/// The error of a check that does not apply to this cluster, with the reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NotApplicable(&'static str);

impl Check {
    pub(crate) fn new(name: impl Into<String>, verdict: Verdict, detail: impl Into<String>) -> Self {
        Self { name: name.into(), verdict, detail: detail.into() }
    }

    pub(crate) fn of(name: impl Into<String>, result: Result<String>) -> Self {
        match result {
            Ok(detail) => Self::new(name, Verdict::Passed, detail),
            Err(error) if error.is::<NotApplicable>() => Self::new(name, Verdict::NotRun, error.to_string()),
            Err(error) => Self::new(name, Verdict::Failed, format!("{error:#}")),
        }
    }
}

pub fn none_failed(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.verdict != Verdict::Failed)
}

pub fn has_pod_traffic(checks: &[Check]) -> bool {
    checks.iter().any(|check| check.name == POD_TRAFFIC && check.verdict == Verdict::Passed)
}

/// Runs a check unless what it stands on has failed, so that one fault shows as one failure.
async fn run_if(lacks: Option<&'static str>, name: &str, check: impl Future<Output = Result<String>>) -> Check {
    match lacks {
        Some(reason) => Check::new(name, Verdict::NotRun, reason),
        None => Check::of(name, check.await),
    }
}

/// Starts the probe pods, and tries all that needs no add-on. There are no pods if they cannot be used.
pub async fn basics<'a>(subject: &'a Subject<'a>) -> (Vec<Check>, Option<ProbePods<'a>>) {
    let written = pods::make_namespace(subject).await;
    let mut checks = vec![Check::of("etcd write", written.map(|()| "the API stored a namespace".to_owned()))];
    let mut pods = None;
    let start = async {
        let count = pods.insert(ProbePods::start(subject).await?).all().len();
        Ok(format!("{count} pods run"))
    };
    checks.push(run_if((!none_failed(&checks)).then_some("it needs the API to take writes"), "pods", start).await);

    let through_kubelet = async { running(pods.as_ref())?.try_logs_and_exec().await };
    let logs_and_exec = Check::of("logs and exec", through_kubelet.await);
    let pods = pods.filter(|_| logs_and_exec.verdict == Verdict::Passed);
    checks.push(logs_and_exec);

    checks.push(Check::of(POD_TRAFFIC, async { network::pod_traffic(running(pods.as_ref())?).await }.await));
    let lacks = (!has_pod_traffic(&checks)).then_some("it needs pod traffic");
    checks
        .push(run_if(lacks, "large transfer", async { network::large_transfer(running(pods.as_ref())?).await }).await);
    (checks, pods)
}

/// Tries what applications use. `pods` are those of [`basics`], and `earlier` its checks.
pub async fn services(pods: Option<&ProbePods<'_>>, earlier: &[Check]) -> Vec<Check> {
    let lacks = (!has_pod_traffic(earlier)).then_some("it needs pod traffic");
    let service = run_if(lacks, "Service", async { network::service(running(pods)?).await }).await;
    let lacks_service = lacks.or((service.verdict != Verdict::Passed).then_some("it needs Services"));
    let (dns, node_port, load_balancer, volume) = tokio::join!(
        run_if(lacks_service, "DNS", async { network::dns(running(pods)?).await }),
        run_if(lacks_service, "NodePort", async { network::node_port(running(pods)?).await }),
        run_if(lacks_service, "LoadBalancer", async { features::load_balancer(running(pods)?).await }),
        run_if(None, "volume", async { features::volume(running(pods)?).await }),
    );
    let policy = run_if(lacks, "NetworkPolicy", async { features::policy(running(pods)?).await }).await;
    vec![service, dns, node_port, load_balancer, volume, policy]
}

fn running<'a, 'b>(pods: Option<&'a ProbePods<'b>>) -> Result<&'a ProbePods<'b>, NotApplicable> {
    pods.ok_or(NotApplicable("it needs pods that kubectl can reach"))
}

/// Removes all that the checks made, and waits until it is gone.
pub async fn clean_up(subject: &Subject<'_>) -> Result<()> {
    pods::remove_namespace(subject).await
}
