//! Suggests a fix for an unknown field.
//!
//! A field of the same name in another section is suggested only if it can be the intended one. For example, moving a
//! chart's `version` to `kubernetes` would be accepted, and would do something else entirely.

use super::overlay::PATCH;
use crate::kubelet::flag_sets_field;
use crate::schema::{self, FieldInfo};
use crate::syntax::{misspelling_of, suggest};
use crate::yaml::{MappingEntry, Node};

/// What users of other tools write: the section, its keys, and what keelyard has for that purpose.
const FROM_OTHER_TOOLS: &[(&str, &[&str], &str)] = &[
    (
        "",
        &["nodes", "nodePools", "nodeGroups", "instanceGroups", "workers", "controlPlane", "masters", "hosts"],
        "nodes are described in `pools`, such as `pools: [{name: control, role: control-plane}, {name: workers}]`",
    ),
    ("", &["networking"], "the pod network and the address ranges are set under `network`"),
    ("", &["kubernetesVersion"], "write `kubernetes: {version: …}`"),
    ("", &["manifests", "charts", "helm", "releases"], "manifests and charts are items of `addons`"),
    ("", &["metadata", "spec"], "a spec's fields, such as `name`, stand at the top level"),
    (
        "",
        &["include", "imports", "extends", "bases", "environments", "overlays"],
        "a spec cannot include another; give several files, as in `-f base.yaml -f prod.yaml`",
    ),
    (
        "",
        &["env", "vars", "variables", "secrets"],
        "a spec has no variables; a chart's value can be `{fromEnv: NAME}` or `{fromFile: PATH}`",
    ),
    (
        "",
        &["files"],
        "the nodes' files are listed in `pools[].files`, and the control plane's in `kubernetes.extraFiles`",
    ),
    ("", &["sysctls", "packages"], "each pool has its own, under `pools[]`"),
    ("", &["proxy", "httpProxy"], "the nodes' HTTP proxy is `kubernetes.proxy`"),
    ("kubernetes.proxy", &["httpProxy", "httpsProxy"], "the proxy's URLs are `http` and `https`"),
    ("kubernetes", &["files"], "the control plane's files are listed in `extraFiles`"),
    ("kubernetes", &["images"], "archives of images are listed in `images`, at the top level"),
    ("kubernetes", &["imageRepository"], "another registry for Kubernetes' images is set in `mirrors.images`"),
    ("kubernetes", &["certSANs"], "more names for the API server's certificate are listed in `apiSANs`"),
    ("kubernetes", &["kubeProxy"], "kube-proxy has no settings"),
    ("kubernetes.extraArgs", &["kubeProxy", "proxy"], "kube-proxy's flags cannot be set"),
    ("network", &["podSubnet", "clusterCIDR"], "the pods' range is `podCIDR`"),
    ("network", &["serviceSubnet"], "the Services' range is `serviceCIDR`"),
    ("network", &["provider", "plugin"], "the pod network is chosen with `cni`"),
    ("network", &["networkPolicy", "networkPolicies"], "`policies` says whether NetworkPolicies are enforced"),
    ("network", &["ipFamily", "ipv6", "dualStack"], "keelyard's clusters are IPv4 only"),
    ("provider.local", &["extraPortMappings"], "ports of this machine are listed in `ports`"),
    ("provider.local", &["extraMounts", "volumes"], "directories of this machine are listed in `mounts`"),
    ("provider", &["azure", "docker", "hetzner", "vsphere"], "there is no such provider; `hosts` uses any machines"),
    ("provider", &["gcp", "google"], "Google Cloud's provider is `gce`"),
    ("provider.aws", &["additionalPolicies", "externalPolicies"], "the machines' policies go in `extraPolicies`"),
    ("provider.aws", &["additionalSecurityGroups"], "more security groups are listed in `securityGroups`"),
    ("provider.aws", &["serviceAccounts"], "workloads' IAM roles are listed in `serviceAccountRoles`"),
    ("provider.hosts", &["hosts", "addresses"], "each pool lists its own machines, in `pools[].hosts`"),
    (
        "pools[]",
        &["extraArgs", "kubeletExtraArgs"],
        "flags cannot be set for one pool; its `kubelet` takes the fields of KubeletConfiguration",
    ),
    ("pools[]", &["maxPods"], "write `kubelet: {maxPods: …}`"),
    ("pools[]", &["kubeletConfig", "kubeletConfiguration"], "the fields of KubeletConfiguration go under `kubelet`"),
    ("pools[]", &["modules"], "kernel modules are listed in `kernelModules`"),
    (
        "pools[]",
        &["version", "kubernetes", "kubernetesVersion"],
        "a pool cannot have a Kubernetes version or settings of its own",
    ),
    ("pools[]", &["replicas", "size", "nodes"], "the number of nodes is `count`"),
    ("pools[]", &["minSize", "maxSize", "min", "max"], "a pool scales between `minCount` and `maxCount`"),
    ("pools[]", &["instanceType", "flavor", "type"], "a cloud's kind of machine is `machineType`"),
    (
        "pools[]",
        &["rollingUpdate", "updateStrategy", "updateConfig", "strategy"],
        "how many nodes are changed at once is set in `rollout`, such as `rollout: {maxUnavailable: 25%}`",
    ),
    (
        "pools[]",
        &["machineTypes", "instanceTypes", "mixedInstancesPolicy"],
        "a spot pool has one `machineType`, and lists the others in `extraMachineTypes`",
    ),
    ("pools[]", &["nodeLabels"], "the Nodes' labels are `labels`"),
    (
        "addons[]",
        &["enabled", "disabled", "remove", "delete"],
        "an add-on has no such field; leave it out, or write `$patch: delete` for it in a later file",
    ),
    ("addons[]", &["url", "path", "file"], "a manifest is named with `manifest`, and a chart under `helm`"),
    ("addons[]", &["needs", "after"], "the add-ons that come first are listed in `dependsOn`"),
    ("addons[].helm", &["repo", "repoURL", "url"], "a chart's repository is `repository`"),
    ("addons[].helm", &["set", "parameters", "valuesContent", "valuesInline"], "write them as a mapping, in `values`"),
    ("addons[].helm", &["releaseName", "release", "name"], "the release is always named after the add-on"),
    ("addons[].helm", &["createNamespace"], "the namespace is always created if it is missing"),
    ("backups", &["schedule", "interval"], "the time between backups is `every`, such as `1h`"),
    ("backups", &["retention"], "the number of backups that are kept is `keep`"),
    ("backups", &["enabled"], "write `every: never` to switch backups off"),
    ("backups", &["bucket", "destination", "storage"], "where backups go is `to`"),
];

/// A mapping that has an unknown field.
pub(super) struct Section<'a> {
    /// The mapping's path in the schema's notation, such as `pools[].disk`.
    pub path: String,
    pub known: &'a [&'static str],
    pub entries: &'a [MappingEntry],
}

pub(super) struct Advice {
    pub fix: String,
    /// The field of the same section that was misspelt.
    pub intended: Option<&'static str>,
}

impl Section<'_> {
    pub fn advise(&self, entry: &MappingEntry) -> Advice {
        let key = &*entry.key;
        if let Some(fix) = syntax_fix(key).or_else(|| self.equivalent(key)) {
            return Advice { fix: fix.to_owned(), intended: None };
        }
        if self.path == "pools[].kubelet" {
            return self.advise_on_kubelet(key);
        }
        let same_name: Vec<&FieldInfo> = schema::fields().iter().filter(|field| split(&field.path).1 == key).collect();
        let is_unique = same_name.len() == 1;
        let parents = same_name.iter().filter(|field| self.may_be_intended(field, &entry.value, is_unique));
        let parents: Vec<&str> = parents.map(|field| split(&field.path).0).collect();
        let intended = misspelling_of(key, self.known.iter().copied());
        let known = self.known.join(", ");
        let fix = match (intended, parents.as_slice()) {
            (Some(intended), _) => format!("did you mean `{intended}`?"),
            (None, [""]) => format!("`{key}` belongs at the top level; check the indentation"),
            (None, [parent]) => format!("`{key}` belongs under `{parent}`"),
            (None, _) if same_name.is_empty() => format!("the fields here are: {known}"),
            (None, _) => format!("keelyard has no `{key}` setting here; the fields here are: {known}"),
        };
        Advice { fix, intended }
    }

    /// KubeletConfiguration has too many fields to list.
    fn advise_on_kubelet(&self, key: &str) -> Advice {
        let known = || self.known.iter().copied();
        let field_for_flag = known().find(|field| flag_sets_field(key, field));
        let intended = field_for_flag.or_else(|| misspelling_of(key, known())).or_else(|| suggest(key, known()));
        let fix = match intended {
            Some(intended) => format!("did you mean `{intended}`?"),
            None => "use a field of KubeletConfiguration; flags go in `kubernetes.extraArgs.kubelet`".to_owned(),
        };
        Advice { fix, intended }
    }

    fn equivalent(&self, key: &str) -> Option<&'static str> {
        let found = FROM_OTHER_TOOLS.iter().find(|(section, keys, _)| *section == self.path && keys.contains(&key));
        found.map(|(.., advice)| *advice)
    }

    /// Whether a field of the same name in another section can be the one that was meant.
    fn may_be_intended(&self, field: &FieldInfo, value: &Node, is_unique: bool) -> bool {
        let (parent, key) = split(&field.path);
        let (grandparent, parent_key) = split(parent);
        if grandparent == self.path && !parent.is_empty() && !parent.ends_with("[]") {
            // The field is indented too little. Not every add-on has `helm` or `options`, so this one must already have
            // it.
            let has_parent = self.entries.iter().any(|entry| &*entry.key == parent_key);
            return has_parent || self.path != "addons[]" || key == "chart";
        }
        if parent == split(&self.path).0 && !self.path.is_empty() {
            // The field is indented too much. A section's own fields must match, since `backups.storage` is not
            // `storage`.
            let is_in_item = self.path.ends_with("[]");
            let is_section = fits_section(field, value) && parent != "provider" && !is_in_item;
            let is_of_item = parent.ends_with("[]") && !is_in_item && key != "name";
            return is_section || is_of_item || matches!(field.path.as_str(), "pools" | "addons");
        }
        // A name such as `podCIDR` means one thing wherever it stands.
        let is_distinctive = is_unique && key.contains(char::is_uppercase);
        let is_broad = |path: &str| matches!(path, "" | "kubernetes" | "network" | "firewall");
        let is_for_cluster = parent == "pools[]" || !parent.contains(['[', '*']);
        let is_other_provider = self.path.starts_with("provider.") && parent.starts_with("provider.");
        let is_near = is_broad(&self.path) || self.path.starts_with("provider.");
        is_distinctive && is_for_cluster && is_near && !is_other_provider
    }
}

fn syntax_fix(key: &str) -> Option<&'static str> {
    if key.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        Some("use plain spaces; text copied from a web page often has no-break ones")
    } else if key.contains(':') {
        Some("put a space after the colon")
    } else if key == PATCH {
        Some(
            "it works only in a later file, as in `-f base.yaml -f prod.yaml`, and in no list but `pools` and `addons`",
        )
    } else {
        None
    }
}

/// Whether the value is a mapping with only fields that this section has.
fn fits_section(section: &FieldInfo, value: &Node) -> bool {
    let exists =
        |entry: &MappingEntry| schema::fields().iter().any(|field| split(&field.path) == (&section.path, &entry.key));
    value.as_mapping().is_some_and(|entries| entries.iter().all(exists))
}

/// A path's section, and its last key.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('.').unwrap_or(("", path))
}

/// `pools[].disk` for `pools[1].disk`.
pub(super) fn without_indices(path: &str) -> String {
    let mut parts = path.split('[');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |path, part| path + "[" + part.trim_start_matches(|c: char| c.is_ascii_digit()))
}
