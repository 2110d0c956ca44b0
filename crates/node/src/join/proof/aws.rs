//! AWS: the worker signs an STS `GetCallerIdentity` request, and the service sends it.
//!
//! The worker sends only the signature. The service builds the request itself, so a caller chooses neither its host nor
//! its action, and STS accepts it only if the worker signed the same binding.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings};
use keelyard_model::cloud::{CLUSTER_TAG, POOL_TAG, aws_partition};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::aws_responses::{DescribeInstancesResponse, InstanceDescription, StsResponse};
use super::identity::{IdentityProof, ScalingGroup, VerifiedInstance, is_dns_label};
use crate::cloud::Environment;
use crate::cloud::aws::{Ec2Instance, configured_endpoint, domain};
use crate::cloud::http::send;
use crate::join::{JoinError, require};

const ACTION: &str = "Action=GetCallerIdentity&Version=2011-06-15";
const BINDING_HEADER: &str = "x-keelyard-join";
const VALID_FOR: Duration = Duration::from_secs(300);
/// Auto Scaling sets this tag, and nobody else may set one that starts with `aws:`.
const GROUP_TAG: &str = "aws:autoscaling:groupName";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Aws {
    instance: Ec2Instance,
    /// A worker's ARN is this prefix followed by its instance ID.
    worker_arn_prefix: String,
    sts: String,
    ec2: String,
}

/// The parts of a presigned URL that depend on who signed it.
#[derive(Serialize, Deserialize)]
struct Presigned {
    credential: String,
    date: String,
    token: String,
    signature: String,
}

impl Aws {
    pub fn new(region: &str, account: &str, worker_role: &str, environment: &Environment) -> Result<Self> {
        let partition = aws_partition(region);
        let endpoint = |service: &str| {
            let public = || format!("https://{service}.{region}.{}", domain(region));
            configured_endpoint(service, environment).unwrap_or_else(public)
        };
        Ok(Self {
            instance: Ec2Instance::new(region, environment)?,
            worker_arn_prefix: format!("arn:{partition}:sts::{account}:assumed-role/{worker_role}/"),
            sts: endpoint("sts"),
            ec2: endpoint("ec2"),
        })
    }

    /// Sends the presigned request to STS, and returns the ARN of the identity that signed it.
    async fn caller_arn(&self, presigned: &Presigned, binding: &str) -> Result<String, JoinError> {
        let parameters = [
            ("Algorithm", "AWS4-HMAC-SHA256"),
            ("Credential", &presigned.credential),
            ("Date", &presigned.date),
            ("Expires", &VALID_FOR.as_secs().to_string()),
            ("SignedHeaders", &format!("host;{BINDING_HEADER}")),
            ("Security-Token", &presigned.token),
            ("Signature", &presigned.signature),
        ];
        let query = parameters.map(|(name, value)| format!("&X-Amz-{name}={}", utf8_percent_encode(value, RESERVED)));
        let request = self.instance.http.request(Method::GET, &format!("{}/?{ACTION}{}", self.sts, query.concat()))?;
        let response = send("STS", request.header(BINDING_HEADER, binding)).await?;
        let document: StsResponse = quick_xml::de::from_str(&response.text).unwrap_or_default();
        let status = response.status;
        let code = document.error.code;
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS || code.starts_with("Throttling") {
            return Err(anyhow!("STS returned {status} {code}").into());
        }
        require!(status.is_success(), "STS does not accept the proof: {status} {code}");
        Ok(document.get_caller_identity_result.arn)
    }

    async fn describe(&self, id: &str) -> Result<InstanceDescription, JoinError> {
        let form = [("content-type", "application/x-www-form-urlencoded")];
        let body = format!("Action=DescribeInstances&Version=2016-11-15&InstanceId.1={id}");
        let request = self.instance.signed_post("ec2", &self.ec2, &form, body).await?;
        let response = send("EC2", request).await?;
        require!(
            response.status.is_success() || !response.text.contains("InvalidInstanceID"),
            "EC2 does not know {id}"
        );
        let document: DescribeInstancesResponse =
            quick_xml::de::from_str(&response.success()?).context("cannot parse EC2's response")?;
        document.into_instance(id).ok_or_else(|| JoinError::Denied(format!("EC2 does not know {id}")))
    }
}

#[async_trait]
impl IdentityProof for Aws {
    async fn node_name(&self) -> Result<String> {
        Ok(self.instance.get_metadata("instance-id").await?.success()?.trim().to_owned())
    }

    async fn create(&self, binding: &str) -> Result<String> {
        let url = format!("{}/?{ACTION}", self.sts);
        let headers = [(BINDING_HEADER, binding)];
        let signable = SignableRequest::new("GET", &url, headers.into_iter(), SignableBody::Bytes(&[]))?;
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(VALID_FOR);
        let signed = self.instance.sign("sts", signable, settings).await?;
        let [credential, date, token, signature] = ["Credential", "Date", "Security-Token", "Signature"].map(|name| {
            let parameter = signed.params().iter().find(|(key, _)| key.strip_prefix("X-Amz-") == Some(name));
            parameter.map(|(_, value)| value.to_string()).unwrap_or_default()
        });
        Ok(serde_json::to_string(&Presigned { credential, date, token, signature })?)
    }

    async fn verify(&self, proof: &str, binding: &str, group: ScalingGroup<'_>) -> Result<VerifiedInstance, JoinError> {
        let presigned = serde_json::from_str(proof)
            .map_err(|_| JoinError::Denied("the proof is not a signed STS request".into()))?;
        let arn = self.caller_arn(&presigned, binding).await?;
        // Only EC2 may assume the role, and it names each session after its instance.
        let id = arn.strip_prefix(&self.worker_arn_prefix).unwrap_or_default();
        require!(id.starts_with("i-") && is_dns_label(id), "{arn:?} is not an instance with the workers' role");

        let instance = self.describe(id).await?;
        let state = instance.instance_state.name.as_str();
        require!(matches!(state, "pending" | "running"), "{id} is {state}");
        for (key, value) in [(CLUSTER_TAG, group.cluster_id), (POOL_TAG, group.pool), (GROUP_TAG, group.name)] {
            require!(instance.has_tag(key, value), "{id} lacks the tag {key}={value}");
        }
        Ok(VerifiedInstance {
            id: id.to_owned(),
            name: id.to_owned(),
            address: instance.private_ip_address.parse().with_context(|| format!("{id} has no address"))?,
            provider_id: format!("aws:///{}/{id}", instance.placement.availability_zone),
        })
    }
}
