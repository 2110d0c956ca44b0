//! What each minor version of Kubernetes serves.

use std::collections::BTreeSet;

use keelyard_spec::Version;

const TABLES: &[(u32, &str)] = &[(31, include_str!("tables/1.31.txt")), (32, include_str!("tables/1.32.txt"))];

/// Every `group/version` and `group/version/Kind` that this version serves by default, as Helm takes them.
pub fn api_versions(version: Version) -> Vec<String> {
    let nearest = TABLES.iter().min_by_key(|(minor, _)| minor.abs_diff(version.minor));
    let mut names = BTreeSet::new();
    for line in nearest.into_iter().flat_map(|(_, table)| table.lines()) {
        if let ["kind", api_version, kind, _, "on", _] = *line.split(' ').collect::<Vec<_>>() {
            names.extend([api_version.to_owned(), format!("{api_version}/{kind}")]);
        }
    }
    names.into_iter().collect()
}
