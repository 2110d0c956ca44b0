//! The user data that a cloud machine gets at its first boot. It holds no secret.
//!
//! A change to a worker's user data rolls every pool of every cluster. It therefore holds only what is needed to reach
//! the join service, which supplies everything that may change between releases.

mod cloud_init;
mod ignition;

use keelyard_spec::{Os, Pool, Spec};

use crate::{ProxyEnvironment, ports};

/// The name in the join service's certificate, whatever name or address a worker reaches it by.
pub const JOIN_SERVER_NAME: &str = "join.keelyard.invalid";
/// The script at `/v1/loader`. It must never change, so another loader needs another path.
pub const LOADER: &str = include_str!("loader-1.sh");
pub const LOADER_SHA256: &str = "3b11094987b6d28d5dea167adf15ec2dc713c7ce0fbe21ec095a23e11777b00a";
/// The script that fetches and verifies the loader. It finds the join CA beside itself, as `ca.crt`.
pub const START: &str = include_str!("start.sh");

pub const JOIN_UNIT: &str = "keelyard-join.service";
/// A worker that has joined leaves this file in the directory in which the loader runs.
pub const JOINED_MARKER: &str = "done";

const START_PATH: &str = "/etc/keelyard/join/start.sh";
const CA_PATH: &str = "/etc/keelyard/join/ca.crt";

pub struct UserData<'a> {
    pub pool: &'a Pool,
    pub authorized_keys: &'a [String],
    /// Set for a worker in a scaling group.
    pub join: Option<JoinParameters<'a>>,
    /// The result of [`first_boot_proxy`].
    pub proxy: Option<ProxyEnvironment>,
}

/// The proxy, without its login, through which a machine installs what its image lacks.
pub fn first_boot_proxy(spec: &Spec) -> Option<ProxyEnvironment> {
    let is_needed = spec.kubernetes.proxy.as_ref()?.at_first_boot == Some(true);
    if is_needed { ProxyEnvironment::of(spec) } else { None }
}

pub struct JoinParameters<'a> {
    pub cluster_id: &'a str,
    /// The internal endpoint's name or address. It appears once and verbatim, so it may be a placeholder.
    pub host: &'a str,
    /// The join CA's certificate, as PEM.
    pub ca: &'a str,
}

/// The user as whom keelyard logs in. cloud-init creates that user if the image has another.
pub fn login_user(os: Os) -> &'static str {
    match os {
        Os::Debian => "debian",
        Os::Ubuntu => "ubuntu",
        Os::Flatcar | Os::FedoraCoreos => "core",
    }
}

pub fn render(data: &UserData) -> String {
    match data.pool.os {
        Os::Debian | Os::Ubuntu => cloud_init::render(data),
        Os::Flatcar | Os::FedoraCoreos => ignition::render(data),
    }
}

impl UserData<'_> {
    /// The authorized keys without duplicates, since Ignition refuses a key that is given twice.
    fn keys(&self) -> Vec<&String> {
        let mut unique = Vec::new();
        for key in self.authorized_keys {
            if !unique.contains(&key) {
                unique.push(key);
            }
        }
        unique
    }
}

impl JoinParameters<'_> {
    /// Paths and their text.
    fn files(&self) -> [(&'static str, &str); 2] {
        [(CA_PATH, self.ca), (START_PATH, START)]
    }

    /// The unit is not a oneshot, which would hold up the boot for as long as the control plane is unreachable.
    fn unit(&self, pool: &Pool, script_before: Option<&str>) -> String {
        let Self { cluster_id, host, .. } = self;
        let before = script_before.map(|path| format!("ExecStartPre=/bin/sh {path}\n")).unwrap_or_default();
        format!(
            "[Unit]\nDescription=Join the Kubernetes cluster\nConditionPathExists=!/var/lib/keelyard-join/{JOINED_MARKER}\n\
             Wants=network-online.target\nAfter=network-online.target\nStartLimitIntervalSec=0\n\n\
             [Service]\nStateDirectory=keelyard-join\nStateDirectoryMode=0700\n\
             WorkingDirectory=/var/lib/keelyard-join\nTimeoutStartSec=30min\n\
             {before}ExecStart=/bin/sh {START_PATH} {LOADER_SHA256} {cluster_id} {} {host}:{}\n\
             Restart=on-failure\nRestartSec=5\n\n[Install]\nWantedBy=multi-user.target\n",
            pool.name,
            ports::JOIN.port,
        )
    }
}
