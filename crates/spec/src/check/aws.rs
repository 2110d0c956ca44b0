//! Checks a spec against AWS's limits.

use super::checker::{Checker, pool_path};
use crate::syntax::quoted;
use crate::{AwsProvider, BootDiskSpec, Pool, Role, Spec};

/// The regions of partitions that have domains and ARNs of their own, other than China and GovCloud.
const OTHER_PARTITIONS: &[&str] = &["eusc-", "eu-iso", "us-iso"];
/// Of the 50 tags that a resource may have, keelyard uses five.
const MAX_LABELS: usize = 45;
/// How many security groups keelyard puts on each machine.
const OWN_SECURITY_GROUPS: usize = 4;
/// The default quota of security groups on a network interface, and the most that it can be raised to.
const DEFAULT_SECURITY_GROUP_QUOTA: usize = 5;
const MAX_SECURITY_GROUPS: usize = 16;

pub fn check(checker: &mut Checker, aws: &AwsProvider, previous: Option<&Spec>) {
    if OTHER_PARTITIONS.iter().any(|prefix| aws.region.starts_with(prefix)) {
        checker
            .error(&["provider.aws.region"], format!("keelyard does not support the partition of {}", aws.region))
            .fix("choose a region of the standard, China or GovCloud partition");
    }
    network(checker, aws);
    security_groups(checker, aws, Role::ControlPlane, "provider.aws.securityGroups.controlPlane");
    security_groups(checker, aws, Role::Worker, "provider.aws.securityGroups.workers");
    hosted_zone(checker, aws);
    tag_characters(checker, previous);
    super::iam::check(checker, aws);
    for (index, pool) in checker.spec.pools.iter().enumerate() {
        tag_count(checker, index, pool, previous);
        autoscaled_zones(checker, index, pool);
        if let Some(disk) = &pool.disk {
            ebs_volume(checker, index, disk);
        }
    }
}

fn network(checker: &mut Checker, aws: &AwsProvider) {
    let mut ids = Vec::new();
    if let Some(id) = &aws.vpc_id {
        ids.push((id, "vpc-", "provider.aws.vpcId".to_owned()));
    }
    for (index, id) in aws.subnet_ids.iter().enumerate() {
        ids.push((id, "subnet-", format!("provider.aws.subnetIds[{index}]")));
    }
    for (id, prefix, path) in ids.into_iter().filter(|(id, prefix, _)| !id.starts_with(prefix)) {
        checker
            .error(&[&path], format!("{path}: `{id}` is not an id"))
            .fix(format!("use the one that starts `{prefix}`"));
    }
    if aws.vpc_id.is_none() && !aws.subnet_ids.is_empty() {
        checker
            .error(&["provider.aws.subnetIds", "provider.aws.vpcId"], "subnetIds are given without their VPC")
            .fix("add `vpcId`");
    }
    let range = checker.spec.network.node_cidr.filter(|range| !(16..=28).contains(&range.prefix_len()));
    if let Some(range) = range {
        checker.error(&["network.nodeCIDR"], format!("a VPC cannot have the range {range}")).fix("use a /16 to a /28");
    }
}

fn security_groups(checker: &mut Checker, aws: &AwsProvider, role: Role, path: &str) {
    let ids = aws.security_groups.of(role);
    let with_paths = || ids.iter().enumerate().map(|(index, id)| (id, format!("{path}[{index}]")));
    for (id, path) in with_paths().filter(|(id, _)| !id.starts_with("sg-")) {
        checker.error(&[&path], format!("{path}: `{id}` is not an id")).fix("use the one that starts `sg-`");
    }
    checker.require_unique(with_paths(), |id| format!("the security group {id} is given twice"), "remove one");

    let total = OWN_SECURITY_GROUPS + ids.len();
    if !ids.is_empty() && aws.vpc_id.is_none() {
        checker
            .error(
                &[path, "provider.aws.vpcId"],
                "a security group belongs to one VPC, and keelyard creates a new VPC for this cluster",
            )
            .fix("add the groups' `vpcId`, or open the ports with `firewall.rules`");
    } else if total > MAX_SECURITY_GROUPS {
        checker
            .error(
                &[path],
                format!("a machine would have {total} security groups, and AWS allows {MAX_SECURITY_GROUPS}"),
            )
            .fix(format!("keep at most {}", MAX_SECURITY_GROUPS - OWN_SECURITY_GROUPS));
    } else if total > DEFAULT_SECURITY_GROUP_QUOTA {
        let message = format!(
            "a machine will have {total} security groups, and AWS's default quota is {DEFAULT_SECURITY_GROUP_QUOTA}"
        );
        checker.warning(&[path], message).fix("have the quota of security groups per network interface raised first");
    }
}

fn hosted_zone(checker: &mut Checker, aws: &AwsProvider) {
    let is_id = |zone: &str| zone.len() <= 32 && zone.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
    let zone = aws.common.api_dns.as_ref().and_then(|dns| dns.zone.as_deref());
    if let Some(zone) = zone.filter(|zone| !is_id(zone)) {
        checker
            .error(&["provider.aws.apiDNS.zone"], format!("{} is not a hosted zone's id", quoted(zone)))
            .fix("use the id, such as Z0123456789ABC, which `aws route53 list-hosted-zones` prints");
    }
}

/// The cluster's labels also go on IAM roles and load balancers, which restrict the characters. A pool's own labels go
/// only to EC2, which accepts any character.
fn tag_characters(checker: &mut Checker, previous: Option<&Spec>) {
    let is_allowed =
        |c: &char| c.is_alphanumeric() || (c.is_whitespace() && !c.is_control()) || "_.:/=+-@".contains(*c);
    for (key, value) in &checker.spec.cloud_labels {
        let Some(refused) = key.chars().chain(value.chars()).find(|c| !is_allowed(c)) else { continue };
        let was_applied = previous.is_some_and(|spec| spec.cloud_labels.get(key) == Some(value));
        let message = format!(
            "cloudLabels: IAM and Elastic Load Balancing refuse the {} in the label {}",
            quoted(&refused.to_string()),
            quoted(key)
        );
        checker
            .error(&[format!("cloudLabels.{key}")], message)
            .fix("use only letters, digits, spaces and `_.:/=+-@` in its key and its value")
            .downgrade_to_warning_if(was_applied);
    }
}

fn tag_count(checker: &mut Checker, index: usize, pool: &Pool, previous: Option<&Spec>) {
    let count = |spec: &Spec, pool: &Pool| {
        let own = pool.cloud_labels.keys().filter(|key| !spec.cloud_labels.contains_key(*key));
        spec.cloud_labels.len() + own.count()
    };
    let label_count = count(checker.spec, pool);
    if label_count > MAX_LABELS {
        let previous_count = previous.and_then(|spec| Some(count(spec, spec.pool(&pool.name)?)));
        let paths = [&pool_path(index, "cloudLabels"), "cloudLabels"];
        checker
            .error(
                &paths,
                format!("pool `{}` has {label_count} cloudLabels, which leave no room for keelyard's tags", pool.name),
            )
            .fix(format!("keep at most {MAX_LABELS}, since a resource on AWS can have only 50 tags"))
            .downgrade_to_warning_if(previous_count.is_some_and(|previous_count| previous_count >= label_count));
    }
}

/// One Auto Scaling group spans all of a pool's zones, and AWS chooses the zone of each new machine.
fn autoscaled_zones(checker: &mut Checker, index: usize, pool: &Pool) {
    let has_autoscaler = checker.spec.addons.iter().any(|addon| addon.name == "cluster-autoscaler");
    if has_autoscaler && pool.role == Role::Worker && pool.is_autoscaled() && pool.zones.len() > 1 {
        let message = format!(
            "the autoscaler cannot choose a zone in pool `{}`, so a pod whose EBS volume is in a full or empty zone \
             may stay Pending",
            pool.name
        );
        let paths = ["zones", "minCount", "maxCount"].map(|field| pool_path(index, field));
        checker.warning(&paths, message).fix("if its pods have volumes, use a pool for each zone");
    }
}

fn ebs_volume(checker: &mut Checker, index: usize, disk: &BootDiskSpec) {
    let paths = ["disk.iops", "disk.type", "disk.sizeGB"].map(|field| pool_path(index, field));
    let kind = disk.kind.as_deref().unwrap_or_default();
    let (min, max) = match kind {
        "gp3" => (3000, disk.size_gb.saturating_mul(500).clamp(3000, 80_000)),
        "io1" => (100, disk.size_gb.saturating_mul(50).min(64_000)),
        "io2" => (100, disk.size_gb.saturating_mul(1000).min(256_000)),
        "gp2" | "standard" => {
            if disk.iops.is_some() {
                checker
                    .error(&paths[..2], format!("a {kind} disk has no IOPS setting"))
                    .fix("remove `iops`, or use gp3");
            }
            return;
        }
        _ => {
            let message = format!("{} is not a type of EBS boot disk", quoted(kind));
            checker.error(&paths[1..2], message).fix("use one of: gp3, gp2, io1, io2, standard");
            return;
        }
    };
    if !disk.iops.is_some_and(|iops| (min..=max).contains(&iops)) {
        checker
            .error(&paths, format!("a {kind} disk of {} GiB needs from {min} to {max} IOPS", disk.size_gb))
            .fix("set `iops` in that range; a larger disk may have more");
    }
}
