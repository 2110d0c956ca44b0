//! Label selectors, and the scheduler's hard rules as a pod states them.

use keelyard_spec::{Taint, TaintEffect};
use serde_json::Value;

use super::field::{Field, FieldError};

pub(super) const HOSTNAME: &str = "kubernetes.io/hostname";
/// The only field that a node selector can match.
pub(super) const NODE_NAME: &str = "metadata.name";
/// Controllers put these on a workload's pods, though its template lacks them.
const CONTROLLER_LABELS: [&str; 2] = ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// One condition on a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Requirement<'a> {
    pub key: &'a str,
    operator: &'a str,
    values: Vec<&'a str>,
}

impl<'a> Requirement<'a> {
    fn equal((key, value): (&'a str, &'a str)) -> Self {
        Self { key, operator: "In", values: vec![value] }
    }

    fn read_all(list: &Field<'a>) -> Result<Vec<Self>, FieldError> {
        let read = |field: &Field<'a>| {
            let operator = field.get("operator")?.text()?;
            if !["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"].contains(&operator) {
                return Err(field.error("has no valid operator", "write In, NotIn, Exists, DoesNotExist, Gt or Lt"));
            }
            Ok(Self { key: field.get("key")?.text()?, operator, values: field.get("values")?.texts()? })
        };
        list.items()?.iter().map(read).collect()
    }

    pub fn is_met_by(&self, label: Option<&str>) -> bool {
        let numbers = || label?.parse::<i64>().ok().zip(self.values.first()?.parse::<i64>().ok());
        let is_listed = || label.is_some_and(|label| self.values.contains(&label));
        match self.operator {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => label.is_some(),
            "Gt" => numbers().is_some_and(|(label, bound)| label > bound),
            "Lt" => numbers().is_some_and(|(label, bound)| label < bound),
            _ => label.is_none(),
        }
    }
}

/// Conditions on labels that must all hold.
#[derive(Debug)]
pub(crate) struct LabelSelector<'a>(Vec<Requirement<'a>>);

impl<'a> LabelSelector<'a> {
    /// Reads `matchLabels` and `matchExpressions`. Returns `None` if the selector is absent or malformed.
    pub fn read(selector: &'a Value) -> Option<Self> {
        if !selector.is_object() {
            return None;
        }
        Self::from_field(&Field::root(selector)).ok()
    }

    fn from_field(selector: &Field<'a>) -> Result<Self, FieldError> {
        let mut requirements = Requirement::read_all(&selector.get("matchExpressions")?)?;
        requirements.extend(selector.get("matchLabels")?.pairs()?.into_iter().map(Requirement::equal));
        Ok(Self(requirements))
    }

    /// Reads a plain mapping of labels. Returns `None` if it is absent, empty or malformed.
    pub fn of_labels(labels: &'a Value) -> Option<Self> {
        let pairs = Field::root(labels).pairs().ok().filter(|pairs| !pairs.is_empty())?;
        Some(Self(pairs.into_iter().map(Requirement::equal).collect()))
    }

    /// Reads a Service's selector for comparison with pod templates. Selecting one pod of a StatefulSet matches the
    /// set.
    pub fn of_service(labels: &'a Value) -> Option<Self> {
        let mut selector = Self::of_labels(labels)?;
        selector.0.retain(|rule| !CONTROLLER_LABELS.contains(&rule.key));
        if selector.is_empty() { None } else { Some(selector) }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &[(&str, &str)]) -> bool {
        self.first_unmet(labels).is_none()
    }

    /// The key of the first condition that these labels fail.
    pub fn first_unmet(&self, labels: &[(&str, &str)]) -> Option<&'a str> {
        let label = |key: &str| labels.iter().find(|(own, _)| *own == key).map(|(_, value)| *value);
        self.0.iter().find(|rule| !rule.is_met_by(label(rule.key))).map(|rule| rule.key)
    }

    /// Each label that a match must have, with the values that it may have.
    pub fn required_labels(&self) -> impl Iterator<Item = (&'a str, &[&'a str])> {
        self.0.iter().filter(|rule| rule.operator == "In").map(|rule| (rule.key, rule.values.as_slice()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Toleration<'a> {
    key: &'a str,
    /// `None` for any value.
    value: Option<&'a str>,
    effect: &'a str,
}

/// Which nodes a pod may run on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scheduling<'a> {
    /// A node must meet all of these requirements.
    selector: Vec<Requirement<'a>>,
    /// If there are any terms, a node must meet all requirements of at least one.
    terms: Vec<Vec<Requirement<'a>>>,
    tolerations: Vec<Toleration<'a>>,
    /// Whether the pod has a `nodeName`, and so bypasses the scheduler.
    is_bound: bool,
}

impl<'a> Scheduling<'a> {
    pub(super) fn read(pod: &Field<'a>) -> Result<Self, FieldError> {
        let mut selector: Vec<_> = pod.get("nodeSelector")?.pairs()?.into_iter().map(Requirement::equal).collect();
        let node = pod.get("nodeName")?.text()?;
        if !node.is_empty() {
            selector.push(Requirement::equal((NODE_NAME, node)));
        }
        let mut terms = Vec::new();
        for term in pod.at("affinity.nodeAffinity")?.get(REQUIRED)?.get("nodeSelectorTerms")?.items()? {
            let expressions = Requirement::read_all(&term.get("matchExpressions")?)?;
            terms.push([expressions, Requirement::read_all(&term.get("matchFields")?)?].concat());
        }
        let mut tolerations = Vec::new();
        for field in pod.get("tolerations")?.items()? {
            let is_exact = field.get("operator")?.text()? != "Exists";
            let value = field.get("value")?.text()?;
            tolerations.push(Toleration {
                key: field.get("key")?.text()?,
                value: is_exact.then_some(value),
                effect: field.get("effect")?.text()?,
            });
        }
        Ok(Self { selector, terms, tolerations, is_bound: !node.is_empty() })
    }

    pub fn names_nodes(&self) -> bool {
        self.selector.iter().chain(self.terms.iter().flatten()).any(|rule| [HOSTNAME, NODE_NAME].contains(&rule.key))
    }

    pub(super) fn selects(&self, is_met: impl Fn(&Requirement) -> bool) -> bool {
        // A term with nothing in it selects no node.
        let holds = |term: &Vec<Requirement>| !term.is_empty() && term.iter().all(&is_met);
        self.selector.iter().all(&is_met) && (self.terms.is_empty() || self.terms.iter().any(holds))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        let is_listed = self.tolerations.iter().any(|toleration| {
            (toleration.key.is_empty() || toleration.key == taint.key)
                && toleration.value.is_none_or(|value| value == taint.value)
                && (toleration.effect.is_empty() || toleration.effect == taint.effect.as_str())
        });
        match taint.effect {
            TaintEffect::PreferNoSchedule => true,
            TaintEffect::NoSchedule => is_listed || self.is_bound,
            TaintEffect::NoExecute => is_listed,
        }
    }
}

/// A required pod anti-affinity term: the pods with which a pod never shares a node.
#[derive(Debug)]
pub(super) struct AntiAffinityTerm<'a> {
    /// `None` for every namespace.
    namespaces: Option<Vec<&'a str>>,
    labels: LabelSelector<'a>,
}

impl<'a> AntiAffinityTerm<'a> {
    /// Keeps only the terms that are sure to hold on every node.
    pub fn read_all(pod: &Field<'a>, namespace: &'a str) -> Result<Vec<Self>, FieldError> {
        let mut anti_affinity = Vec::new();
        for term in pod.at("affinity.podAntiAffinity")?.get(REQUIRED)?.items()? {
            let selector = term.get("labelSelector")?;
            let is_narrowed = term.get("matchLabelKeys")?.is_set() || term.get("mismatchLabelKeys")?.is_set();
            if term.get("topologyKey")?.text()? != HOSTNAME || !selector.is_set() || is_narrowed {
                continue;
            }
            let labels = LabelSelector::from_field(&selector)?;
            let listed = term.get("namespaces")?.texts()?;
            let namespaces = match term.get("namespaceSelector")?.value.as_object() {
                Some(selector) if selector.is_empty() => None,
                None if listed.is_empty() => Some(vec![namespace]),
                _ => Some(listed),
            };
            anti_affinity.push(Self { namespaces, labels });
        }
        Ok(anti_affinity)
    }

    pub fn covers(&self, namespace: &str, labels: &[(&str, &str)]) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(&namespace)) && self.labels.matches(labels)
    }
}
