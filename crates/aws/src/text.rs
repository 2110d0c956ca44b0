//! Digests and base64.

use aws_lc_rs::digest::{Digest, SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

pub fn sha256(bytes: impl AsRef<[u8]>) -> Digest {
    digest(&SHA256, bytes.as_ref())
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

pub fn base64_url(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// Decodes a launch template's user data. It never fails, so that a version that somebody added by hand reads as a
/// difference, and does not stop `apply` or `delete`.
///
/// EC2 can return both kinds of odd data. It stores gzip, which is not UTF-8. It also accepts some text that is not
/// valid base64 (see <https://github.com/getmoto/moto/pull/9543>).
pub fn from_base64(text: &str) -> String {
    STANDARD.decode(text).map_or_else(|_| text.to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
}
