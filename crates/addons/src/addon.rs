//! An add-on as the manager is given it, and the digest that tells its revisions apart.

use keelyard_kube::Kind;
use serde_json::{Value, json};

use crate::digest::digest_of;
use crate::hook::Hook;
use crate::kinds::KindScopes;
use crate::release::{Operation, ReleasePhase, Transition};
use crate::role::{HookEvent, ObjectRole};
use crate::{ObjectAction, ObjectChange, ObjectRef, generated};

/// A named set of Kubernetes objects. It may hold Secrets, so it is not `Debug`.
#[derive(Clone, Default)]
pub struct Addon {
    pub name: String,
    /// The add-on's objects, including its Helm hooks.
    pub objects: Vec<Value>,
    /// What its chart renders for an upgrade, if that differs from `objects`.
    pub upgrade_objects: Option<Vec<Value>>,
    /// The add-ons that must be rolled out before it is applied.
    pub depends_on: Vec<String>,
}

impl Addon {
    pub fn new(name: &str, objects: Vec<Value>) -> Self {
        Self { name: name.to_owned(), objects, ..Self::default() }
    }

    /// The objects that an install creates: all but the hooks for upgrades and deletes.
    pub fn installed_objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(|object| match ObjectRole::of(object) {
            ObjectRole::Ordinary => true,
            ObjectRole::Hook(events) => {
                events.contains(&HookEvent::PreInstall) || events.contains(&HookEvent::PostInstall)
            }
            ObjectRole::Unused | ObjectRole::Unknown(_) => false,
        })
    }

    /// What an apply does in a cluster that does not exist yet.
    pub fn changes_of_install(&self) -> anyhow::Result<Vec<ObjectChange>> {
        let install = Transition {
            addon: self.name.clone(),
            operation: Operation::Install,
            phase: ReleasePhase::PreHooks,
            digest: String::new(),
            hooks: Hook::all(&self.name, &self.objects, &KindScopes::offline(self.objects.iter()))?,
        };
        let created = self.ordinary_objects(Operation::Install).map(|object| ObjectChange {
            addon: self.name.clone(),
            action: ObjectAction::Create,
            object: ObjectRef::of(object),
            fields: Vec::new(),
        });
        Ok(install.pre_changes().into_iter().chain(created).chain(install.post_changes()).collect())
    }

    pub(crate) fn objects_for(&self, operation: Operation) -> &[Value] {
        match &self.upgrade_objects {
            Some(objects) if operation == Operation::Upgrade => objects,
            _ => &self.objects,
        }
    }

    pub(crate) fn ordinary_objects(&self, operation: Operation) -> impl Iterator<Item = &Value> {
        self.objects_for(operation).iter().filter(|object| ObjectRole::of(object) == ObjectRole::Ordinary)
    }

    /// The objects of an install, followed by those of an upgrade.
    pub(crate) fn all_objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().chain(self.upgrade_objects.iter().flatten())
    }

    pub(crate) fn hooks(&self) -> impl Iterator<Item = &Value> {
        self.all_objects().filter(|object| ObjectRole::of(object).is_hook())
    }

    /// Identifies the add-on's revision. When it changes, an apply is an upgrade. It is empty if the add-on has no
    /// hooks and renders the same for an upgrade.
    pub(crate) fn digest(&self) -> String {
        if self.upgrade_objects.is_none() && self.hooks().next().is_none() {
            return String::new();
        }
        digest_of(json!([digests_of(&self.objects), digests_of(self.objects_for(Operation::Upgrade))]))
    }
}

/// Whether an add-on may have to wait for pods, and so for
/// [`AddonManager::apply_in_order`](crate::Manager::apply_in_order).
pub fn may_be_deferred(addon: &keelyard_model::RenderedAddon) -> bool {
    let mut objects = addon.objects.iter().chain(addon.upgrade_objects.iter().flatten());
    !addon.depends_on.is_empty() || objects.any(|object| ObjectRole::of(&object.value).is_hook())
}

/// The result is the same for two renderings that differ only in the order of objects and in random values.
fn digests_of<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    // A chart's namespace may be a copy of another add-on's.
    let own = objects.into_iter().filter(|object| !ObjectRef::of(object).is(&Kind::NAMESPACE));
    let mut digests: Vec<_> = own.map(|object| digest_of(generated::without_random_values(object))).collect();
    digests.sort();
    digests
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hook::tests::hook_object;

    fn login(user: &str, password: &str) -> Value {
        let metadata = json!({"name": "login", "annotations": {generated::ANNOTATION: r#"["/data/password"]"#}});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"user": user, "password": password}})
    }

    #[test]
    fn only_a_change_of_the_chart_or_its_values_changes_the_digest() {
        let hook = hook_object("Job", "migrate", "pre-upgrade");
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
        let digest = |objects: &[&Value]| Addon::new("a", objects.iter().copied().cloned().collect()).digest();
        let first = digest(&[&hook, &login("ada", "one")]);
        assert_eq!(first, digest(&[&namespace, &login("ada", "two"), &hook]));
        assert_ne!(first, digest(&[&hook, &login("bob", "one")]));
        assert_ne!(first, digest(&[&hook_object("Job", "other", "pre-upgrade"), &login("ada", "one")]));
        assert_eq!(digest(&[&login("ada", "one")]), "");
    }

    /// Clusters store the digest, so any other value would run every chart's upgrade hooks.
    #[test]
    fn the_digest_never_changes_with_keelyard() {
        let addon = Addon::new("a", vec![hook_object("Job", "migrate", "pre-upgrade"), login("ada", "one")]);
        assert_eq!(addon.digest(), "5387a021c16f0058aeb20dfcc97b09d86e58371d787980e00ce7b124e3a6a651");
    }

    #[test]
    fn an_install_shows_its_hooks_around_its_objects() {
        let hooks = [("after", "post-install"), ("never", "pre-upgrade,pre-delete"), ("before", "pre-install")];
        let hooks = hooks.map(|(name, events)| hook_object("Job", name, events));
        let addon = Addon::new("a", [hooks.to_vec(), vec![login("ada", "one")]].concat());
        let changes = addon.changes_of_install().unwrap();
        assert_eq!(changes.iter().map(|change| &change.object.name).collect::<Vec<_>>(), ["before", "login", "after"]);
        assert_eq!(addon.installed_objects().count(), 3);
    }
}
