//! Puts what ssh and sudo said into a cause and a fix.

use crate::route::Route;

const IS_IT_ON: &str = "check that the host is on, and its `address`";

/// Words of ssh's, and the way out. The first that is found wins.
const SIGNS: [(&str, &str); 17] = [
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
    ("No route to host", IS_IT_ON),
    ("Network is unreachable", IS_IT_ON),
    ("timed out", "check that the host is on, its `address`, and the firewalls on the way"),
    ("not responding", IS_IT_ON),
    ("administratively prohibited", "allow TCP forwarding in the jump host's sshd"),
    ("closed by", "check sshd's log on the host"),
    ("kex_exchange_identification", "check that this is sshd's `port`"),
];

const SUDO_SIGNS: [&str; 5] =
    ["sudo: a password is required", "sudo: not found", "sudoers file", "sudo: sorry", "sudo: interactive auth"];

/// The cause, if ssh's log names one.
pub fn of_ssh(route: &Route, log: &str) -> Option<String> {
    let line_with = |sign: &str| log.lines().map(str::trim).find(|line| line.contains(sign));
    if let Some(line) = line_with("has changed and you have requested strict checking") {
        let host = line.split_whitespace().skip_while(|word| *word != "for").nth(1).unwrap_or(&route.address);
        let place = line_with("Offending").and_then(|line| line.split_once(" key in ")?.1.rsplit_once(':'));
        let file = place.map_or(String::new(), |(file, _)| format!("-f '{file}' "));
        return Some(format!(
            "the host key of {host} has changed, so this may be another machine; \
             if it was reinstalled, forget the old key with `ssh-keygen {file}-R '{host}'`"
        ));
    }
    let (line, fix) = SIGNS.iter().find_map(|(sign, fix)| Some((line_with(sign)?, fix)))?;
    Some(format!("{}: {fix}", line.trim_start_matches("ssh: ").trim_end_matches('.')))
}

/// The cause, if sudo would not run the command.
pub fn of_sudo(stderr: &str) -> Option<String> {
    let line = last_line(stderr).filter(|line| SUDO_SIGNS.iter().any(|sign| line.contains(sign)))?;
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
        let cause = of_ssh(&Route::default(), log).unwrap();
        assert!(cause.starts_with("the host key of [gate]:2222 has changed"), "{cause}");
        assert!(cause.ends_with("`ssh-keygen -f '/home/ada/known hosts' -R '[gate]:2222'`"), "{cause}");
    }

    #[test]
    fn a_programs_own_words_are_no_cause() {
        assert_eq!(of_ssh(&Route::default(), "open /etc/shadow: Permission denied\n"), None);
        assert_eq!(of_sudo("sudo: unable to resolve host one\ncat: write error\n"), None);
    }
}
