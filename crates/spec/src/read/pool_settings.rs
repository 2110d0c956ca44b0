//! Reads a pool's sysctls, kernel modules, files and packages. Their names end up in config files and in commands.

use std::collections::BTreeMap;

use super::field::Field;
use super::grammar;
use crate::syntax::{self, InvalidValue, is_alphanumeric_with, require};
use crate::types::{FileMode, PoolFile};

const MAX_ITEMS: usize = 200;

pub fn sysctls(field: &Field) -> BTreeMap<String, String> {
    field.map(sysctl_name, |value| match value.node() {
        Some(_) => value.parse_with(sysctl_value),
        None => value.refuse("the sysctl has no value", "give it one, or remove the line"),
    })
}

fn sysctl_name(text: &str) -> Result<String, InvalidValue> {
    let is_part = |part: &str| !part.is_empty();
    let is_valid =
        is_alphanumeric_with(text, "-_./") && text.contains(['.', '/']) && text.split(['.', '/']).all(is_part);
    require(is_valid, text, "a sysctl's name", "write `name: value`, such as `net.core.somaxconn: 8192`")
}

fn sysctl_value(text: &str) -> Result<String, InvalidValue> {
    // The kernel prints tabs between numbers, and people copy those.
    let value = syntax::line(&text.replace('\t', " "))?;
    let fix = "write the value as `sysctl` prints it, such as 1 or 0 for a boolean";
    require(!["true", "false"].contains(&text) && !value.ends_with('\\'), &value, "a sysctl's value", fix)
}

pub fn kernel_modules(field: &Field) -> Vec<String> {
    let fix = "write its name alone, such as `nf_conntrack`; its options go in a file under /etc/modprobe.d";
    let name = |text: &str| require(is_alphanumeric_with(text, "-_"), text, "a kernel module's name", fix);
    field.list_up_to(MAX_ITEMS, |item| item.parse_with(name)).unwrap_or_default()
}

pub fn packages(field: &Field) -> Vec<String> {
    let fix = "write one name per item, with no version, such as `nfs-common`";
    let name =
        |text: &str| require(is_alphanumeric_with(text.trim_end_matches('+'), "-_.+"), text, "a package's name", fix);
    field.list_up_to(MAX_ITEMS, |item| item.parse_with(name)).unwrap_or_default()
}

pub fn files(field: &Field) -> Vec<PoolFile> {
    field.list_up_to(MAX_ITEMS, |item| Some(file(&item))).unwrap_or_default()
}

fn file(field: &Field) -> PoolFile {
    field.object(|fields| PoolFile {
        from: fields.required("from", "./motd").path().unwrap_or_default(),
        path: fields.required("path", "/etc/motd").parse_with(grammar::node_path).unwrap_or_default(),
        mode: fields.get("mode").parse().unwrap_or(FileMode(0o644)),
    })
}
