//! The SSH config that keelyard layers over the user's. Unlike options, a config file also applies to jump hosts.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::route::SshRoute;

/// ssh uses the first value that it reads, so these settings override the user's.
const FORCED_SETTINGS: &str = "BatchMode yes\nLogLevel INFO\nControlMaster no\nControlPersist no\nRemoteCommand none\n\
                     RequestTTY no\nPermitLocalCommand no\nForwardAgent no\nForwardX11 no\nClearAllForwardings yes\n\
                     EscapeChar none\n";
/// These apply where the user has set nothing. CPUs accelerate AES, which makes uploads several times faster.
const DEFAULT_SETTINGS: &str =
    "ConnectTimeout 10\nServerAliveInterval 5\nServerAliveCountMax 4\nCiphers ^aes128-gcm@openssh.com\n";
const DEFAULT_KEYS: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];

/// What the user's own config says about a host.
#[derive(Clone, Copy, Default)]
pub struct UserSettings {
    pub is_strict_host_key_checking: bool,
    pub has_proxy: bool,
}

impl UserSettings {
    pub fn read(route: &SshRoute) -> Self {
        let mut ssh = Command::new("ssh");
        if let Some(config) = &route.ssh_config {
            ssh.arg("-F").arg(config);
        }
        // Errors are ignored here, because the login reports a config that cannot be read.
        let output = ssh.args(options(route)).args(["-G", "--", &route.address]).stdin(Stdio::null()).output();
        let settings = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        Self {
            is_strict_host_key_checking: settings.contains("\nstricthostkeychecking true\n"),
            has_proxy: settings.contains("\nproxyjump ") || settings.contains("\nproxycommand "),
        }
    }
}

pub fn text(route: &SshRoute, is_strict_host_key_checking: bool) -> String {
    let mut text = format!(
        "{FORCED_SETTINGS}StrictHostKeyChecking {}\n",
        if is_strict_host_key_checking { "yes" } else { "accept-new" }
    );
    let without_tokens = |path: &Path| quoted(&path.to_string_lossy().replace('%', "%%"));
    if let Some(file) = &route.known_hosts_file {
        text += &format!("UserKnownHostsFile {}\n", without_tokens(file));
    }
    if let Some(key) = &route.key_file {
        // Naming a key disables the default keys, which a jump host may need.
        text += &format!("IdentityFile {}\nHost * !{}\n", without_tokens(key), route.address);
        text.extend(DEFAULT_KEYS.map(|name| format!("IdentityFile ~/.ssh/{name}\n")));
        text += "Host *\n";
    }
    match &route.ssh_config {
        Some(config) => text += &format!("Include {}\n", quoted(&without_wildcards(&config.to_string_lossy()))),
        None => text += "Include ~/.ssh/config\nInclude /etc/ssh/ssh_config\n",
    }
    text + DEFAULT_SETTINGS
}

/// The options that apply only to the host itself, and not to its jump hosts.
pub fn options(route: &SshRoute) -> Vec<String> {
    let options = [
        route.user.as_ref().map(|user| format!("-l{user}")),
        route.port.map(|port| format!("-p{port}")),
        route.jump.as_ref().map(|jump| format!("-J{jump}")),
        // Offer only this key, because an agent with many keys would use up the attempts that the host allows.
        route.key_file.as_ref().map(|_| "-oIdentitiesOnly=yes".to_owned()),
    ];
    options.into_iter().flatten().collect()
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn without_wildcards(path: &str) -> String {
    path.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.to_string() }).collect()
}
