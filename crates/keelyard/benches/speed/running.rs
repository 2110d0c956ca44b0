//! Measures a cluster that has just become Ready. keelyard's and kubeadm's are measured in the same way.

use std::time::{Duration, Instant};

use anyhow::Result;
use keelyard_bundle::Bundle;
use keelyard_spec::release::CoreImage;
use serde_json::json;

use crate::Figures;
use crate::usage::{PROGRAMS, Usage};

/// Go collects garbage every two minutes at the latest, so by then no program holds the garbage of its start.
const SETTLING_TIME: Duration = Duration::from_secs(130);
const IDLE_TIME: Duration = Duration::from_secs(60);
/// An address in the default Service range of both.
const SERVICE_ADDRESS: &str = "10.96.0.80";

pub struct RunningCluster<'a> {
    /// The names of the cgroups that hold the nodes.
    pub cgroups: Vec<String>,
    /// Runs a shell script on the control-plane node.
    pub run: &'a dyn Fn(&str) -> Result<()>,
    pub seconds_to_ready: f64,
    /// The processor time that the tool has used outside the nodes.
    pub tool_cpu_seconds: f64,
}

impl RunningCluster<'_> {
    /// The figures of the start. It leaves a Deployment in the cluster.
    pub fn start_figures(&self, bundle: &Bundle) -> Result<Figures> {
        let usage = Usage::of(&self.cgroups)?;
        let first_answer = self.seconds_to_ready + self.deploy(bundle)?.as_secs_f64();
        let mut figures = vec![
            ("to Ready (s)".to_owned(), self.seconds_to_ready),
            ("to a Deployment's answer (s)".to_owned(), first_answer),
            ("processor time to Ready (s)".to_owned(), usage.cpu_seconds + self.tool_cpu_seconds),
        ];
        for program in PROGRAMS {
            let seconds = usage.cpu_seconds_by_program.get(program).copied().unwrap_or_default();
            figures.push((format!("  {program}"), seconds));
        }
        figures.push(("  systemd and set-up commands".to_owned(), usage.other_cpu_seconds() + self.tool_cpu_seconds));
        Ok(figures)
    }

    /// Creates a web server's Deployment and Service, and returns the time until it answers through the Service.
    fn deploy(&self, bundle: &Bundle) -> Result<Duration> {
        let labels = json!({"app": "web"});
        let container = json!({
            "name": "web",
            "image": bundle.image(CoreImage::Toolbox)?.reference,
            "imagePullPolicy": "Never",
            "command": ["sh", "-c", "mkdir /tmp/www && echo hello >/tmp/www/index.html && httpd -f -p 8080 -h /tmp/www"],
        });
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        });
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "web"},
            "spec": {"clusterIP": SERVICE_ADDRESS, "selector": labels, "ports": [{"port": 80, "targetPort": 8080}]},
        });
        let request = format!("busybox timeout 0.3 busybox wget -q -O - http://{SERVICE_ADDRESS}");
        let script = format!(
            "export PATH=$PATH:/opt/keelyard/bin KUBECONFIG=/etc/kubernetes/admin.conf
             echo '{deployment}{service}' | kubectl create --validate=false --filename -
             timeout 120 sh -c 'until {request} 2>&1 | grep -q hello; do sleep 0.05; done'"
        );
        let started = Instant::now();
        (self.run)(&script)?;
        Ok(started.elapsed())
    }
}

/// Lets both clusters settle, and then measures them over the same minute.
pub fn compare_idle(keelyard: &RunningCluster, kubeadm: &RunningCluster) -> Result<Figures> {
    std::thread::sleep(SETTLING_TIME);
    let ours_before = Usage::of(&keelyard.cgroups)?;
    let theirs_before = Usage::of(&kubeadm.cgroups)?;
    std::thread::sleep(IDLE_TIME);
    let ours = idle_figures(&ours_before, &Usage::of(&keelyard.cgroups)?);
    let theirs = idle_figures(&theirs_before, &Usage::of(&kubeadm.cgroups)?);
    Ok(compare(ours, theirs))
}

fn idle_figures(before: &Usage, after: &Usage) -> Figures {
    let percent_of_a_core = |seconds: f64| 100.0 * seconds / IDLE_TIME.as_secs_f64();
    let mut figures = vec![
        ("memory, PSS (MB)".to_owned(), after.pss_mb),
        ("memory, anonymous (MB)".to_owned(), after.anonymous_mb),
        ("processor (% of a core)".to_owned(), percent_of_a_core(after.cpu_seconds - before.cpu_seconds)),
    ];
    for program in PROGRAMS {
        let seconds = |usage: &Usage| usage.cpu_seconds_by_program.get(program).copied().unwrap_or_default();
        figures.push((format!("  {program}"), percent_of_a_core(seconds(after) - seconds(before))));
    }
    figures
}

/// Puts keelyard's figures beside kubeadm's, with the ratio of each total.
pub fn compare(keelyard: Figures, kubeadm: Figures) -> Figures {
    let mut figures = Vec::new();
    let mut details = Vec::new();
    for ((name, ours), (_, theirs)) in keelyard.into_iter().zip(kubeadm) {
        let pair = [(format!("keelyard: {name}"), ours), (format!("kubeadm:  {name}"), theirs)];
        if name.starts_with(' ') {
            details.extend(pair);
        } else {
            figures.extend(pair);
            figures.push(("keelyard / kubeadm".to_owned(), ours / theirs));
        }
    }
    figures.extend(details);
    figures
}
