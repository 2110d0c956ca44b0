//! User data for Flatcar and Fedora CoreOS, as Ignition reads it.

use keelyard_spec::Os;
use serde_json::{Value, json};

use super::{JOIN_UNIT, UserData, login_user};

/// Flatcar has read this version since its release 3185.
const VERSION: &str = "3.3.0";

pub fn render(data: &UserData) -> String {
    // locksmithd and zincati reboot after an update, whatever etcd's other members do. Docker would bring the system's
    // containerd, and a FORWARD chain that drops pods' traffic.
    let (masked, hidden): (&[&str], &[&str]) = match data.pool.os {
        Os::Flatcar => {
            (&["locksmithd.service"], &["/etc/extensions/containerd-flatcar.raw", "/etc/extensions/docker-flatcar.raw"])
        }
        _ => (&["zincati.service", "docker.service", "docker.socket"], &[]),
    };
    let mut units: Vec<_> = masked.iter().map(|name| json!({"name": name, "mask": true})).collect();
    let links: Vec<_> =
        hidden.iter().map(|path| json!({"path": path, "target": "/dev/null", "overwrite": true})).collect();
    let mut files = Vec::new();
    if let Some(join) = &data.join {
        files.extend(join.files().map(file));
        units.push(json!({"name": JOIN_UNIT, "enabled": true, "contents": join.unit(data.pool, None)}));
    }
    // Both systems give this user sudo.
    let user = json!({"name": login_user(data.pool.os), "sshAuthorizedKeys": data.keys()});
    let config = json!({
        "ignition": {"version": VERSION},
        "passwd": {"users": [user]},
        "storage": {"files": files, "links": links},
        "systemd": {"units": units},
    });
    format!("{config:#}\n")
}

fn file((path, text): (&str, &str)) -> Value {
    let escape = |byte: u8| {
        let is_unreserved = byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        if is_unreserved { char::from(byte).to_string() } else { format!("%{byte:02X}") }
    };
    let source = format!("data:,{}", text.bytes().map(escape).collect::<String>());
    json!({"path": path, "mode": 0o644, "overwrite": true, "contents": {"source": source}})
}
