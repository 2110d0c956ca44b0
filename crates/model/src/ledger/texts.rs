//! The fields in which people leave a number or a `yes` unquoted. The API server refuses that, but only once the
//! cluster is built.

use super::field::{Field, Flaw};
use crate::Object;

pub(super) fn check(object: &Object) -> Result<(), Flaw> {
    let root = Field::root(&object.value);
    let own: &[&str] = match (object.group(), object.kind()) {
        ("", "ConfigMap") => &["data", "binaryData"],
        ("", "Secret") => &["data", "stringData"],
        ("", "Service") => &["spec.selector"],
        _ => &[],
    };
    for path in ["metadata.labels", "metadata.annotations"].iter().chain(own) {
        root.at(path)?.pairs()?;
    }
    let Some(path) = object.pod_template_path() else { return Ok(()) };
    let template = path.iter().try_fold(root, |field, key| field.get(key))?;
    template.at("metadata.annotations")?.pairs()?;
    for list in ["spec.initContainers", "spec.containers"] {
        for container in template.at(list)?.items()? {
            container.get("command")?.texts()?;
            container.get("args")?.texts()?;
            for variable in container.get("env")?.items()? {
                variable.get("value")?.text()?;
            }
        }
    }
    Ok(())
}
