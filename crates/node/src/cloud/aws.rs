//! An EC2 instance's metadata, and requests that are signed with its role.

use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningInstructions, SigningSettings, sign};
use aws_sigv4::sign::v4;
use keelyard_kube::object::text;
use keelyard_model::cloud::aws_partition;
use reqwest::{Method, RequestBuilder};

use super::Environment;
use super::http::{HttpClient, HttpResponse, send};

const METADATA: &str = "the instance metadata service";

/// Returns the DNS suffix of the service endpoints in this region.
pub fn domain(region: &str) -> &'static str {
    if aws_partition(region) == "aws-cn" { "amazonaws.com.cn" } else { "amazonaws.com" }
}

/// Returns the endpoint override for this service, from the same variables that AWS's own tools read.
pub fn configured_endpoint(service: &str, environment: &Environment) -> Option<String> {
    environment.first(&[&format!("AWS_ENDPOINT_URL_{}", service.to_uppercase()), "AWS_ENDPOINT_URL"])
}

/// The EC2 instance that this process runs on, as a client of one region's services.
pub struct Ec2Instance {
    pub http: HttpClient,
    region: String,
    metadata: String,
}

impl Ec2Instance {
    pub fn new(region: &str, environment: &Environment) -> Result<Self> {
        let metadata = environment.first(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"]);
        let is_disabled =
            environment.first(&["AWS_EC2_METADATA_DISABLED"]).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        ensure!(metadata.is_some() || !is_disabled, "a node needs {METADATA}; unset AWS_EC2_METADATA_DISABLED");
        let metadata = metadata.unwrap_or_else(|| "http://169.254.169.254".to_owned());
        Ok(Self { http: HttpClient::new()?, region: region.to_owned(), metadata })
    }

    pub async fn get_metadata(&self, path: &str) -> Result<HttpResponse> {
        let token_request = self.http.request(Method::PUT, &format!("{}/latest/api/token", self.metadata))?;
        let token_request =
            token_request.header("x-aws-ec2-metadata-token-ttl-seconds", "60").header("content-length", "0");
        let token = send(METADATA, token_request).await?.success()?;
        let request = self.http.request(Method::GET, &format!("{}/latest/meta-data/{path}", self.metadata))?;
        send(METADATA, request.header("x-aws-ec2-metadata-token", token.trim())).await
    }

    /// Returns the credentials of the instance's role. Credentials in the environment are never used.
    async fn credentials(&self) -> Result<Credentials> {
        let roles = self.get_metadata("iam/security-credentials/").await?.success();
        let roles = roles.context("the instance has no role yet")?;
        let role = roles.lines().next().unwrap_or_default();
        let document = self.get_metadata(&format!("iam/security-credentials/{role}")).await?.json()?;
        let [id, secret, token] = ["AccessKeyId", "SecretAccessKey", "Token"].map(|field| text(&document[field]));
        ensure!(!id.is_empty(), "{METADATA} has no credentials for the role {role}: {}", document["Code"]);
        Ok(Credentials::new(id, secret, Some(token.to_owned()), None, "instance"))
    }

    pub async fn sign(
        &self,
        service: &str,
        request: SignableRequest<'_>,
        settings: SigningSettings,
    ) -> Result<SigningInstructions> {
        let identity = self.credentials().await?.into();
        let params = v4::SigningParams::builder().identity(&identity).region(&self.region).name(service);
        let params = params.time(SystemTime::now()).settings(settings).build()?.into();
        Ok(sign(request, &params)?.into_parts().0)
    }

    pub async fn signed_post(
        &self,
        service: &str,
        endpoint: &str,
        headers: &[(&str, &str)],
        body: String,
    ) -> Result<RequestBuilder> {
        let url = format!("{endpoint}/");
        let signable =
            SignableRequest::new("POST", &url, headers.iter().copied(), SignableBody::Bytes(body.as_bytes()))?;
        let signed = self.sign(service, signable, SigningSettings::default()).await?;
        let mut request = self.http.request(Method::POST, &url)?.body(body);
        for (name, value) in headers.iter().copied().chain(signed.headers()) {
            request = request.header(name, value);
        }
        Ok(request)
    }
}
