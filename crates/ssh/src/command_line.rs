//! Quotes arguments into the single command line that sshd passes to the login shell.

const SET_ENVIRONMENT: &str =
    "export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin; umask 022; cd /";

/// The command line that runs `args` as root.
pub fn as_root(args: &[&str]) -> String {
    // The environment is set again after sudo, because sudo sets a PATH of its own.
    let script = format!(
        r#"{SET_ENVIRONMENT}; [ "$(id -u)" = 0 ] && exec "$@"; exec sudo -n -H -- /bin/sh -c '{SET_ENVIRONMENT}; exec "$@"' sh "$@""#
    );
    as_login_user(&[&["/bin/sh", "-c", &script, "sh"], args].concat())
}

/// The command line that runs `args` as the login user.
pub fn as_login_user(args: &[&str]) -> String {
    args.iter().fold(String::from("exec"), |line, arg| line + " " + &quoted(arg))
}

fn quoted(arg: &str) -> String {
    let mut text = String::from('\'');
    for character in arg.chars() {
        match character {
            // A backslash is escaped too, because fish interprets it even between single quotes.
            '\'' | '\\' => text.extend(['\'', '\\', character, '\'']),
            _ => text.push(character),
        }
    }
    text + "'"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_receives_every_argument_unchanged() {
        let args = ["", "two words", "it's", "\"$HOME\" `id` $(id)", "a\\'b\\", "*", "~", "one\ntwo", "; exit 1", "é"];
        let line = as_login_user(&[&["printf", "%s\\0"], &args[..]].concat());
        let output = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), args.map(|arg| format!("{arg}\0")).concat());
    }
}
