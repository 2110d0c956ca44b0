//! What a cloud machine is told at its first boot. It holds no secret.

use keelyard_spec::{Os, Pool, yaml};
use serde_json::json;

pub struct UserData<'a> {
    pub pool: &'a Pool,
    pub authorized_keys: &'a [String],
    /// For a worker in a scaling group.
    pub join: Option<Join<'a>>,
}

pub struct Join<'a> {
    pub cluster_id: &'a str,
    /// The internal endpoint's name or address.
    pub host: &'a str,
    /// The join CA's certificate, as PEM.
    pub ca: &'a str,
}

/// The user that the system's own images come with.
pub fn login_user(os: Os) -> &'static str {
    match os {
        Os::Debian => "debian",
        Os::Ubuntu => "ubuntu",
        Os::Flatcar | Os::FedoraCoreos => "core",
    }
}

pub fn render(data: &UserData) -> String {
    let user = json!({"name": login_user(data.pool.os), "ssh_authorized_keys": data.authorized_keys});
    format!("#cloud-config\n{}", yaml::to_string(&json!({"users": [user]})).unwrap_or_default())
}
