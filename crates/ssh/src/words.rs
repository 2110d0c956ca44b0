//! Turns words into the one line that sshd hands to the login shell.

const SURROUNDINGS: &str = "export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin; umask 022; cd /";

/// The line that runs these words as root.
pub fn as_root(words: &[&str]) -> String {
    // sudo sets a PATH of its own.
    let script = format!(
        r#"{SURROUNDINGS}; [ "$(id -u)" = 0 ] && exec "$@"; exec sudo -n -H -- /bin/sh -c '{SURROUNDINGS}; exec "$@"' sh "$@""#
    );
    line(&[&["/bin/sh", "-c", &script, "sh"], words].concat())
}

/// The line that runs these words as the login user.
pub fn line(words: &[&str]) -> String {
    words.iter().fold(String::from("exec"), |line, word| line + " " + &quoted(word))
}

fn quoted(word: &str) -> String {
    let mut text = String::from('\'');
    for character in word.chars() {
        match character {
            // fish reads a backslash even between single quotes.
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
    fn a_shell_gives_back_every_word_as_it_was() {
        let words = ["", "two words", "it's", "\"$HOME\" `id` $(id)", "a\\'b\\", "*", "~", "one\ntwo", "; exit 1", "é"];
        let line = line(&[&["printf", "%s\\0"], &words[..]].concat());
        let output = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), words.map(|word| format!("{word}\0")).concat());
    }
}
