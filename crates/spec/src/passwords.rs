//! Masks the passwords in URLs before text is shown.

/// Replaces each byte of the password in every `user:password@host` with `*`, so that byte offsets stay valid.
///
/// The URL's scheme may be missing, since that is the mistake which an error is likely to quote.
pub fn mask_passwords(text: &str) -> String {
    let is_boundary = |c: char| c.is_whitespace() || c == '"';
    let text: String = text.split_inclusive('\n').map(mask_http_logins).collect();
    text.split_inclusive(is_boundary).map(|word| masked(word).unwrap_or_else(|| word.to_owned())).collect()
}

/// In an HTTP URL, a password may contain spaces and quotes, and the whole login may be a token.
fn mask_http_logins(line: &str) -> String {
    let mut shown = String::new();
    for part in line.split_inclusive("://") {
        let is_http = shown.ends_with("http://") || shown.ends_with("https://");
        match part.rsplit_once('@') {
            Some((login, host)) if is_http && is_login(login, host) => {
                let secret = login.split_once(':').map_or(login, |(_, password)| password);
                let user = &login[..login.len() - secret.len()];
                shown.push_str(&format!("{user}{}@{host}", "*".repeat(secret.len())));
            }
            _ => shown.push_str(part),
        }
    }
    shown
}

/// An `@` may also introduce a digest, or be part of a URL's path.
fn is_login(before: &str, after: &str) -> bool {
    !after.starts_with("sha256:") && (before.contains(':') || !before.contains('/'))
}

fn masked(word: &str) -> Option<String> {
    let (before, host) = word.rsplit_once('@')?;
    let login = before.split_once("://").map_or(before, |(_, login)| login);
    let (user, password) = login.split_once(':')?;
    // In `host:5000/chart@sha256:…`, the `@` introduces a digest.
    let is_login = !user.contains('/') && !host.starts_with("sha256:");
    let kept = &before[..before.len() - password.len()];
    is_login.then(|| format!("{kept}{}@{host}", "*".repeat(password.len())))
}
