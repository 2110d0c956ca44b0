//! How AWS throttles requests and paginates replies.

use std::ops::Range;
use std::sync::Mutex;

use keelyard_testbed::web::{HttpReply, HttpRequest};
use quick_xml::events::Event;

use crate::proxy::WireProtocol;

/// Each action whose reply is paginated, and the element that holds its items.
const LISTINGS: &[(&str, &str)] = &[
    ("DescribeImages", "imagesSet"),
    ("DescribeInstanceTypes", "instanceTypeSet"),
    ("DescribeInstances", "reservationSet"),
    ("DescribeInternetGateways", "internetGatewaySet"),
    ("DescribeLaunchTemplateVersions", "launchTemplateVersionSet"),
    ("DescribeLaunchTemplates", "launchTemplates"),
    ("DescribeNatGateways", "natGatewaySet"),
    ("DescribeNetworkInterfaces", "networkInterfaceSet"),
    ("DescribeRouteTables", "routeTableSet"),
    ("DescribeSecurityGroupRules", "securityGroupRuleSet"),
    ("DescribeSecurityGroups", "securityGroupInfo"),
    ("DescribeSubnets", "subnetSet"),
    ("DescribeVolumes", "volumeSet"),
    ("DescribeVpcs", "vpcSet"),
    ("DescribeAutoScalingGroups", "AutoScalingGroups"),
    ("DescribeListeners", "Listeners"),
    ("DescribeLoadBalancers", "LoadBalancers"),
    ("DescribeTargetGroups", "TargetGroups"),
    ("ListAttachedRolePolicies", "AttachedPolicies"),
    ("ListInstanceProfiles", "InstanceProfiles"),
    ("ListRolePolicies", "PolicyNames"),
    ("ListRoles", "Roles"),
];

const TOKEN: &str = "page/+=";

#[derive(Default)]
pub struct AwsProtocol {
    /// The later pages of earlier replies, by the number in their token.
    later_pages: Mutex<Vec<String>>,
}

impl WireProtocol for AwsProtocol {
    fn is_write(&self, request: &HttpRequest) -> bool {
        match action(request) {
            Some(action) => !["Describe", "Get", "List", "Simulate"].iter().any(|verb| action.starts_with(verb)),
            None => !["GET", "HEAD"].contains(&request.method.as_str()),
        }
    }

    fn throttle(&self, request: &HttpRequest) -> HttpReply {
        let error = |code| format!("<Error><Code>{code}</Code><Message>Rate exceeded</Message></Error>");
        match service(request) {
            "ec2" => {
                HttpReply::new(503, format!("<Response><Errors>{}</Errors></Response>", error("RequestLimitExceeded")))
            }
            "s3" => HttpReply::new(503, error("SlowDown")),
            _ if request.header("x-amz-target").is_some() => {
                HttpReply::new(400, r#"{"__type": "ThrottlingException", "message": "Rate exceeded"}"#)
                    .with_header("content-type", "application/x-amz-json-1.1")
            }
            _ => HttpReply::new(400, format!("<ErrorResponse>{}</ErrorResponse>", error("Throttling"))),
        }
    }

    /// The first page is empty, as AWS's may be when it filters. The items follow in two halves.
    fn page(&self, request: &HttpRequest, pass: &dyn Fn(&HttpRequest) -> HttpReply) -> Option<HttpReply> {
        let action = action(request)?;
        let (_, list) = LISTINGS.iter().find(|(listing, _)| *listing == action)?;
        let service = service(request);
        let token_parameter = if ["iam", "elasticloadbalancing"].contains(&service) { "Marker" } else { "NextToken" };
        if let Some(token) = request.parameter(token_parameter) {
            let number: usize = token.strip_prefix(TOKEN)?.parse().unwrap();
            return Some(HttpReply::new(200, self.later_pages.lock().unwrap()[number].clone()));
        }
        let reply = pass(request);
        let whole = reply.text();
        let has_own_pages =
            ["</nextToken>", "</NextToken>", "</NextMarker>", "</Marker>"].map(|end| whole.contains(end));
        let items = items(&whole, list);
        let (Some(first), Some(last), false) = (items.first(), items.last(), has_own_pages.contains(&true)) else {
            return Some(reply);
        };
        let head = &whole[..first.start];
        let middle = items[items.len() / 2].start;
        let tail = &whole[last.end..];
        let mut later_pages = self.later_pages.lock().unwrap();
        let mut page = format!("{head}{}{tail}", &whole[middle..last.end]);
        for part in [&whole[first.start..middle], ""] {
            let token = format!("{TOKEN}{}", later_pages.len());
            later_pages.push(page);
            let end = format!("</{list}>");
            let tail = tail.replacen(&end, &format!("{end}{}", continuation(service, &token)), 1);
            page = format!("{head}{part}{tail}").replace("<IsTruncated>false</IsTruncated>", "");
        }
        Some(HttpReply { body: page.into(), ..reply })
    }
}

fn continuation(service: &str, token: &str) -> String {
    match service {
        "ec2" => format!("<nextToken>{token}</nextToken>"),
        "iam" => format!("<IsTruncated>true</IsTruncated><Marker>{token}</Marker>"),
        "elasticloadbalancing" => format!("<NextMarker>{token}</NextMarker>"),
        _ => format!("<NextToken>{token}</NextToken>"),
    }
}

/// The service in the signature's scope: `Credential=key/date/region/service/aws4_request`.
fn service(request: &HttpRequest) -> &str {
    request.header("authorization").and_then(|signature| signature.split('/').nth(3)).unwrap_or_default()
}

fn action(request: &HttpRequest) -> Option<String> {
    let target = request.header("x-amz-target").and_then(|target| target.rsplit('.').next());
    target.map(str::to_owned).or_else(|| request.parameter("Action"))
}

/// The byte range of each child of the first element with this name.
fn items(xml: &str, list: &str) -> Vec<Range<usize>> {
    let mut reader = quick_xml::Reader::from_str(xml);
    let mut found = Vec::new();
    let mut is_inside = false;
    loop {
        let start = reader.buffer_position() as usize;
        match reader.read_event().unwrap() {
            Event::Start(item) if is_inside => {
                reader.read_to_end(item.name()).unwrap();
                found.push(start..reader.buffer_position() as usize);
            }
            Event::Start(_) => is_inside = xml[start..].starts_with(&format!("<{list}>")),
            Event::End(_) if is_inside => return found,
            Event::Eof => return found,
            _ => {}
        }
    }
}
