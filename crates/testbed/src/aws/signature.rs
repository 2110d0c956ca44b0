//! Checks Signature Version 4, in a request's headers or in its query. It shares no code with any signer.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::hmac::{HMAC_SHA256, Key, sign};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::shell::sha256;
use crate::web::HttpRequest;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The clock skew that AWS allows. STS accepts a presigned request for this long, whatever `X-Amz-Expires` says.
const SKEW: SignedDuration = SignedDuration::from_mins(15);

/// What a request says about its signer.
pub struct RequestSignature {
    pub key_id: String,
    pub token: String,
    /// The day, the region, the service and `aws4_request`.
    pub scope: [String; 4],
    time: String,
    headers: String,
    signature: String,
}

impl RequestSignature {
    pub fn of(request: &HttpRequest) -> Result<Self> {
        let authorization = request.header("authorization");
        let field = |name: &str| {
            let value = match authorization {
                Some(text) => {
                    text.split([' ', ',']).find_map(|part| Some(part.strip_prefix(name)?.strip_prefix('=')?.into()))
                }
                None => request.parameter(&format!("X-Amz-{name}")),
            };
            value.with_context(|| format!("the request has no {name}"))
        };
        let either = |name: &str| request.header(name).map(str::to_owned).or_else(|| request.parameter(name));
        let algorithm = authorization.and_then(|text| text.split(' ').next()).map(str::to_owned);
        ensure!(algorithm.or_else(|| either("X-Amz-Algorithm")).is_some_and(|name| name == ALGORITHM), "not signed");
        let credential = field("Credential")?;
        let (key_id, scope) = credential.split_once('/').context("the credential has no scope")?;
        Ok(Self {
            key_id: key_id.into(),
            token: either("X-Amz-Security-Token").unwrap_or_default(),
            scope: Vec::from_iter(scope.split('/').map(str::to_owned))
                .try_into()
                .ok()
                .context("the scope is malformed")?,
            time: either("X-Amz-Date").context("the request has no date")?,
            headers: field("SignedHeaders")?,
            signature: field("Signature")?,
        })
    }

    pub fn verify(&self, request: &HttpRequest, secret: &str, now: Timestamp) -> Result<()> {
        let signed =
            jiff::civil::DateTime::strptime("%Y%m%dT%H%M%SZ", &self.time)?.to_zoned(jiff::tz::TimeZone::UTC)?;
        ensure!(now.duration_since(signed.timestamp()).abs() <= SKEW, "the signature has expired");
        ensure!(self.time.starts_with(&self.scope[0]), "the scope is of another day");
        ensure!(self.headers.split(';').any(|name| name == "host"), "the host is not signed");
        let text = [ALGORITHM, &self.time, &self.scope.join("/"), &sha256(self.canonical(request)?)].join("\n");
        let hmac = |key: Vec<u8>, part: &String| sign(&Key::new(HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec();
        let expected = self.scope.iter().chain([&text]).fold(format!("AWS4{secret}").into_bytes(), hmac);
        ensure!(hex::encode(expected) == self.signature, "the signature does not match");
        Ok(())
    }

    fn canonical(&self, request: &HttpRequest) -> Result<String> {
        let encode = |text| utf8_percent_encode(&percent_decode_str(text).decode_utf8_lossy(), RESERVED).to_string();
        let pairs = request.target.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
        let pairs = pairs.filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let pairs = pairs.filter(|(name, _)| *name != "X-Amz-Signature");
        let mut pairs: Vec<_> = pairs.map(|(name, value)| (encode(name), encode(value))).collect();
        pairs.sort();
        let query = Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={value}"))).join("&");
        let line = |name| {
            let value = request.header(name).with_context(|| format!("the signed header {name} is missing"))?;
            Ok(format!("{name}:{}\n", Vec::from_iter(value.split_whitespace()).join(" ")))
        };
        let headers = self.headers.split(';').map(line).collect::<Result<String>>()?;
        let unsigned = request.header("x-amz-content-sha256").filter(|hash| *hash == "UNSIGNED-PAYLOAD");
        let body = match unsigned {
            Some(marker) if self.scope[2] == "s3" => marker.to_owned(),
            _ => sha256(&request.body),
        };
        Ok([&request.method, request.path(), &query, &headers, &self.headers, &body].join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Presigned by botocore.
    const TARGET: &str = "/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Algorithm=AWS4-HMAC-SHA256\
        &X-Amz-Credential=KEY%2F20260102%2Fus-east-1%2Fsts%2Faws4_request&X-Amz-Date=20260102T030405Z&X-Amz-Expires=60\
        &X-Amz-SignedHeaders=host%3Bx-bound&X-Amz-Security-Token=to%2Fken%3D\
        &X-Amz-Signature=701610cf2a1e576e6dd309c1d57669dd3b8d7784f1c5d09e1c1eb175bba231f2";

    #[test]
    fn only_the_exact_request_that_was_signed_passes() {
        let check = |target: &str, bound: &str, secret: &str, now: &str| {
            let request = HttpRequest::new("GET", target).with_header("host", "sts.test").with_header("x-bound", bound);
            RequestSignature::of(&request)?.verify(&request, secret, now.parse()?)
        };
        let now = "2026-01-02T03:05:00Z";
        check(TARGET, "one", "secret", now).expect("it is as it was signed");
        for (refused, why) in [
            (check(TARGET, "other", "secret", now), "does not match"),
            (check(TARGET, "one", "guess", now), "does not match"),
            (check(&TARGET.replace("GetCaller", "SetCaller"), "one", "secret", now), "does not match"),
            (check(TARGET, "one", "secret", "2026-01-02T03:25:00Z"), "expired"),
            (check("/?Action=GetCallerIdentity", "one", "secret", now), "not signed"),
        ] {
            assert!(refused.is_err_and(|error| error.to_string().contains(why)), "{why}");
        }
    }
}
