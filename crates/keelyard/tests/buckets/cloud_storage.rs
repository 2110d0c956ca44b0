//! A fake of Cloud Storage's XML API, with what state uses: one bucket, generations, and listings of two entries a
//! page.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use keelyard_testbed::web::{HttpReply, HttpRequest, HttpServer};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::service::{BUCKET, TOKEN, error};

/// A token from another identity provider, which `/token` exchanges for [`TOKEN`].
pub const IDENTITY: &str = "good-identity";

#[derive(Default)]
struct Storage {
    objects: BTreeMap<String, (u64, Vec<u8>)>,
    generation: u64,
}

pub fn start() -> HttpServer {
    let storage = Mutex::new(Storage::default());
    HttpServer::start(move |request| Some(storage.lock().unwrap().answer(request))).unwrap()
}

impl Storage {
    fn answer(&mut self, request: HttpRequest) -> HttpReply {
        if request.path() == "/token" {
            return exchange_identity(&request);
        }
        if request.header("authorization") != Some(&format!("Bearer {TOKEN}")) {
            return error(401, "AuthenticationRequired");
        }
        let path = percent_decode_str(&request.path()[1..]).decode_utf8().unwrap().into_owned();
        let (bucket, name) = path.split_once('/').unwrap_or((&path, ""));
        if bucket != BUCKET {
            return error(404, "NoSuchBucket");
        }
        let present = self.objects.get(name).map_or(0, |(generation, _)| *generation);
        if request.header("x-goog-if-generation-match").is_some_and(|wanted| wanted != present.to_string()) {
            return error(412, "PreconditionFailed");
        }
        match request.method.as_str() {
            "GET" if name.is_empty() => self.list(&request),
            "PUT" => {
                self.generation += 1;
                self.objects.insert(name.into(), (self.generation, request.body));
                object_reply(Vec::new(), self.generation)
            }
            _ if present == 0 => error(404, "NoSuchKey"),
            "GET" => object_reply(self.objects[name].1.clone(), present),
            "DELETE" => {
                self.objects.remove(name);
                HttpReply::new(204, "")
            }
            _ => error(405, "MethodNotAllowed"),
        }
    }

    fn list(&self, request: &HttpRequest) -> HttpReply {
        assert_eq!(request.parameter("delimiter").as_deref(), Some("/"));
        let prefix = request.parameter("prefix").unwrap_or_default();
        let after = request.parameter("continuation-token").unwrap_or_default();
        let first_part =
            |name: &String| Some(prefix.clone() + name.strip_prefix(&prefix)?.split_inclusive('/').next()?);
        let left: BTreeSet<_> = self.objects.keys().filter_map(first_part).filter(|name| *name > after).collect();
        let mut xml = String::new();
        for name in left.iter().take(2).filter(|name| !name.ends_with('/')) {
            let facts = "<Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>";
            xml += &format!("<Contents><Key>{name}</Key>{facts}</Contents>");
        }
        for name in left.iter().take(2).filter(|name| name.ends_with('/')) {
            xml += &format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>");
        }
        if left.len() > 2
            && let Some(last) = left.iter().nth(1)
        {
            xml += &format!("<NextContinuationToken>{last}</NextContinuationToken>");
        }
        HttpReply::new(200, format!("<ListBucketResult>{xml}</ListBucketResult>"))
    }
}

/// Exchanges a token as Google's Security Token Service does.
fn exchange_identity(request: &HttpRequest) -> HttpReply {
    if request.parameter("subject_token").as_deref() != Some(IDENTITY) {
        return HttpReply::new(400, json!({"error": "invalid_grant"}).to_string());
    }
    let kind = "urn:ietf:params:oauth:token-type:access_token";
    let grant = json!({"access_token": TOKEN, "issued_token_type": kind, "token_type": "Bearer", "expires_in": 3600});
    HttpReply::new(200, grant.to_string())
}

fn object_reply(body: Vec<u8>, generation: u64) -> HttpReply {
    HttpReply::new(200, body)
        .with_header("etag", "\"no-condition-may-use-this\"")
        .with_header("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        .with_header("x-goog-generation", &generation.to_string())
}
