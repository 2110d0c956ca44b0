//! The digest of a JSON value. Inventories store these digests, so the result must never change.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

pub(crate) fn digest_of(mut value: Value) -> String {
    value.sort_all_objects();
    hex::encode(digest(&SHA256, value.to_string().as_bytes()))
}
