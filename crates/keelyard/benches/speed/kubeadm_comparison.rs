//! Compares 1 + 2 local nodes with the same cluster from stock kubeadm.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use keelyard_bundle::Bundle;
use keelyard_testbed::kubeadm;
use serde_json::Value;

use crate::cost::{Cost, KEELYARD, Watched};
use crate::running::{RunningCluster, compare, compare_idle};
use crate::{Figures, Lifecycle, local_nodes};

type Measurement<'a> = &'a dyn Fn(&RunningCluster) -> Result<Figures>;

/// Starts the two clusters one after the other.
pub fn start(bundle: &Bundle, kubeadm_first: bool) -> Result<(Figures, Lifecycle)> {
    let measurement = |cluster: &RunningCluster| cluster.start_figures(bundle);
    let earlier = kubeadm_first.then(|| of_kubeadm(bundle, &measurement)).transpose()?;
    let (ours, lifecycle) = of_keelyard(bundle, &measurement)?;
    let theirs = match earlier {
        Some(figures) => figures,
        None => of_kubeadm(bundle, &measurement)?,
    };
    Ok((compare(ours, theirs), lifecycle))
}

/// Lets the two clusters idle side by side, so that whatever else the machine does affects both.
pub fn idle(bundle: &Bundle) -> Result<Figures> {
    of_kubeadm(bundle, &|kubeadm| {
        let (figures, _) = of_keelyard(bundle, &|keelyard| compare_idle(keelyard, kubeadm))?;
        Ok(figures)
    })
}

fn of_kubeadm(bundle: &Bundle, measurement: Measurement) -> Result<Figures> {
    let (hosts, timings) = kubeadm::baseline(bundle, 1, 2)?;
    measurement(&RunningCluster {
        cgroups: hosts.iter().map(|host| host.cgroup().to_owned()).collect(),
        run: &|script| hosts[0].run(script).map(drop),
        seconds_to_ready: timings.dns_answers.as_secs_f64(),
        tool_cpu_seconds: 0.0,
    })
}

fn of_keelyard(bundle: &Bundle, measurement: Measurement) -> Result<(Figures, Lifecycle)> {
    let mut figures = Vec::new();
    let mut when_ready = |directory: &Path, start: &Cost| {
        figures = of_running_keelyard(directory, start, measurement)?;
        Ok(())
    };
    let lifecycle = Lifecycle::on(&[], KEELYARD.as_ref(), bundle, &local_nodes(2), Watched::Keelyard, &mut when_ready)?;
    Ok((figures, lifecycle))
}

fn of_running_keelyard(directory: &Path, start: &Cost, measurement: Measurement) -> Result<Figures> {
    let keelyard = |args: &[&str]| -> Result<Vec<u8>> {
        let output = Command::new(KEELYARD).args(args).current_dir(directory).stdin(Stdio::null()).output()?;
        ensure!(output.status.success(), "keelyard {} failed: {}", args[0], String::from_utf8_lossy(&output.stderr));
        Ok(output.stdout)
    };
    let record = fs_err::read(directory.join("state").join(crate::cluster_name()).join("cluster.state.json"))?;
    let record: Value = serde_json::from_slice(&record)?;
    let id = record["data"]["id"].as_str().context("the cluster's record has no id")?;
    measurement(&RunningCluster {
        cgroups: vec![format!("keelyard-{id}")],
        run: &|script| keelyard(&["exec", "control-1", "--", "sh", "-ec", script]).map(drop),
        seconds_to_ready: start.seconds,
        tool_cpu_seconds: start.cpu_seconds,
    })
}
