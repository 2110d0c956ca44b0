//! Reads the pools' `files` and the proxy's login from this machine.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_protocol::PoolFile;
use keelyard_spec::{Report, Spans, Spec};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::local_file::{read_bytes, read_text};

/// The limit exists because a pool's files are sent with every request to its nodes.
const MAX_BYTES_PER_POOL: usize = 8 << 20;

/// Escapes every character that may be special in a URL, to systemd, to kubelet or to a shell.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Keyed by the pool's name, and then by the path on the node.
pub type PoolFiles = BTreeMap<String, BTreeMap<String, PoolFile>>;

/// Each login is `user:password`, percent-encoded.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProxyLogins {
    pub http: Option<String>,
    pub https: Option<String>,
}

impl ProxyLogins {
    pub fn is_empty(&self) -> bool {
        self.http.is_none() && self.https.is_none()
    }
}

pub fn read(spec: &Spec, spans: &Spans, report: &mut Report) -> PoolFiles {
    let mut all = PoolFiles::new();
    for (index, pool) in spec.pools.iter().enumerate() {
        let mut total = 0;
        // The spec's parser leaves an empty path in place of one that it has rejected.
        for (number, file) in pool.files.iter().enumerate().filter(|(_, file)| file.from != Path::new("")) {
            let field = format!("pools[{index}].files[{number}].from");
            let bytes = match read_bytes(&file.from) {
                Ok(bytes) => bytes,
                Err(error) => {
                    let fix = "name a file, relative to the file that names it";
                    report.error(format!("{error:#}")).field(spans, &field, "").fix(fix);
                    continue;
                }
            };
            total += bytes.len();
            if total > MAX_BYTES_PER_POOL {
                let message = format!("the files of pool `{}` exceed {} MiB", pool.name, MAX_BYTES_PER_POOL >> 20);
                report.error(message).field(spans, &field, "").fix("put large files in a package, or in the image");
                break;
            }
            let copy = PoolFile { content: BASE64_STANDARD.encode(bytes), mode: file.mode.0 };
            all.entry(pool.name.clone()).or_default().insert(file.path.to_string_lossy().into_owned(), copy);
        }
    }
    all
}

pub fn read_proxy_logins(spec: &Spec, spans: &Spans, report: &mut Report) -> ProxyLogins {
    let Some(proxy) = &spec.kubernetes.proxy else { return ProxyLogins::default() };
    let Some(file) = &proxy.credentials_file else {
        let [http, https] = [&proxy.logins.http, &proxy.logins.https].map(|login| login.as_deref().map(login_of_url));
        return ProxyLogins { http, https };
    };
    match read_text(file).and_then(|text| login_of_file(&text)) {
        Ok(login) => ProxyLogins { http: Some(login.clone()), https: Some(login) },
        Err(error) => {
            let fix = "name a file with one line `user:password`";
            report.error(format!("{error:#}")).field(spans, "kubernetes.proxy.credentialsFile", "").fix(fix);
            ProxyLogins::default()
        }
    }
}

/// Normalizes the encoding, because users escape some characters of a password in a URL and not others.
fn login_of_url(login: &str) -> String {
    let encode = |part: &str| {
        let decoded: Vec<u8> = percent_decode_str(part).collect();
        percent_encode(&decoded, ESCAPED).to_string()
    };
    login.splitn(2, ':').map(encode).collect::<Vec<_>>().join(":")
}

/// The error quotes none of the text, because it holds a password.
fn login_of_file(text: &str) -> Result<String> {
    let line = text.trim_matches(['\r', '\n']);
    let parts = line.split_once(':').filter(|(user, _)| !user.is_empty() && !line.contains('\n'));
    let (user, password) = parts.context("the proxy's credentials file is not one line with a user and a password")?;
    Ok(format!("{}:{}", percent_encode(user.as_bytes(), ESCAPED), percent_encode(password.as_bytes(), ESCAPED)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_reads_the_same_from_a_url_and_from_a_file() {
        let expected = "corp%5Cada:p%40%24%28x%29%3A%20%25";
        assert_eq!(login_of_url("corp\\ada:p%40$(x): %"), expected);
        assert_eq!(login_of_file("corp\\ada:p@$(x): %\r\n").unwrap(), expected);
        for bad in ["hunter2", ":hunter2", "a:hunter2\nb:c"] {
            assert!(!login_of_file(bad).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
