//! `up`: an `apply` of a generated spec for a local cluster.

use anyhow::Result;
use keelyard_lifecycle::{ApplyOptions, Cluster, CommandContext, LoadPurpose, UserFiles};
use keelyard_spec::{ProviderKind, Role, yaml};
use serde_json::{Value, json};

use crate::arguments::CommonOptions;
use crate::end_of_life;
use crate::environment::{find_in_path, invocation, tools};
use crate::exit::refusal;
use crate::target::{Target, default_state};
use crate::terminal::{self, shell_quote};

pub const DEFAULT_NAME: &str = "demo";

pub async fn run(name: Option<String>, workers: Option<u32>, common: &CommonOptions) -> Result<()> {
    if !common.files.is_empty() {
        return Err(refusal("`up` takes no file; `keelyard apply` does"));
    }
    let name = match (name.as_deref(), common.name.as_deref()) {
        (Some(one), Some(other)) if one != other => return Err(refusal("`up` was given two names; give one")),
        (one, other) => one.or(other).unwrap_or(DEFAULT_NAME),
    };
    let tools = tools(common)?;
    let spec = if Cluster::exists(&default_state()?, name).await? {
        stored_spec(&tools, name, workers).await?
    } else {
        new_spec(name, workers)
    };
    let loaded = Target::generated(yaml::to_string(&spec)?)?.load(LoadPurpose::Build, common).await?;
    end_of_life::warn_before_apply(&loaded);
    let applied = keelyard_lifecycle::apply(&tools, &loaded, &ApplyOptions::default()).await?;
    super::change::report(name, &applied, common)?;
    terminal::print(how_to_use(name, applied.user_files.as_ref(), &invocation(), find_in_path("kubectl").is_some()))
}

pub fn new_spec(name: &str, workers: Option<u32>) -> Value {
    let Some(count) = workers else { return json!({"name": name}) };
    let control = json!({"name": "control", "role": Role::ControlPlane});
    json!({"name": name, "pools": [control, {"name": "workers", "role": Role::Worker, "count": count}]})
}

/// The spec of an existing cluster. The default spec would remove the pools and add-ons that a file once added.
async fn stored_spec(tools: &CommandContext, name: &str, workers: Option<u32>) -> Result<Value> {
    let mut spec = Cluster::open(tools, &default_state()?, name).await?.spec().clone();
    let provider = spec.provider.kind();
    if provider != ProviderKind::Local {
        return Err(refusal(format!("cluster {name} exists, on {provider}; give `up` another name, or use `apply`")));
    }
    if let Some(count) = workers {
        let mut pools = spec.pools.iter_mut().filter(|pool| pool.role == Role::Worker);
        let (Some(pool), None) = (pools.next(), pools.next()) else {
            return Err(refusal(format!("--workers needs exactly one pool of workers; change {name} with `apply`")));
        };
        pool.count = count;
    }
    Ok(serde_json::to_value(spec)?)
}

fn how_to_use(name: &str, files: Option<&UserFiles>, keelyard: &str, has_kubectl: bool) -> String {
    let mut text = String::from("\nTo use it:\n");
    match files {
        Some(UserFiles { kubeconfig, kubectl }) => {
            text += &format!("  export KUBECONFIG={}\n", shell_quote(&kubeconfig.to_string_lossy()));
            if !has_kubectl && let Some(directory) = kubectl.parent() {
                text += &format!("  export PATH=\"$PATH\":{}\n", shell_quote(&directory.to_string_lossy()));
            }
        }
        None => text += &format!("  {keelyard} kubeconfig --name {name} --merge\n"),
    }
    format!(
        "{text}  kubectl get nodes\n\n\
         To see its status, and to delete it:\n  {keelyard} status --name {name}\n  {keelyard} delete --name {name}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundles_kubectl_is_offered_only_to_those_who_have_none() {
        let files = UserFiles { kubeconfig: "/my data/kubeconfig".into(), kubectl: "/my data/kubectl".into() };
        let text = |has_kubectl| how_to_use("demo", Some(&files), "sudo keelyard", has_kubectl);
        assert!(text(false).contains("KUBECONFIG='/my data/kubeconfig'\n  export PATH=\"$PATH\":'/my data'\n"));
        assert!(!text(true).contains("PATH") && text(true).contains("sudo keelyard delete --name demo"));
    }
}
