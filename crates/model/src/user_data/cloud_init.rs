//! User data for Debian and Ubuntu, as cloud-init reads it.

use keelyard_spec::yaml;
use serde_json::json;

use super::{JOIN_UNIT, UserData, login_user};

/// A script is used because cloud-init's own `packages` contacts the mirror even if nothing is missing, and never
/// retries.
const PACKAGES: &str = include_str!("packages.sh");
const PACKAGES_PATH: &str = "/etc/keelyard/packages.sh";

pub fn render(data: &UserData) -> String {
    let file = |(path, content): (&str, &str)| json!({"path": path, "permissions": "0644", "content": content});
    let variables = data.proxy.iter().flat_map(|proxy| proxy.variables());
    let exports: String = variables.map(|(name, value)| format!("export {name}={value}\n")).collect();
    // The exports go after the script's first line.
    let packages = PACKAGES.replacen('\n', &format!("\n{exports}"), 1);
    let mut files = vec![file((PACKAGES_PATH, &packages))];
    let commands = match &data.join {
        None => json!([["sh", PACKAGES_PATH]]),
        Some(join) => {
            files.extend(join.files().map(file));
            files.push(file((&format!("/etc/systemd/system/{JOIN_UNIT}"), &join.unit(data.pool, Some(PACKAGES_PATH)))));
            json!([["systemctl", "enable", "--now", "--no-block", JOIN_UNIT]])
        }
    };
    let mut user = json!({
        "name": login_user(data.pool.os),
        "shell": "/bin/bash",
        "lock_passwd": true,
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
    });
    if !data.authorized_keys.is_empty() {
        user["ssh_authorized_keys"] = json!(data.keys());
    }
    let config = json!({"users": [user], "ssh_pwauth": false, "write_files": files, "runcmd": commands});
    // JSON is YAML too.
    format!("#cloud-config\n{}", yaml::to_string(&config).unwrap_or_else(|_| config.to_string()))
}
