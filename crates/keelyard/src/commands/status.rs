//! `status` and `certs`.

use anyhow::Result;
use jiff::Timestamp;
use keelyard_lifecycle::{ClusterStatus, EtcdStatus};
use keelyard_protocol::Size;

use crate::arguments::{CommonOptions, OutputOptions};
use crate::end_of_life;
use crate::target::open_cluster;
use crate::terminal::{self, Table, count, format_time};

pub async fn status(output: OutputOptions, common: &CommonOptions) -> Result<()> {
    let cluster = open_cluster(common).await?;
    end_of_life::warn(cluster.spec());
    let status = cluster.status().await?;
    if output.is_json() { terminal::print_json(&status) } else { terminal::print_advice(describe(status)) }
}

fn describe(ClusterStatus { name, ready, stopped, nodes, addons, etcd, warnings }: ClusterStatus) -> String {
    if stopped {
        return super::power::stopped_message(&name);
    }
    let yes_or_no = |ready: bool| String::from(if ready { "yes" } else { "no" });
    let nodes = nodes
        .into_iter()
        .map(|node| [node.name, node.pool, node.role.to_string(), node.address, node.version, yes_or_no(node.ready)]);
    let mut parts = vec![
        format!("Cluster {name} is {}.", if ready { "Ready" } else { "not Ready" }),
        Table::new(["node", "pool", "role", "address", "version", "ready"], nodes).to_string(),
    ];
    if !addons.is_empty() {
        let addons = addons.into_iter().map(|addon| [addon.name, yes_or_no(addon.ready), addon.pending.join("; ")]);
        parts.push(Table::new(["add-on", "ready", "waiting for"], addons).to_string());
    }
    parts.extend(describe_etcd(&etcd));
    if !warnings.is_empty() {
        parts.push(warnings.iter().map(|text| format!("warning: {text}")).collect::<Vec<_>>().join("\n"));
    }
    parts.join("\n\n")
}

/// Returns `None` if no member responds. The status's warnings then explain why.
fn describe_etcd(etcd: &EtcdStatus) -> Option<String> {
    let sizes = etcd.members.iter().filter_map(|member| member.db_size.zip(member.quota));
    let (size, quota) = sizes.max()?;
    let healthy = etcd.members.iter().filter(|member| member.has_quorum).count();
    let members = count(etcd.members.len(), "member");
    let limit = if quota == u64::MAX { String::new() } else { format!(" of {}", Size(quota)) };
    Some(format!("etcd: {healthy} of {members} healthy, database {}{limit}", Size(size)))
}

pub async fn certificates(output: OutputOptions, common: &CommonOptions) -> Result<()> {
    let certificates = open_cluster(common).await?.certificates().await?;
    if output.is_json() {
        return terminal::print_json(&certificates);
    }
    let rows = certificates.into_iter().map(|certificate| {
        let left = match usize::try_from(certificate.expires.duration_since(Timestamp::now()).as_secs()) {
            Ok(seconds) => {
                count(seconds / 86_400, "day") + if certificate.expires_soon { ", expires soon" } else { "" }
            }
            Err(_) => "expired".to_owned(),
        };
        [certificate.node, certificate.name, format_time(certificate.expires), left]
    });
    terminal::print_line(Table::new(["node", "certificate", "expires", "left"], rows))
}
