//! What Helm would keep in a release: which revision of an add-on runs, and how far its hooks have come.
//!
//! Nothing in here does I/O. An install, an upgrade and a delete each pass through the same [`ReleasePhase`]s, and the
//! release is stored after each, so that the next apply resumes where an interrupted one has stopped.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::hook::Hook;
use crate::role::HookEvent;
use crate::{ObjectAction, ObjectChange, ObjectRef};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    Install,
    Upgrade,
    Delete,
}

impl Operation {
    pub(crate) fn pre_event(self) -> HookEvent {
        match self {
            Self::Install => HookEvent::PreInstall,
            Self::Upgrade => HookEvent::PreUpgrade,
            Self::Delete => HookEvent::PreDelete,
        }
    }

    pub(crate) fn post_event(self) -> HookEvent {
        match self {
            Self::Install => HookEvent::PostInstall,
            Self::Upgrade => HookEvent::PostUpgrade,
            Self::Delete => HookEvent::PostDelete,
        }
    }
}

/// What an operation has to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReleasePhase {
    PreHooks,
    /// Applying or deleting the objects, and then the post-hooks.
    PostHooks,
    /// Deleting the post-hooks, as their policies say.
    Cleanup,
    Done,
}

/// What the add-on's objects in the cluster come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Deployed {
    /// No install has succeeded.
    #[default]
    Nothing,
    /// keelyard's first release applied them, and recorded no digest.
    Unknown,
    /// An upgrade has begun to change them.
    Mixed,
    Revision {
        digest: String,
        operation: Operation,
    },
}

/// An operation that has begun and not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Attempt {
    operation: Operation,
    digest: String,
    phase: ReleasePhase,
    /// Identifies the attempt. The hooks' objects carry it, so that a Job which was started for this attempt is not
    /// started again.
    run: String,
}

/// Delete hooks may hold Secrets, so it is not `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AddonRelease {
    pub deployed: Deployed,
    attempt: Option<Attempt>,
    /// The delete hooks are stored in full, since the chart is no longer available when they run.
    pub delete_hooks: Vec<Value>,
    /// What install and upgrade hooks may have left in the cluster. It is pruned only with the whole add-on.
    pub hook_objects: Vec<ObjectRef>,
}

/// The operation that brings an add-on to what the spec has, or that has done so.
#[derive(Clone)]
pub(crate) struct Transition {
    pub addon: String,
    pub operation: Operation,
    pub phase: ReleasePhase,
    pub digest: String,
    /// The hooks of every event, in the order in which they run.
    pub hooks: Vec<Hook>,
}

impl AddonRelease {
    /// Decides how the add-on gets to the revision with this digest.
    ///
    /// `objects_differ` counts only for [`Deployed::Unknown`], where there is no digest to compare with.
    pub(crate) fn next_operation(&self, digest: &str, objects_differ: bool) -> (Operation, ReleasePhase) {
        if let Some(attempt) = &self.attempt
            && attempt.operation != Operation::Delete
            && attempt.digest == digest
        {
            return (attempt.operation, attempt.phase);
        }
        match &self.deployed {
            Deployed::Nothing => (Operation::Install, ReleasePhase::PreHooks),
            Deployed::Unknown if !objects_differ => (Operation::Install, ReleasePhase::Done),
            Deployed::Revision { digest: deployed, operation } if deployed == digest => {
                (*operation, ReleasePhase::Done)
            }
            Deployed::Unknown | Deployed::Mixed | Deployed::Revision { .. } => {
                (Operation::Upgrade, ReleasePhase::PreHooks)
            }
        }
    }

    pub(crate) fn delete_phase(&self) -> ReleasePhase {
        let attempt = self.attempt.as_ref().filter(|attempt| attempt.operation == Operation::Delete);
        attempt.map_or(ReleasePhase::PreHooks, |attempt| attempt.phase)
    }

    /// The event whose hooks have yet to succeed although the add-on's objects have been changed.
    pub(crate) fn unfinished_event(&self) -> Option<HookEvent> {
        let attempt = self.attempt.as_ref().filter(|attempt| attempt.phase == ReleasePhase::PostHooks)?;
        Some(attempt.operation.post_event())
    }

    /// Empty unless an operation has begun.
    pub(crate) fn run(&self) -> &str {
        self.attempt.as_ref().map_or("", |attempt| &attempt.run)
    }

    /// Begins an attempt with `new_run`, unless the same transition has begun before.
    pub(crate) fn begin(&mut self, transition: &Transition, new_run: String) {
        let Transition { operation, phase, digest, .. } = transition;
        let is_same = |attempt: &Attempt| attempt.operation == *operation && attempt.digest == *digest;
        if !self.attempt.as_ref().is_some_and(is_same) {
            self.attempt = Some(Attempt { operation: *operation, digest: digest.clone(), phase: *phase, run: new_run });
        }
        if *operation != Operation::Delete {
            self.remember_hook_objects(transition.own_hooks().map(|hook| hook.desired.id.clone()));
        }
    }

    pub(crate) fn remember_hook_objects(&mut self, ids: impl IntoIterator<Item = ObjectRef>) {
        for id in ids {
            if self.hook_objects.iter().all(|known| known.identity() != id.identity()) {
                self.hook_objects.push(id);
            }
        }
    }

    /// As under Helm, the next attempt runs all the hooks of the event again, and not only the one that failed.
    pub(crate) fn hook_failed(&mut self, new_run: String) {
        if let Some(attempt) = &mut self.attempt {
            attempt.run = new_run;
        }
    }

    pub(crate) fn pre_hooks_succeeded(&mut self, transition: &Transition) {
        self.enter(ReleasePhase::PostHooks);
        match transition.operation {
            Operation::Install => self.delete_hooks = transition.delete_hooks(),
            Operation::Upgrade => {
                self.deployed = Deployed::Mixed;
                self.delete_hooks = transition.delete_hooks();
            }
            Operation::Delete => self.deployed = Deployed::Nothing,
        }
    }

    pub(crate) fn post_hooks_succeeded(&mut self, transition: &Transition) {
        self.enter(ReleasePhase::Cleanup);
        if transition.operation != Operation::Delete {
            self.deployed = Deployed::Revision { digest: transition.digest.clone(), operation: transition.operation };
        }
    }

    /// Ends an install or an upgrade. A delete ends when the release itself is deleted.
    pub(crate) fn complete(&mut self, transition: &Transition) {
        self.post_hooks_succeeded(transition);
        self.delete_hooks = transition.delete_hooks();
        self.attempt = None;
    }

    fn enter(&mut self, phase: ReleasePhase) {
        if let Some(attempt) = &mut self.attempt {
            attempt.phase = phase;
        }
    }
}

impl Transition {
    pub(crate) fn hooks_of(&self, event: HookEvent) -> Vec<&Hook> {
        self.hooks.iter().filter(|hook| hook.events.contains(&event)).collect()
    }

    /// The hooks of this transition's operation.
    fn own_hooks(&self) -> impl Iterator<Item = &Hook> {
        self.hooks_of(self.operation.pre_event()).into_iter().chain(self.hooks_of(self.operation.post_event()))
    }

    /// Whether hooks have yet to be run or cleaned up.
    pub(crate) fn awaits_hooks(&self) -> bool {
        self.phase != ReleasePhase::Done && self.own_hooks().next().is_some()
    }

    /// The hooks that have yet to run before the objects are changed.
    pub(crate) fn due_pre_hooks(&self) -> Vec<&Hook> {
        if self.phase == ReleasePhase::PreHooks { self.hooks_of(self.operation.pre_event()) } else { Vec::new() }
    }

    pub(crate) fn due_post_hooks(&self) -> Vec<&Hook> {
        if self.phase <= ReleasePhase::PostHooks { self.hooks_of(self.operation.post_event()) } else { Vec::new() }
    }

    pub(crate) fn pre_changes(&self) -> Vec<ObjectChange> {
        as_changes(self.due_pre_hooks(), self.operation.pre_event())
    }

    pub(crate) fn post_changes(&self) -> Vec<ObjectChange> {
        as_changes(self.due_post_hooks(), self.operation.post_event())
    }

    fn delete_hooks(&self) -> Vec<Value> {
        let for_delete = self.hooks.iter().filter(|hook| hook.events.iter().any(|event| event.is_delete_event()));
        for_delete.map(|hook| hook.desired.with_ttl()).collect()
    }
}

fn as_changes(hooks: Vec<&Hook>, event: HookEvent) -> Vec<ObjectChange> {
    hooks.into_iter().map(|hook| hook.desired.change(ObjectAction::RunHook(event), Vec::new())).collect()
}

#[cfg(test)]
mod tests {
    use super::Operation::{Delete, Install, Upgrade};
    use super::ReleasePhase::{Cleanup, Done, PostHooks, PreHooks};
    use super::*;
    use crate::hook::tests::hook_object;
    use crate::kinds::KindScopes;

    fn transition(release: &AddonRelease, digest: &str) -> Transition {
        let (operation, phase) = release.next_operation(digest, false);
        let objects = [
            hook_object("Job", "migrate", "pre-install,pre-upgrade"),
            hook_object("Job", "announce", "post-upgrade"),
            hook_object("Job", &format!("uninstall-{digest}"), "pre-delete"),
        ];
        let hooks = Hook::all("chart", &objects, &KindScopes::offline([].iter())).unwrap();
        Transition { addon: "chart".to_owned(), operation, phase, digest: digest.to_owned(), hooks }
    }

    /// Takes an operation as far as the beginning of `phase`.
    fn advance(release: &mut AddonRelease, transition: &Transition, phase: ReleasePhase) {
        release.begin(transition, "first".to_owned());
        if phase >= PostHooks {
            release.pre_hooks_succeeded(transition);
        }
        if phase >= Cleanup {
            release.post_hooks_succeeded(transition);
        }
        if phase == Done {
            release.complete(transition);
        }
    }

    fn after(steps: &[(&str, ReleasePhase)]) -> AddonRelease {
        let mut release = AddonRelease::default();
        for (digest, phase) in steps {
            let transition = transition(&release, digest);
            advance(&mut release, &transition, *phase);
        }
        release
    }

    #[test]
    fn hooks_run_once_for_each_revision() {
        assert_eq!(after(&[]).next_operation("one", false), (Install, PreHooks));
        let installed = after(&[("one", Done)]);
        assert_eq!(installed.next_operation("one", true), (Install, Done));
        assert!(!transition(&installed, "one").awaits_hooks());
        assert_eq!(installed.next_operation("two", false), (Upgrade, PreHooks));
        assert_eq!(after(&[("one", Done), ("two", Done)]).next_operation("two", false), (Upgrade, Done));
    }

    #[test]
    fn an_interrupted_upgrade_resumes_with_the_hooks_that_are_left() {
        for (phase, left) in [(PreHooks, vec!["migrate", "announce"]), (PostHooks, vec!["announce"]), (Cleanup, vec![])]
        {
            let mut release = after(&[("one", Done), ("two", phase)]);
            let resumed = transition(&release, "two");
            let changes = [resumed.pre_changes(), resumed.post_changes()].concat();
            assert_eq!(changes.iter().map(|change| &change.object.name).collect::<Vec<_>>(), left);
            assert!(resumed.awaits_hooks());
            release.begin(&resumed, "second".to_owned());
            assert_eq!(release.run(), "first");
        }
    }

    #[test]
    fn going_back_is_an_upgrade_only_if_the_objects_were_touched() {
        assert_eq!(after(&[("one", Done), ("two", PreHooks)]).next_operation("one", false), (Install, Done));
        assert_eq!(after(&[("one", Done), ("two", PostHooks)]).next_operation("one", false), (Upgrade, PreHooks));
    }

    #[test]
    fn an_install_is_repeated_until_its_hooks_have_succeeded() {
        assert_eq!(after(&[("one", PostHooks)]).next_operation("two", false), (Install, PreHooks));
        assert_eq!(after(&[("one", Cleanup)]).next_operation("two", false), (Upgrade, PreHooks));
    }

    #[test]
    fn the_delete_hooks_are_those_of_the_revision_that_runs() {
        let remembered = |steps: &[(&str, ReleasePhase)]| -> Vec<String> {
            after(steps).delete_hooks.iter().map(|hook| ObjectRef::of(hook).name).collect()
        };
        assert!(remembered(&[("one", PreHooks)]).is_empty());
        assert_eq!(remembered(&[("one", Done), ("two", PreHooks)]), ["uninstall-one"]);
        assert_eq!(remembered(&[("one", Done), ("two", PostHooks)]), ["uninstall-two"]);
    }

    #[test]
    fn an_add_on_that_returns_is_installed_again_only_if_its_deletion_had_begun() {
        for (phase, expected) in [(PreHooks, (Install, Done)), (PostHooks, (Install, PreHooks))] {
            let mut release = after(&[("one", Done)]);
            let delete = Transition { operation: Delete, phase: PreHooks, ..transition(&release, "") };
            advance(&mut release, &delete, phase);
            assert_eq!(release.delete_phase(), phase);
            assert_eq!(release.next_operation("one", false), expected);
        }
    }

    #[test]
    fn what_the_first_release_applied_is_upgraded_only_if_it_differs() {
        let release = AddonRelease { deployed: Deployed::Unknown, ..AddonRelease::default() };
        assert_eq!(release.next_operation("one", false), (Install, Done));
        assert_eq!(release.next_operation("one", true), (Upgrade, PreHooks));
    }
}
