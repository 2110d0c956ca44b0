//! The flags and gates that one version of a component accepts, from the tables that `scripts/flag-tables` writes.

use keelyard_spec::release::Release;
use keelyard_spec::{CoreComponent, Version};

use super::values::{ValueType, boolean};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RowKind {
    Flag,
    Choice,
    Gate,
}

/// How well a table describes the version that a cluster runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Exact,
    /// The cluster runs a later patch, which may have gained a name.
    OlderPatch,
    /// There is no table of the cluster's minor version, and this one is the nearest.
    OtherMinor,
}

struct Row {
    kind: RowKind,
    name: &'static str,
    detail: &'static str,
    minors: Vec<u32>,
}

pub(super) struct FlagTable {
    /// The version that the table was generated from.
    pub version: Version,
    /// The version that the cluster runs.
    pub wanted: Version,
    /// The rows of every version.
    rows: Vec<Row>,
}

impl FlagTable {
    pub fn flags_of(program: CoreComponent, release: &Release) -> Self {
        match program {
            CoreComponent::Etcd => Self::parse(include_str!("tables/etcd.txt"), release.etcd),
            CoreComponent::ApiServer => Self::parse(include_str!("tables/kube-apiserver.txt"), release.kubernetes),
            CoreComponent::ControllerManager => {
                Self::parse(include_str!("tables/kube-controller-manager.txt"), release.kubernetes)
            }
            CoreComponent::Scheduler => Self::parse(include_str!("tables/kube-scheduler.txt"), release.kubernetes),
            CoreComponent::Kubelet => Self::parse(include_str!("tables/kubelet.txt"), release.kubernetes),
        }
    }

    /// All of Kubernetes' components have the same gates, which the script verifies.
    pub fn feature_gates(release: &Release) -> Self {
        Self::parse(include_str!("tables/feature-gates.txt"), release.kubernetes)
    }

    fn parse(text: &'static str, wanted: Version) -> Self {
        let header = text.lines().find_map(|line| line.strip_prefix("versions ")).unwrap_or_default();
        let versions = header.split(' ').filter_map(|column| column.parse::<Version>().ok());
        let version = versions.min_by_key(|version| version.minor.abs_diff(wanted.minor)).unwrap_or(wanted);
        Self { version, wanted, rows: text.lines().filter_map(Row::parse).collect() }
    }

    pub fn fit(&self) -> Fit {
        if self.version.minor != self.wanted.minor {
            Fit::OtherMinor
        } else if self.version < self.wanted {
            Fit::OlderPatch
        } else {
            Fit::Exact
        }
    }

    /// The table's minor version, as in `1.34`.
    pub fn minor_text(&self) -> String {
        format!("{}.{}", self.version.major, self.version.minor)
    }

    fn current(&self, kind: RowKind) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.kind == kind && row.minors.contains(&self.version.minor))
    }

    pub fn names(&self, kind: RowKind) -> impl Iterator<Item = &'static str> {
        self.current(kind).map(|row| row.name)
    }

    pub fn value_type(&self, flag: &str) -> Option<ValueType> {
        self.current(RowKind::Flag).find(|row| row.name == flag).map(|row| ValueType::named(row.detail))
    }

    /// The values that the flag accepts. There are none if it accepts any value of its type.
    pub fn choices(&self, flag: &str) -> Vec<&'static str> {
        self.current(RowKind::Choice).filter(|row| row.name == flag).map(|row| row.detail).collect()
    }

    /// The only value that a feature gate can be given.
    pub fn locked_value(&self, gate: &str) -> Option<bool> {
        boolean(self.current(RowKind::Gate).find(|row| row.name == gate)?.detail)
    }

    /// The minor versions that have a flag or gate of this name, or an admission plugin or other choice of it.
    pub fn minors_with(&self, kind: RowKind, name: &str) -> Vec<u32> {
        let is_named = |row: &&Row| {
            let row_name = if kind == RowKind::Choice { row.detail } else { row.name };
            row.kind == kind && row_name == name
        };
        self.rows.iter().filter(is_named).flat_map(|row| row.minors.iter().copied()).collect()
    }
}

impl Row {
    fn parse(line: &'static str) -> Option<Self> {
        let mut columns = line.split(' ');
        let kind = match columns.next()? {
            "flag" => RowKind::Flag,
            "choice" => RowKind::Choice,
            "gate" => RowKind::Gate,
            _ => return None,
        };
        let name = columns.next()?;
        let detail = columns.next()?;
        Some(Self { kind, name, detail, minors: columns.filter_map(|column| column.parse().ok()).collect() })
    }
}

#[cfg(test)]
mod tests {
    use keelyard_spec::{BundleSource, release};

    use super::*;

    #[test]
    fn every_packaged_version_has_tables_of_its_own() {
        for &version in release::known(BundleSource::Packages) {
            let release = Release::new(BundleSource::Packages, version);
            let flags = CoreComponent::ALL.map(|program| (FlagTable::flags_of(program, &release), RowKind::Flag));
            for (table, kind) in flags.iter().chain([&(FlagTable::feature_gates(&release), RowKind::Gate)]) {
                assert_eq!(table.fit(), Fit::Exact, "run scripts/flag-tables for {version}");
                assert!(table.names(*kind).count() > 40);
            }
        }
    }
}
