//! Which phases a run includes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::{Phase, PhaseLayer, PhaseTrait, UnknownPhase, Visibility};

const _: () = assert!(Phase::ALL.len() <= u128::BITS as usize);

/// The leaves within each phase, by the phase's position. They are cached, since the planner needs them for every node.
static LEAVES_WITHIN: LazyLock<Vec<PhaseSelection>> = LazyLock::new(|| {
    let leaves_within = |&group| PhaseSelection::of_leaves(leaves().filter(|leaf| leaf.is_within(group)));
    Phase::ALL.iter().map(leaves_within).collect()
});

static BY_DEFAULT: LazyLock<PhaseSelection> =
    LazyLock::new(|| PhaseSelection::of_leaves(leaves().filter(|leaf| leaf.visibility() != Visibility::Experimental)));

static BY_LAYER: LazyLock<BTreeMap<PhaseLayer, PhaseSelection>> = LazyLock::new(|| grouped(|leaf| vec![leaf.layer()]));

static BY_TRAIT: LazyLock<BTreeMap<PhaseTrait, PhaseSelection>> =
    LazyLock::new(|| grouped(|leaf| leaf.traits().to_vec()));

fn grouped<K: Ord>(keys_of: impl Fn(Phase) -> Vec<K>) -> BTreeMap<K, PhaseSelection> {
    let mut groups = BTreeMap::<K, PhaseSelection>::new();
    for leaf in leaves() {
        for key in keys_of(leaf) {
            groups.entry(key).or_default().0 |= bit(leaf);
        }
    }
    groups
}

fn leaves() -> impl Iterator<Item = Phase> {
    Phase::ALL.iter().copied().filter(|phase| phase.is_leaf())
}

fn bit(phase: Phase) -> u128 {
    1 << phase as u32
}

/// A set of phases that have no sub-phases. Wherever a method takes a group, it stands for the leaves within it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Phase>", into = "Vec<Phase>")]
pub struct PhaseSelection(u128);

impl PhaseSelection {
    fn of_leaves(leaves: impl Iterator<Item = Phase>) -> Self {
        Self(leaves.fold(0, |bits, leaf| bits | bit(leaf)))
    }

    /// All the leaves within these groups, the experimental ones too.
    fn within(groups: &[Phase]) -> Self {
        groups.iter().map(|&group| LEAVES_WITHIN[group as usize]).fold(Self::default(), Self::union)
    }

    /// Every phase that is not experimental.
    pub fn all() -> Self {
        *BY_DEFAULT
    }

    pub fn skipping(names: &[String]) -> Result<Self, UnknownPhase> {
        let groups: Result<Vec<_>, _> = names.iter().map(|name| name.trim().parse()).collect();
        Ok(Self::all().without(&groups?))
    }

    /// The phase of this name. A group leaves out its experimental sub-phases.
    pub fn named(name: &str) -> Result<Self, UnknownPhase> {
        Ok(Self::from_iter([name.parse::<Phase>()?]))
    }

    pub fn only(self, groups: &[Phase]) -> Self {
        Self(self.0 & Self::within(groups).0)
    }

    pub fn without(self, groups: &[Phase]) -> Self {
        self.minus(Self::within(groups))
    }

    pub fn in_layers(self, layers: &[PhaseLayer]) -> Self {
        Self(self.0 & layers.iter().fold(0, |bits, layer| bits | BY_LAYER[layer].0))
    }

    pub fn with_trait(self, wanted: PhaseTrait) -> Self {
        Self(self.0 & BY_TRAIT[&wanted].0)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether the selection holds this phase or any of its sub-phases.
    pub fn has(self, group: Phase) -> bool {
        !self.only(&[group]).is_empty()
    }

    /// Whether the selection holds every sub-phase of these groups that runs by default.
    pub fn covers(self, groups: &[Phase]) -> bool {
        Self::all().only(groups).minus(self).is_empty()
    }

    /// Whether the selection holds every phase with this trait that runs by default.
    pub fn covers_trait(self, wanted: PhaseTrait) -> bool {
        Self::all().minus(self).with_trait(wanted).is_empty()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The leaves, in the order in which they run.
    pub fn iter(self) -> impl Iterator<Item = Phase> {
        Phase::ALL.iter().copied().filter(move |&phase| self.0 & bit(phase) != 0)
    }
}

/// A group selects its sub-phases, apart from the experimental ones.
impl FromIterator<Phase> for PhaseSelection {
    fn from_iter<I: IntoIterator<Item = Phase>>(phases: I) -> Self {
        let select = |phase: Phase| if phase.is_leaf() { Self(bit(phase)) } else { Self::all().only(&[phase]) };
        phases.into_iter().map(select).fold(Self::default(), Self::union)
    }
}

impl From<Vec<Phase>> for PhaseSelection {
    fn from(phases: Vec<Phase>) -> Self {
        phases.into_iter().collect()
    }
}

impl From<PhaseSelection> for Vec<Phase> {
    fn from(selection: PhaseSelection) -> Self {
        selection.iter().collect()
    }
}

impl fmt::Debug for PhaseSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(Phase::path)).finish()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn skipping_a_phase_skips_its_sub_phases_and_no_other() {
        let rest = PhaseSelection::skipping(&["etcd".into(), "certs/apiserver".into()]).unwrap();
        assert!(!rest.has(Phase::Etcd) && !rest.has(Phase::ApiServerCert) && !rest.covers(&[Phase::Certs]));
        assert!(rest.has(Phase::ApiKubeletClient) && rest.has(Phase::EtcdCa) && rest.covers(&[Phase::Kubeconfig]));
        assert!(!rest.covers_trait(PhaseTrait::NeededForApi) && rest.covers_trait(PhaseTrait::NeededForPods));
    }

    #[test]
    fn hidden_phases_run_by_default_and_experimental_ones_only_by_name() {
        assert!(PhaseSelection::all().has(Phase::AnnotateCriSocket) && !PhaseSelection::all().has(Phase::Defragment));
        assert!(!PhaseSelection::named("etcd").unwrap().has(Phase::Defragment));
        assert_eq!(Vec::from(PhaseSelection::named("etcd/defragment").unwrap()), [Phase::Defragment]);
    }

    #[test]
    fn a_selection_is_serialized_as_its_paths_in_running_order() {
        let kubelet = PhaseSelection::all().in_layers(&[PhaseLayer::Kubelet, PhaseLayer::Runtime]);
        let selection = kubelet.union(PhaseSelection::from_iter([Phase::Defragment]));
        let paths = json!(["machine/runtime", "etcd/defragment", "kubelet-start"]);
        assert_eq!(serde_json::to_value(selection).unwrap(), paths);
        assert_eq!(serde_json::from_value::<PhaseSelection>(paths).unwrap(), selection);
    }
}
