//! Stock kubeadm on the testbed's hosts, with a bundle's binaries and images.

mod baseline;
mod cluster;

use std::path::Path;

use anyhow::{Result, ensure};
use keelyard_bundle::{Bundle, CNI_PLUGINS};
use keelyard_spec::release::CoreImage;

pub use self::baseline::{Timings, baseline};
pub use self::cluster::Cluster;
use crate::Host;

/// As in the packages, kubelet has a plain unit, and a drop-in of kubeadm's replaces its command.
const KUBELET_UNIT: &str = "[Service]\nExecStartPre=/bin/sh /usr/local/lib/prepare-kubelet.sh\n\
    ExecStart=/usr/local/bin/kubelet\nRestart=always\nRestartSec=1\n";
const KUBEADM_DROP_IN: &str = "[Service]\nEnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\nExecStart=\n\
    ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS\n";

/// Gives a host that has its own containerd what kubeadm's packages would, and the bundle's images under their own
/// names. No registry can be reached, so [`Host::import`] any other image that the cluster's pods need.
pub fn install(host: &Host, bundle: &Bundle) -> Result<()> {
    ensure!(host.setup().containerd, "kubeadm needs a host with its own containerd");
    let binaries = ["kubeadm", "kubelet", "kubectl"].map(|name| ("/usr/local/bin", name));
    for (directory, name) in binaries.into_iter().chain(CNI_PLUGINS.map(|name| ("/opt/cni/bin", name))) {
        host.copy(&bundle.file(name)?.path, &format!("{directory}/{name}"))?;
    }
    host.write("/usr/local/lib/prepare-kubelet.sh", include_str!("prepare.sh"))?;
    host.write("/usr/lib/systemd/system/kubelet.service", KUBELET_UNIT)?;
    host.write("/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf", KUBEADM_DROP_IN)?;
    let config = format!(
        "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{}'\n\
         restrict_oom_score_adj = true\ndisable_hugetlb_controller = true\n\
         [plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\n\
         runtime_type = 'io.containerd.runc.v2'\noptions.SystemdCgroup = {}\n",
        bundle.image(CoreImage::Pause)?.reference,
        has_cgroup_v2()
    );
    host.write("/etc/containerd/config.toml", &config)?;
    host.run("mkdir -p /etc/cni/net.d; systemctl daemon-reload; systemctl restart containerd")?;
    bundle.images.iter().try_for_each(|image| host.import(image))
}

/// Runs a `kubeadm join …` command line on a host that has had [`install`]. Preflight's complaints are about the
/// host being a container, and are ignored.
pub fn join(host: &Host, command_line: &str) -> Result<()> {
    host.run(&format!("{} --ignore-preflight-errors=all", command_line.trim())).map(drop)
}

fn has_cgroup_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}
