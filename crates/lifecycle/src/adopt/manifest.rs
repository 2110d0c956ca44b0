//! Parses a static pod's manifest.

use std::path::Path;

use keelyard_kube::object::{items, text};
use keelyard_spec::{Flags, Version};
use serde_json::Value;

pub struct StaticPodManifest {
    pub image: String,
    pub flags: Flags,
    pub mounts: Vec<VolumeMount>,
    /// The names of its environment variables.
    pub variables: Vec<String>,
    /// The names of all containers but the first.
    pub other_containers: Vec<String>,
}

pub struct VolumeMount {
    pub path: String,
    /// Empty for a volume that is not a `hostPath`.
    pub host_path: String,
}

impl StaticPodManifest {
    pub fn of(pod: &Value) -> Self {
        let spec = &pod["spec"];
        let container = &spec["containers"][0];
        let name = |of: &Value| text(&of["name"]).to_owned();
        let mount = |mount: &Value| {
            let volume = items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let host_path = volume.map(|volume| text(&volume["hostPath"]["path"])).unwrap_or_default();
            let [path, host_path] = [text(&mount["mountPath"]), host_path].map(|path| path.trim_end_matches('/'));
            VolumeMount { path: path.to_owned(), host_path: host_path.to_owned() }
        };
        let args = items(&container["command"]).iter().chain(items(&container["args"]));
        // kubelet reads `$$` as `$`.
        let args: Vec<_> = args.map(|arg| text(arg).replace("$$", "$")).collect();
        let others = items(&spec["containers"]).iter().skip(1).chain(items(&spec["initContainers"]));
        Self {
            image: text(&container["image"]).to_owned(),
            flags: parse_flags(args.iter().map(String::as_str)),
            mounts: items(&container["volumeMounts"]).iter().map(mount).collect(),
            variables: items(&container["env"]).iter().map(name).collect(),
            other_containers: others.map(name).collect(),
        }
    }

    /// The flag's last value, which is the one that takes effect.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.get(name)?.last().map(String::as_str)
    }

    /// The version in the image's tag, as in `v1.33.4` or `3.5.21-0`.
    pub fn version(&self) -> Option<Version> {
        let (_, tag) = self.image.split('@').next()?.rsplit_once(':')?;
        tag.trim_start_matches('v').split(['-', '+']).next()?.parse().ok()
    }

    /// The mount through which the container sees this path.
    pub fn mount_of(&self, path: &str) -> Option<&VolumeMount> {
        self.mounts.iter().filter(|mount| Path::new(path).starts_with(&mount.path)).max_by_key(|mount| mount.path.len())
    }

    /// Maps a path in the pod to its path on the node.
    pub fn host_path(&self, path: &str) -> Option<String> {
        let mount = self.mount_of(path).filter(|mount| !mount.host_path.is_empty())?;
        Some(format!("{}{}", mount.host_path, path.strip_prefix(&mount.path)?))
    }
}

/// Reads `--name=value`, `--name value` and `--name`.
pub fn parse_flags<'a>(args: impl Iterator<Item = &'a str>) -> Flags {
    let mut flags = Flags::default();
    let mut args = args.peekable();
    while let Some(arg) = args.next() {
        let Some(flag) = arg.strip_prefix('-').map(|rest| rest.trim_start_matches('-')) else { continue };
        let (name, value) = match flag.split_once('=') {
            Some(pair) => pair,
            None => (flag, args.next_if(|next| !next.starts_with('-')).unwrap_or("true")),
        };
        flags.0.entry(name.replace('_', "-")).or_default().push(value.to_owned());
    }
    flags
}
