//! Configures services to use the cluster's HTTP proxy.
//!
//! The variables are in a file that only root reads, since `systemctl show` tells anyone a unit's `Environment`.

use anyhow::Result;
use keelyard_engine::{FieldChange, diff};
use keelyard_model::ProxyEnvironment;
use keelyard_model::node_files::paths;
use serde_json::Value;

use super::run::PhaseRun;
use crate::machine::files::{PUBLIC, SECRET};
use crate::machine::systemd;

pub fn environment(run: &PhaseRun) -> Option<ProxyEnvironment> {
    Some(run.setup.proxy.clone()?.except([run.setup.node.address]))
}

/// Configures a unit, and returns the paths whose change must restart it. Without a proxy there are none.
pub fn configure(run: &mut PhaseRun, unit: &str) -> Result<Vec<String>> {
    let drop_in = systemd::proxy_drop_in(unit);
    let Some(proxy) = environment(run) else {
        run.remove(&drop_in)?;
        // This check makes a plan list the removal once, and not for each service.
        if run.disk.read(paths::PROXY_ENVIRONMENT)?.is_some() {
            run.remove(paths::PROXY_ENVIRONMENT)?;
        }
        return Ok(Vec::new());
    };
    let lines = proxy.to_lines();
    run.put_with_fields(paths::PROXY_ENVIRONMENT, &lines, SECRET, |old| describe(old.unwrap_or_default(), &lines))?;
    let text = format!("# Written by keelyard.\n[Service]\nEnvironmentFile=-{}\n", paths::PROXY_ENVIRONMENT);
    run.put(&drop_in, text, PUBLIC)?;
    Ok(vec![paths::PROXY_ENVIRONMENT.to_owned(), drop_in])
}

fn describe(old: &str, new: &str) -> Vec<FieldChange> {
    let variables = |text: &str| -> Value {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs.filter(|(name, _)| name.ends_with("_PROXY")).collect()
    };
    let mut fields = diff(&variables(old), &variables(new));
    hide_logins(&mut fields);
    fields
}

/// Hides the whole login in the variables' URLs, since it may be a token without a password.
pub fn hide_logins(fields: &mut [FieldChange]) {
    let of_proxy = fields.iter_mut().filter(|field| field.path.ends_with("_PROXY"));
    for value in of_proxy.flat_map(|field| [&mut field.from, &mut field.to]) {
        if let Some((scheme, rest)) = value.as_str().and_then(|url| url.split_once("://"))
            && let Some((_, host)) = rest.rsplit_once('@')
        {
            *value = format!("{scheme}://(secret)@{host}").into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_password_is_a_change_that_shows_neither() {
        let file =
            |password| format!("HTTPS_PROXY=http://ada:{password}@proxy:3128\nhttps_proxy={password}\nNO_PROXY=a\n");
        let shown = "http://(secret)@proxy:3128";
        assert_eq!(describe(&file("one"), &file("another")), [FieldChange::new("HTTPS_PROXY", shown, shown)]);
    }
}
