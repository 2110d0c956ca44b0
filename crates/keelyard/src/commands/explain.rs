//! `explain` and its subcommands.

use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::Result;
use keelyard_lifecycle::{LoadedSpec, operator_policy};
use keelyard_model::{Blueprint, ClusterFacts, parse_port};
use keelyard_spec::{Location, Spec};
use serde_json::json;

use super::spec::describe;
use crate::arguments::{CommonOptions, ExplainCommand, FirewallFormat, OutputOptions};
use crate::exit::refusal;
use crate::terminal::{self, Table};

pub async fn run(what: ExplainCommand, common: &CommonOptions) -> Result<ExitCode> {
    let LoadedSpec { blueprint, cluster_facts, .. } = describe(common).await?;
    let spec = blueprint.spec();
    let is_state_unread = cluster_facts.is_none() && !matches!(spec.state, Location::Directory(_));
    let shows_flows = matches!(what, ExplainCommand::Firewall { .. } | ExplainCommand::Reach { .. });
    if shows_flows && is_state_unread && spec.provider.kind().is_cloud() && spec.firewall.node_port_access.is_empty() {
        terminal::warning(format_args!(
            "this shows a new cluster, whose NodePorts are closed; for one that exists, set \
             KEELYARD_STATE={} and give `--name {}` in place of the file",
            spec.state, spec.name
        ));
    }
    match what {
        ExplainCommand::Ports(output) => ports(&blueprint, output)?,
        ExplainCommand::Firewall { format } => firewall(&blueprint, cluster_facts.as_ref(), format)?,
        ExplainCommand::Credentials(output) => credentials(&blueprint, output)?,
        ExplainCommand::Permissions(output) => permissions(blueprint.spec(), output)?,
        ExplainCommand::Reach { from, to, port, output } => {
            let (port, protocol) = parse_port(&port).map_err(refusal)?;
            let verdict = blueprint.reach_at(cluster_facts.as_ref(), &from, &to, port, protocol).map_err(refusal)?;
            let is_in_node_range = match (spec.network.node_cidr, from.parse::<Ipv4Addr>()) {
                (Some(range), Ok(address)) => range.contains(&address),
                _ => false,
            };
            if !verdict.open && cluster_facts.is_none() && is_in_node_range {
                terminal::warning(format_args!(
                    "{from} is assumed not to be a node; if it is one, name its pool instead"
                ));
            }
            if output.is_json() {
                terminal::print_json(&verdict)?;
            } else {
                terminal::print_line(&verdict)?;
            }
            return Ok(if verdict.open { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn ports(blueprint: &Blueprint, output: OutputOptions) -> Result<()> {
    let rows = blueprint.explain_ports();
    if output.is_json() {
        return terminal::print_json(&rows);
    }
    let rows = rows.into_iter().map(|row| {
        let ports = row.last_port.map_or_else(|| row.port.to_string(), |last| format!("{}-{last}", row.port));
        [row.pool, ports, row.protocol.to_string(), row.address, row.owner, row.purpose]
    });
    terminal::print_line(Table::new(["pool", "port", "protocol", "address", "owner", "purpose"], rows))
}

fn firewall(blueprint: &Blueprint, cluster_facts: Option<&ClusterFacts>, format: FirewallFormat) -> Result<()> {
    if !blueprint.spec().firewall.enabled {
        terminal::warning("firewall.enabled is false: the cluster needs these flows, but keelyard closes nothing else");
    }
    match format {
        FirewallFormat::Json => terminal::print_json(&blueprint.explain_firewall()),
        FirewallFormat::Mermaid => terminal::print(blueprint.explain_mermaid()),
        FirewallFormat::Text => {
            let rows = blueprint.explain_firewall().into_iter();
            let rows = rows.map(|row| [row.from, row.to, row.protocol, row.ports, row.reason]);
            terminal::print_line(Table::new(["from", "to", "protocol", "ports", "reason"], rows))?;
            match blueprint.explain_load_balancers(cluster_facts) {
                Some(note) => terminal::print_line(format_args!("\n{note}")),
                None => Ok(()),
            }
        }
    }
}

fn credentials(blueprint: &Blueprint, output: OutputOptions) -> Result<()> {
    let rows = blueprint.explain_credentials();
    if output.is_json() {
        return terminal::print_json(&rows);
    }
    if rows.is_empty() {
        return terminal::print_line("No pod asks for cloud credentials.");
    }
    let mut text = String::new();
    for row in rows {
        text += &format!("{}\n  route: {}\n", row.owner, row.route);
        for permissions in row.permissions.chunks(3) {
            text += &format!("  may:   {}\n", permissions.join(", "));
        }
        text += "\n";
    }
    terminal::print_line((text + &blueprint.credential_notes().join("\n")).trim_end())
}

/// The notes go to standard error, so that the output can be saved as it is.
fn permissions(spec: &Spec, output: OutputOptions) -> Result<()> {
    let provider = spec.provider.kind();
    if !provider.is_cloud() {
        return Err(refusal(format!(
            "the provider {provider} calls no cloud, so it has no policy; give the spec of a cluster on a cloud"
        )));
    }
    let policy = operator_policy(spec)?;
    if output.is_json() {
        return terminal::print_json(&json!({"provider": provider, "policy": policy.json, "notes": policy.notes}));
    }
    terminal::print_line(policy.document.trim_end())?;
    for note in &policy.notes {
        terminal::eprint_line(note);
    }
    Ok(())
}
