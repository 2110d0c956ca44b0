//! The endpoint and the protocol of each AWS service.

use aws_config::SdkConfig;
use aws_types::service_config::ServiceConfigKey;
use keelyard_model::cloud::aws_partition;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Forms in which lists are `Name.1`, and XML replies.
    Ec2,
    /// Forms in which lists are `Name.member.1`, and XML replies.
    Query,
    Json {
        version: &'static str,
        target: &'static str,
    },
    Rest,
}

#[derive(Debug)]
pub struct Service {
    /// As in `AWS_ENDPOINT_URL_<ID>`.
    id: &'static str,
    /// In host names, signatures and IAM actions.
    pub name: &'static str,
    pub version: &'static str,
    pub protocol: Protocol,
    /// What the next page's token is called in a reply, and in a request.
    pub page_token: (&'static str, &'static str),
}

const NEXT_TOKEN: (&str, &str) = ("NextToken", "NextToken");
const NEXT_MARKER: (&str, &str) = ("NextMarker", "Marker");

pub const EC2: Service = Service::new("EC2", "ec2", "2016-11-15", Protocol::Ec2, ("nextToken", "NextToken"));
pub const SCALING: Service = Service::new("Auto Scaling", "autoscaling", "2011-01-01", Protocol::Query, NEXT_TOKEN);
pub const ELB: Service =
    Service::new("Elastic Load Balancing v2", "elasticloadbalancing", "2015-12-01", Protocol::Query, NEXT_MARKER);
pub const CLASSIC_ELB: Service =
    Service::new("Elastic Load Balancing", "elasticloadbalancing", "2012-06-01", Protocol::Query, NEXT_MARKER);
pub const IAM: Service = Service::new("IAM", "iam", "2010-05-08", Protocol::Query, ("Marker", "Marker"));
pub const STS: Service = Service::new("STS", "sts", "2011-06-15", Protocol::Query, NEXT_TOKEN);
pub const SQS: Service =
    Service::new("SQS", "sqs", "2012-11-05", Protocol::Json { version: "1.0", target: "AmazonSQS" }, NEXT_TOKEN);
pub const EVENTS: Service = Service::new(
    "EventBridge",
    "events",
    "2015-10-07",
    Protocol::Json { version: "1.1", target: "AWSEvents" },
    NEXT_TOKEN,
);
pub const QUOTAS: Service = Service::new(
    "Service Quotas",
    "servicequotas",
    "2019-06-24",
    Protocol::Json { version: "1.1", target: "ServiceQuotasV20190624" },
    NEXT_TOKEN,
);
pub const S3: Service = Service::new("S3", "s3", "2006-03-01", Protocol::Rest, NEXT_TOKEN);
/// The service for an account's own S3 settings. The account id takes the place of a bucket's name.
pub const S3_CONTROL: Service = Service::new("S3 Control", "s3", "2018-08-20", Protocol::Rest, NEXT_TOKEN);
pub const ROUTE53: Service = Service::new("Route 53", "route53", "2013-04-01", Protocol::Rest, NEXT_TOKEN);

impl Service {
    const fn new(
        id: &'static str,
        name: &'static str,
        version: &'static str,
        protocol: Protocol,
        page_token: (&'static str, &'static str),
    ) -> Self {
        Self { id, name, version, protocol, page_token }
    }

    /// IAM and Route 53 have one endpoint in each partition.
    pub fn signing_region<'a>(&self, region: &'a str) -> &'a str {
        match (self.name, aws_partition(region)) {
            ("iam", "aws-cn") => "cn-north-1",
            ("route53", "aws-cn") => "cn-northwest-1",
            ("iam" | "route53", "aws-us-gov") => "us-gov-west-1",
            ("iam" | "route53", _) => "us-east-1",
            _ => region,
        }
    }

    /// The URL, with no final slash, of the service or of one of its buckets.
    pub fn endpoint(&self, config: &SdkConfig, region: &str, bucket: Option<&str>) -> String {
        match (self.configured(config), bucket) {
            (Some(url), Some(bucket)) if self.id == S3.id => format!("{}/{bucket}", url.trim_end_matches('/')),
            (Some(url), _) => url.trim_end_matches('/').to_owned(),
            (None, Some(bucket)) => format!("https://{bucket}.{}", self.host(region)),
            (None, None) => format!("https://{}", self.host(region)),
        }
    }

    fn configured(&self, config: &SdkConfig) -> Option<String> {
        let key = ServiceConfigKey::builder().service_id(self.id).env("AWS_ENDPOINT_URL").profile("endpoint_url");
        let own = config.service_config().zip(key.build().ok()).and_then(|(settings, key)| settings.load_config(key));
        own.or_else(|| config.endpoint_url().map(str::to_owned)).filter(|url| !url.is_empty())
    }

    fn host(&self, region: &str) -> String {
        let name = if self.id == S3_CONTROL.id { "s3-control" } else { self.name };
        match (name, aws_partition(region)) {
            ("route53", "aws-cn") => "route53.amazonaws.com.cn".to_owned(),
            (name, "aws-cn") => format!("{name}.{}.amazonaws.com.cn", self.signing_region(region)),
            ("iam" | "route53", "aws-us-gov") => format!("{name}.us-gov.amazonaws.com"),
            ("iam" | "route53", _) => format!("{name}.amazonaws.com"),
            (name, _) => format!("{name}.{region}.amazonaws.com"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_follow_the_partition_and_the_settings() {
        let plain = SdkConfig::builder().build();
        assert_eq!(EC2.endpoint(&plain, "eu-west-1", None), "https://ec2.eu-west-1.amazonaws.com");
        assert_eq!(IAM.endpoint(&plain, "eu-west-1", None), "https://iam.amazonaws.com");
        assert_eq!(IAM.endpoint(&plain, "cn-northwest-1", None), "https://iam.cn-north-1.amazonaws.com.cn");
        assert_eq!(S3.endpoint(&plain, "eu-west-1", Some("b")), "https://b.s3.eu-west-1.amazonaws.com");
        assert_eq!(S3_CONTROL.endpoint(&plain, "eu-west-1", Some("1")), "https://1.s3-control.eu-west-1.amazonaws.com");
        assert_eq!(ROUTE53.endpoint(&plain, "eu-west-1", None), "https://route53.amazonaws.com");
        assert_eq!(ROUTE53.endpoint(&plain, "us-gov-east-1", None), "https://route53.us-gov.amazonaws.com");
        let own = SdkConfig::builder().endpoint_url("http://127.0.0.1:1/").build();
        assert_eq!(S3.endpoint(&own, "eu-west-1", Some("b")), "http://127.0.0.1:1/b");
    }
}
