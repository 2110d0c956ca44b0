//! Every add-on's objects, indexed once, so that no check has to compare each object with all others.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::rc::Rc;

use keelyard_spec::Report;

use crate::addon::default_namespace;
use crate::workload::{ClusterNodes, LabelSelector, NodeSet, Workload};
use crate::{Blueprint, ClusterFacts, Object};

/// The objects of the built-in add-ons, by the add-on's name.
pub(crate) type BuiltInObjects = Vec<(&'static str, Vec<Object>)>;

pub(crate) fn built_in_objects(blueprint: &Blueprint) -> BuiltInObjects {
    let facts = ClusterFacts::default();
    let mut built_in = Vec::new();
    for builtin in blueprint.builtin_addons(blueprint.network()) {
        let values = (builtin.objects)(blueprint, &facts);
        built_in.push((builtin.name, values.into_iter().map(Object::from).collect()));
    }
    built_in
}

/// One object of an add-on.
pub(crate) struct AddonObject<'a> {
    pub addon: &'a str,
    pub is_built_in: bool,
    pub object: &'a Object,
    /// The object's own namespace, or else its add-on's. It means nothing for a cluster-scoped kind.
    pub namespace: &'a str,
    pub pods: Option<WorkloadPods<'a>>,
}

/// What a workload runs, and the nodes that may run it.
pub(crate) struct WorkloadPods<'a> {
    pub workload: Rc<Workload<'a>>,
    pub nodes: Rc<NodeSet>,
}

impl AddonObject<'_> {
    /// The object's name, as in `Service shop/web (add-on shop)`.
    pub fn full_name(&self) -> String {
        format!("{} {}/{} (add-on {})", self.object.kind(), self.namespace, self.object.name(), self.addon)
    }
}

/// Like [`AddonObject::full_name`], with the namespace only if the object names one.
impl fmt::Display for AddonObject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (add-on {})", self.object.to_string().escape_debug(), self.addon)
    }
}

/// All objects, with indexes that hold positions in `items`.
pub(crate) struct ObjectIndex<'a> {
    pub cluster_nodes: ClusterNodes<'a>,
    items: Vec<AddonObject<'a>>,
    /// By group and kind.
    by_kind: HashMap<(&'a str, &'a str), Vec<usize>>,
    /// By group, kind, namespace and name.
    by_identity: HashMap<(&'a str, &'a str, &'a str, &'a str), usize>,
    workloads_by_namespace: HashMap<&'a str, Vec<usize>>,
    /// By the namespace, and the key and value of a label of their pods.
    workloads_by_label: HashMap<(&'a str, &'a str, &'a str), Vec<usize>>,
}

impl<'a> ObjectIndex<'a> {
    pub fn new(blueprint: &'a Blueprint, built_in: &'a BuiltInObjects, report: &mut Report) -> Self {
        let mut index = Self {
            cluster_nodes: ClusterNodes::new(blueprint),
            items: Vec::new(),
            by_kind: HashMap::new(),
            by_identity: HashMap::new(),
            workloads_by_namespace: HashMap::new(),
            workloads_by_label: HashMap::new(),
        };
        for (addon, objects) in built_in {
            for object in objects {
                let namespace = object.namespace().unwrap_or("kube-system");
                index.add(AddonObject { addon, is_built_in: true, object, namespace, pods: None }, report);
            }
        }
        for (addon, objects) in blueprint.user_addons() {
            for object in objects {
                let namespace = object.namespace().unwrap_or(default_namespace(addon));
                index
                    .add(AddonObject { addon: &addon.name, is_built_in: false, object, namespace, pods: None }, report);
            }
        }
        index
    }

    fn add(&mut self, mut item: AddonObject<'a>, report: &mut Report) {
        let AddonObject { object, namespace, .. } = item;
        let position = self.items.len();
        let identity = (object.group(), object.kind(), namespace, object.name());
        // An object that is given twice exists once.
        if *self.by_identity.entry(identity).or_insert(position) != position {
            return;
        }
        self.by_kind.entry((object.group(), object.kind())).or_default().push(position);
        match Workload::read(object, namespace) {
            Ok(None) => {}
            Ok(Some(workload)) => {
                self.workloads_by_namespace.entry(namespace).or_default().push(position);
                for &(key, value) in &workload.labels {
                    self.workloads_by_label.entry((namespace, key, value)).or_default().push(position);
                }
                let nodes = self.cluster_nodes.nodes_for(&workload.scheduling);
                item.pods = Some(WorkloadPods { workload: Rc::new(workload), nodes });
            }
            Err(error) => {
                let finding = report.error(format!("{}: {}", item.full_name(), error.cause));
                object.mark(finding.fix(error.fix), "");
            }
        }
        self.items.push(item);
    }

    /// The objects of every add-on, with the built-in add-ons first.
    pub fn all(&self) -> impl Iterator<Item = &AddonObject<'a>> {
        self.items.iter()
    }

    /// The objects of the user's manifests and charts.
    pub fn user_objects(&self) -> impl Iterator<Item = &AddonObject<'a>> {
        self.all().filter(|item| !item.is_built_in)
    }

    pub fn of_kind(&self, group: &'a str, kind: &'a str) -> impl Iterator<Item = &AddonObject<'a>> {
        self.by_kind.get(&(group, kind)).into_iter().flatten().map(|&position| &self.items[position])
    }

    pub fn user_objects_of_kind(&self, group: &'a str, kind: &'a str) -> impl Iterator<Item = &AddonObject<'a>> {
        self.of_kind(group, kind).filter(|item| !item.is_built_in)
    }

    /// Finds an object of a namespaced kind.
    pub fn find(&self, group: &'a str, kind: &'a str, namespace: &'a str, name: &'a str) -> Option<&AddonObject<'a>> {
        self.by_identity.get(&(group, kind, namespace, name)).map(|&position| &self.items[position])
    }

    /// The workloads in a namespace whose pods a selector matches.
    pub fn selected(
        &self,
        namespace: &'a str,
        selector: &LabelSelector<'a>,
    ) -> Vec<(&AddonObject<'a>, &WorkloadPods<'a>)> {
        let with_label = |(key, values): (&'a str, &[&'a str])| -> Vec<&Vec<usize>> {
            let values: HashSet<&str> = values.iter().copied().collect();
            values.into_iter().filter_map(|value| self.workloads_by_label.get(&(namespace, key, value))).collect()
        };
        let size = |lists: &Vec<&Vec<usize>>| lists.iter().map(|list| list.len()).sum::<usize>();
        // Only the workloads that have the selector's rarest label need to be compared with it.
        let rarest = selector.required_labels().map(with_label).min_by_key(size);
        let lists = rarest.unwrap_or_else(|| Vec::from_iter(self.workloads_by_namespace.get(namespace)));
        let mut positions: Vec<usize> = lists.into_iter().flatten().copied().collect();
        positions.sort_unstable();
        let candidates = positions.into_iter().map(|position| &self.items[position]);
        let workloads = candidates.filter_map(|item| Some((item, item.pods.as_ref()?)));
        workloads.filter(|(_, pods)| selector.matches(&pods.workload.labels)).collect()
    }

    /// The workloads behind a Service.
    pub fn backends(&self, service: &AddonObject<'a>) -> Vec<(&AddonObject<'a>, &WorkloadPods<'a>)> {
        let spec = &service.object.value["spec"];
        match LabelSelector::of_service(&spec["selector"]) {
            Some(selector) if spec["type"] != "ExternalName" => self.selected(service.namespace, &selector),
            _ => Vec::new(),
        }
    }

    /// The Service that a webhook or an APIService names as `{namespace, name}`.
    pub fn referenced_service(&self, reference: &'a serde_json::Value) -> Option<&AddonObject<'a>> {
        self.find("", "Service", reference["namespace"].as_str()?, reference["name"].as_str()?)
    }

    /// The mutating and validating webhook configurations of manifests and charts.
    pub fn webhook_configurations(&self) -> impl Iterator<Item = &AddonObject<'a>> {
        let kinds = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];
        kinds.into_iter().flat_map(|kind| self.user_objects_of_kind("admissionregistration.k8s.io", kind))
    }
}
