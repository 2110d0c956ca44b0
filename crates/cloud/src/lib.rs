//! The code that the AWS, GCE and OpenStack providers share.
//!
//! A [`Cloud`] turns a [`CloudDesign`] into resources, and reads and changes each of them. The [`CloudDriver`] does the
//! rest: it keeps the cloud's state, plans and applies changes, and reaches the machines over SSH. Start with
//! [`Cloud`], and then read `driver/mod.rs`.
//!
//! A *single machine* is an instance that keelyard creates itself, as opposed to a member of a scaling group. Its
//! [`Slot`] holds the name, zone and address that it keeps when it is replaced.
//!
//! Every cloud's crate has the same modules:
//!
//! | Module | Job |
//! |---|---|
//! | `lib.rs` | The cloud's type, which implements [`Cloud`]. |
//! | `api/` | Credentials, requests, paging and what errors mean. Replies are read into types; see [`reply`]. |
//! | `permissions.rs` | The table of every [`ApiCall`], and the [`OperatorPolicy`] that is derived from it. |
//! | `notes.rs` | Each [`Note`] that the cloud keeps in state, with its type. |
//! | `resolve/` | Looks up what the spec leaves open, such as images and addresses: [`Cloud::resolve_choices`]. |
//! | `preflight.rs` | What a quota or a policy would refuse: [`Cloud::check_changes`]. |
//! | `design/` | From a [`CloudDesign`] to the resources that should exist. It does no I/O. |
//! | `kinds/mod.rs` | Implements [`CloudBackend`], and lists the kinds with [`resources!`]. |
//! | `kinds/<kind>.rs` | One [`ResourceKind`]: its fields and reply, and its read, create, update, delete and export. |
//! | `terraform.rs` | The exporter that the kinds write to, the module's lookups, and its outputs. |
//! | `ownership.rs` | The tags or descriptions by which a resource is known to be the cluster's. |
//! | `inventory.rs` | The machines that run now: [`Cloud::inventory`]. |
//! | `groups.rs` | Detaches and terminates the members of scaling groups, on a cloud that has them. |
//! | `sweep.rs` | Removes what the cluster's controllers created: [`Cloud::sweep`]. |
//!
//! `src/kind/tests.rs` holds the smallest example of a [`CloudBackend`] and its kinds.

mod changes;
mod design;
mod driver;
mod inventory;
mod kind;
mod notes;
mod permissions;
mod preview;
pub mod reply;
mod ssh;
mod state;
pub mod terraform;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use async_trait::async_trait;
use keelyard_engine::{ObservedResource, ProviderError, ResourceKey};
use keelyard_model::cloud::CloudNames;
pub use keelyard_provider::is_placeholder;
use keelyard_spec::{Pool, Spec};

pub use self::changes::{ResourceChange, ResourceChanges};
pub use self::design::{CloudChoices, CloudDesign, EquivalentPools, GroupSize, PinnedImage, Slot, firewall_group_name};
pub use self::driver::{CloudDriver, DesiredCloudState, ExportLookup, TerraformExport};
pub use self::inventory::{CloudInstance, CloudInventory};
pub use self::kind::{
    CloudBackend, Dependencies, Existing, FoundResources, Handle, Imports, Outputs, PreExisting, ResourceKind,
    effect_of_change,
};
pub use self::notes::{Note, NoteMap};
pub use self::permissions::{ApiCall, CallTable, OperatorPolicy};
pub use self::preview::preview_user_data;

/// One cluster's view of one cloud.
///
/// Single machines are resources that are [replaced by the
/// lifecycle](keelyard_engine::Resource::is_replaced_by_lifecycle). A run makes all creations and updates first, and
/// deletions only once the cluster no longer needs what they remove. So whatever grants something, such as a rule or a
/// policy, should be a resource of its own.
#[async_trait]
pub trait Cloud: keelyard_engine::ResourceProvider<Resource: 'static, Outputs: 'static> + Sized + 'static {
    /// Whether workers are in scaling groups and join by themselves. If not, every node has a [`Slot`].
    const HAS_SCALING_GROUPS: bool;

    /// Whether a slot that has no machine may be given another zone, and keep its name and its address there.
    const MOVES_EMPTY_SLOTS: bool = false;

    /// Makes no call: credentials are looked up on first use. `id` is the cluster's id.
    fn new(spec: &Spec, id: &str) -> Result<Self>;

    /// Receives the stored choices before anything is listed, also for `delete`. They may name places, such as a former
    /// DNS zone, where the cluster has a resource that no listing by its id finds.
    fn load_choices(&self, _choices: &CloudChoices) -> Result<()> {
        Ok(())
    }

    /// Resolves what only the cloud can tell, and changes nothing there. What `choices` already holds stays, so with an
    /// unchanged spec this needs few calls or none. Afterwards each single machine has a slot, and each pool an image.
    /// If the spec cannot work on this cloud, the error lists every problem.
    async fn resolve_choices(&self, choices: &mut CloudChoices) -> Result<()>;

    /// Resolves as much as is possible without the cloud. Returns false if that leaves more open than Terraform can
    /// look up.
    fn resolve_choices_offline(&self, choices: &mut CloudChoices) -> Result<bool>;

    /// Exports [`Self::resources`] for Terraform, which looks up what the design leaves open, and imports `existing`.
    /// It does no I/O.
    fn terraform(design: CloudDesign, existing: &[ObservedResource<Self::Outputs>]) -> Result<terraform::Module>;

    /// All resources that should exist. It does no I/O.
    fn resources(design: &CloudDesign) -> Result<Vec<Self::Resource>>;

    /// The policy that the operator needs for this spec, derived from the [`CallTable`]. It does no I/O.
    fn operator_policy(spec: &Spec) -> Result<OperatorPolicy>;

    /// Fails on what a quota or a policy will refuse, and returns a warning for what it may refuse. A replacement is
    /// refused if there would be no room for it even once the old resource is gone. It also runs on an empty plan.
    async fn check_changes(&self, changes: &ResourceChanges<'_, Self>) -> Result<Vec<String>>;

    /// Returns the pinned [`PinnedImage::id`]s from which no machine can be created any more. Every survey calls this.
    async fn missing_images(&self, _ids: &BTreeSet<&str>) -> Result<BTreeSet<String>, ProviderError> {
        Ok(BTreeSet::new())
    }

    /// After a restore from the backup of the `former` cluster, tags the volumes that its CSI driver created as this
    /// cluster's too, so that this cluster's driver may use them and `delete` lists them. Safe to repeat.
    ///
    /// It adopts no volume while the former cluster still has a machine, and returns a warning with the command to run
    /// later.
    async fn adopt_volumes(&self, _former: CloudNames<'_>) -> Result<Vec<String>, ProviderError> {
        Ok(Vec::new())
    }

    /// The cluster's machines and addresses now. `observed` may be somewhat older.
    async fn inventory(
        &self,
        choices: &CloudChoices,
        observed: &[ObservedResource<Self::Outputs>],
    ) -> Result<CloudInventory, ProviderError>;

    /// The resource that is this slot's machine.
    fn machine_key(slot: &Slot) -> ResourceKey;

    /// The pool whose members are outdated once this resource has been changed in this field.
    fn pool_outdated_by<'r>(_resource: &'r Self::Resource, _field: &str) -> Option<&'r str> {
        None
    }

    /// The SSH user of the pool's machines.
    fn login_user(pool: &Pool) -> &'static str {
        keelyard_model::user_data::login_user(pool.os)
    }

    /// Detaches a member from its group and leaves it running, so that the group starts a replacement. If the cloud
    /// allows it, the replacement is in the same zone, where the member's volumes are. Safe to repeat.
    async fn detach(&self, member: &CloudInstance) -> Result<(), ProviderError> {
        Err(anyhow::anyhow!("{} is not in a scaling group", member.name).into())
    }

    /// Terminates a member, detached or not. With `shrink`, its group starts no replacement. Succeeds if it is gone
    /// already.
    async fn terminate(&self, member: &CloudInstance, _shrink: bool) -> Result<(), ProviderError> {
        Err(anyhow::anyhow!("{} is not in a scaling group", member.name).into())
    }

    /// Fails if the cloud can tell beforehand that [`Self::issue_secrets`] would fail. Returns warnings.
    async fn check_secrets(&self, _secrets: &BTreeMap<String, String>) -> Result<Vec<String>, ProviderError> {
        Ok(Vec::new())
    }

    /// Creates the add-ons' credentials that `secrets` lacks, or that the cloud no longer accepts. State keeps them.
    async fn issue_secrets(&self, _secrets: &mut BTreeMap<String, String>) -> Result<(), ProviderError> {
        Ok(())
    }

    /// Revokes the add-ons' credentials, just before [`Self::sweep`]. Returns a warning for each that stays valid.
    async fn revoke_secrets(&self, _secrets: &BTreeMap<String, String>) -> Result<Vec<String>, ProviderError> {
        Ok(Vec::new())
    }

    /// Removes what belongs to the cluster but is not in its plan: what its controllers created, and detached members.
    /// It runs after the single machines are deleted, and before the other resources are. Returns a warning for each
    /// thing that it keeps.
    async fn sweep(&self) -> Result<Vec<String>, ProviderError>;
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
