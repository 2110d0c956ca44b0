//! Turns the error output of ssh and sudo into a cause and a fix.

use crate::route::SshRoute;

const CHECK_HOST_IS_UP: &str = "check that the host is on, and its `address`";

/// Fragments of ssh's messages, each with its fix. The first match wins.
const SSH_ERRORS: [(&str, &str); 17] = [
    ("Failed to add the host", "its key could never be checked; make that file writable, or set `knownHostsFile`"),
    ("you have requested strict checking", "your SSH config allows known keys only; add this one to the known hosts"),
    ("Host key verification failed", "check the known hosts"),
    ("bad permissions", "make the key private with `chmod 600`"),
    ("Bad owner or permissions", "make the file yours, and writable by you alone"),
    ("Bad configuration option", "correct that SSH config"),
    ("Too many authentication failures", "name the right key in `keyFile`"),
    (
        "Permission denied (",
        "the key was refused; check `user` and `keyFile`, and give a key with a passphrase to ssh-agent",
    ),
    ("Could not resolve hostname", "check `address` and `jump`"),
    ("Connection refused", "check that sshd runs there, and `port`"),
    ("No route to host", CHECK_HOST_IS_UP),
    ("Network is unreachable", CHECK_HOST_IS_UP),
    ("timed out", "check that the host is on, its `address`, and the firewalls on the way"),
    ("not responding", CHECK_HOST_IS_UP),
    ("administratively prohibited", "allow TCP forwarding in the jump host's sshd"),
    ("closed by", "check sshd's log on the host"),
    ("kex_exchange_identification", "check that this is sshd's `port`"),
];

const SUDO_ERRORS: [&str; 5] =
    ["sudo: a password is required", "sudo: not found", "sudoers file", "sudo: sorry", "sudo: interactive auth"];

/// Returns the cause and its fix, if ssh's log has a known error.
pub fn diagnose_ssh(route: &SshRoute, log: &str) -> Option<String> {
    let line_with = |fragment: &str| log.lines().map(str::trim).find(|line| line.contains(fragment));
    if let Some(line) = line_with("has changed and you have requested strict checking") {
        let host = line.split_whitespace().skip_while(|word| *word != "for").nth(1).unwrap_or(&route.address);
        let location = line_with("Offending").and_then(|line| line.split_once(" key in ")?.1.rsplit_once(':'));
        let file = location.map_or(String::new(), |(file, _)| format!("-f '{file}' "));
        return Some(format!(
            "the host key of {host} has changed, so this may be another machine; \
             if it was reinstalled, forget the old key with `ssh-keygen {file}-R '{host}'`"
        ));
    }
    let (line, fix) = SSH_ERRORS.iter().find_map(|(fragment, fix)| Some((line_with(fragment)?, fix)))?;
    Some(format!("{}: {fix}", line.trim_start_matches("ssh: ").trim_end_matches('.')))
}

/// Returns the cause and its fix, if sudo refused to run the command.
pub fn diagnose_sudo(stderr: &str) -> Option<String> {
    let line = last_line(stderr).filter(|line| SUDO_ERRORS.iter().any(|fragment| line.contains(fragment)))?;
    Some(format!("{line}: log in as root, or as a user who may use sudo without a password"))
}

pub fn last_line(text: &str) -> Option<&str> {
    text.lines().map(str::trim).rfind(|line| !line.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_hosts_changed_key_is_blamed_on_it() {
        let log = "Offending ED25519 key in /home/ada/known hosts:3\r\n\
                   Host key for [gate]:2222 has changed and you have requested strict checking.\r\n\
                   Host key verification failed.\r\nConnection closed by UNKNOWN port 65535\r\n";
        let cause = diagnose_ssh(&SshRoute::default(), log).unwrap();
        assert!(cause.starts_with("the host key of [gate]:2222 has changed"), "{cause}");
        assert!(cause.ends_with("`ssh-keygen -f '/home/ada/known hosts' -R '[gate]:2222'`"), "{cause}");
    }

    #[test]
    fn the_remote_commands_own_output_is_not_diagnosed() {
        assert_eq!(diagnose_ssh(&SshRoute::default(), "open /etc/shadow: Permission denied\n"), None);
        assert_eq!(diagnose_sudo("sudo: unable to resolve host one\ncat: write error\n"), None);
    }
}
