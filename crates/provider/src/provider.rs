//! The trait that every provider implements.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use keelyard_bundle::{Blob, Image, Progress};
use keelyard_spec::Spec;

use crate::{Infrastructure, Machine, NodeEndpoint, Piggyback, PowerControl, Survey};

/// The input from which a provider is constructed. Constructing one changes nothing.
#[derive(Clone, Debug)]
pub struct ProviderConfig {
    /// The cluster's id: twelve hexadecimal digits. Everything that the provider creates is tagged with it.
    pub id: String,
    pub spec: Spec,
    /// The nodes that state records, whether or not the spec still has them.
    pub known_nodes: Vec<NodeEndpoint>,
}

/// The binaries and images that a node is about to get. A provider may preload them if it has a faster way.
#[derive(Clone, Debug, Default)]
pub struct NodePreload {
    /// The binaries. Each goes in the node's store, under its SHA-256.
    pub binaries: BTreeMap<String, Blob>,
    /// The images. Each goes in containerd, pinned and labelled like an image from a bundle.
    pub images: Vec<Image>,
}

/// Manages the machines of one cluster. Every method may be interrupted at any moment, and finishes its work when it is
/// called again.
#[async_trait]
pub trait MachineProvider: Send + Sync {
    /// Observes the machines, and changes nothing. If a new node could not work, this fails and lists every problem.
    async fn survey(&self) -> Result<Survey>;

    /// Like [`Self::survey`]. A provider whose survey runs a command on each node may run these with it, by node name.
    async fn survey_with(&self, piggybacks: &BTreeMap<String, Piggyback>) -> Result<Survey> {
        let _ = piggybacks;
        self.survey().await
    }

    /// Creates, claims or starts the machines of `survey.places`, except for the unreachable ones. `contents` has an
    /// entry for each, by node name. On return, commands can be run on them.
    async fn create(
        &self,
        survey: &Survey,
        contents: &BTreeMap<String, NodePreload>,
        progress: Arc<dyn Progress>,
    ) -> Result<()>;

    /// Removes a machine that keelyard created, or restores a pre-existing one to its former state. Backups are kept.
    /// Returns warnings about what must be done by hand, such as on a host that does not respond.
    async fn remove(&self, place: &NodeEndpoint) -> Result<Vec<String>>;

    /// Like [`Self::remove`], for everything that has the cluster's id, even if it is only partly created.
    async fn destroy(&self) -> Result<Vec<String>>;

    /// Returns the handle for running commands on a node. It connects on first use.
    fn machine(&self, place: &NodeEndpoint) -> Result<Arc<dyn Machine>>;

    /// A directory for the files that the cluster's user needs, if the provider has one that the user who ran sudo can
    /// read. It exists after [`Self::create`], and [`Self::destroy`] removes it.
    fn user_directory(&self) -> Option<std::path::PathBuf> {
        None
    }

    /// The host, with or without a port, at which users reach the API, if that is not a control-plane node's address.
    fn api_endpoint(&self, control_plane: &NodeEndpoint) -> Option<String> {
        let _ = control_plane;
        None
    }

    /// Other names and addresses by which users may reach this node's API server.
    fn extra_api_names(&self, place: &NodeEndpoint) -> Vec<String> {
        let _ = place;
        Vec::new()
    }

    /// Returns `None` unless keelyard can power the machines off and on again.
    fn power(&self) -> Option<&dyn PowerControl> {
        None
    }

    /// Returns `None` unless the provider is a cloud.
    fn infrastructure(&self) -> Option<&dyn Infrastructure> {
        None
    }
}
