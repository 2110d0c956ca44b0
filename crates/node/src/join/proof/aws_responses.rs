//! The fields of STS's and EC2's XML responses that identify an instance.
//!
//! A missing element reads as empty, which no check of an instance accepts.

use serde::Deserialize;

/// The response to `GetCallerIdentity`, which holds either a result or an error.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct StsResponse {
    pub get_caller_identity_result: CallerIdentity,
    pub error: StsError,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CallerIdentity {
    pub arn: String,
}

/// Only the error's code is read, because its message may quote the session token.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct StsError {
    pub code: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DescribeInstancesResponse {
    reservation_set: ItemSet<Reservation>,
}

impl DescribeInstancesResponse {
    pub fn into_instance(self, id: &str) -> Option<InstanceDescription> {
        let reservations = self.reservation_set.item.into_iter();
        let mut instances = reservations.flat_map(|reservation| reservation.instances_set.item);
        instances.find(|instance| instance.instance_id == id)
    }
}

/// EC2 writes each element of a list as an `<item>`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ItemSet<T> {
    item: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reservation {
    instances_set: ItemSet<InstanceDescription>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceDescription {
    instance_id: String,
    pub instance_state: InstanceState,
    pub private_ip_address: String,
    pub placement: Placement,
    tag_set: ItemSet<Tag>,
}

impl InstanceDescription {
    pub fn has_tag(&self, key: &str, value: &str) -> bool {
        self.tag_set.item.iter().any(|tag| tag.key == key && tag.value == value)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InstanceState {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub availability_zone: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tag {
    key: String,
    value: String,
}

#[cfg(test)]
mod tests {
    use quick_xml::de::from_str;

    use super::*;

    const INSTANCES: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
        <DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">
            <requestId>1</requestId>
            <reservationSet>
                <item><instancesSet><item><instanceId>i-1</instanceId><tagSet/></item></instancesSet></item>
                <item>
                    <groupSet/>
                    <instancesSet>
                        <item>
                            <instanceId>i-2</instanceId>
                            <instanceState><code>16</code><name>running</name></instanceState>
                            <placement><availabilityZone>eu-west-1a</availabilityZone><groupName/></placement>
                            <privateIpAddress>192.0.2.7</privateIpAddress>
                            <tagSet>
                                <item><key>team</key><value>R&amp;D</value></item>
                                <item><key>empty</key><value/></item>
                                <item><key>pool</key><value>workers</value></item>
                            </tagSet>
                            <networkInterfaceSet>
                                <item><privateIpAddress>192.0.2.8</privateIpAddress></item>
                            </networkInterfaceSet>
                        </item>
                    </instancesSet>
                </item>
            </reservationSet>
        </DescribeInstancesResponse>"#;

    #[test]
    fn an_instance_is_found_by_its_id_in_any_reservation() {
        let find = |id: &str| from_str::<DescribeInstancesResponse>(INSTANCES).unwrap().into_instance(id);
        let instance = find("i-2").unwrap();
        assert_eq!(instance.instance_state.name, "running");
        assert_eq!(instance.placement.availability_zone, "eu-west-1a");
        assert_eq!(instance.private_ip_address, "192.0.2.7");
        assert!(instance.has_tag("pool", "workers"));
        assert!(!instance.has_tag("team", "workers"));
        assert!(!find("i-1").unwrap().has_tag("pool", "workers"));
        assert!(find("i-3").is_none());
    }

    #[test]
    fn a_truncated_response_is_an_error() {
        let (truncated, _) = INSTANCES.split_once("</reservationSet>").unwrap();
        assert!(from_str::<DescribeInstancesResponse>(truncated).is_err());
    }

    #[test]
    fn sts_returns_an_arn_or_an_error_code() {
        let result = "<GetCallerIdentityResult><Arn>arn:aws:sts::1:a/b</Arn></GetCallerIdentityResult>";
        let success = format!("<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>");
        assert_eq!(from_str::<StsResponse>(&success).unwrap().get_caller_identity_result.arn, "arn:aws:sts::1:a/b");

        let failure = "<ErrorResponse><Error><Type>Sender</Type><Code>Throttling</Code></Error></ErrorResponse>";
        let response: StsResponse = from_str(failure).unwrap();
        assert_eq!(response.error.code, "Throttling");
        assert_eq!(response.get_caller_identity_result.arn, "");
    }
}
