//! The server group that spreads the control plane over hypervisors.

use anyhow::Result;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ProviderError;
use keelyard_model::cloud::CloudNames;
use keelyard_spec::Spec;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::nova::ServerReply;
use super::{CONTROL_PLANE, Listing};
use crate::api::Service::Nova;
use crate::api::{Client, Id};
use crate::terraform::{Exporter, file};
use crate::{Openstack, ownership};

const COLLECTION: &str = "os-server-groups";
/// The strict policy would refuse a control plane that is larger than the cloud, or than one of its zones.
const POLICY: &str = "soft-anti-affinity";

#[derive(Clone, Debug, Serialize)]
pub struct ServerGroup {
    /// Only the name shows the owner, since a server group has neither a description nor tags.
    #[serde(skip)]
    name: String,
    policy: &'static str,
}

#[derive(Deserialize)]
pub struct ServerGroupReply {
    pub id: String,
    name: String,
    policies: Vec<String>,
    members: Vec<String>,
}

impl ServerGroupReply {
    pub(super) fn holds_any_of(&self, servers: &[ServerReply]) -> bool {
        self.members.iter().any(|member| servers.iter().any(|server| server.id == *member))
    }
}

pub(super) async fn page(api: &Client, offset: usize) -> Result<Vec<ServerGroupReply>, ProviderError> {
    Ok(api.get(Nova, &format!("{COLLECTION}?offset={offset}")).await?.field("server_groups")?)
}

impl ServerGroup {
    pub const TERRAFORM_TYPE: &str = "openstack_compute_servergroup_v2";

    pub fn new(spec: &Spec, cluster_id: &str) -> Self {
        Self { name: CloudNames::new(spec, cluster_id).of(CONTROL_PLANE, ownership::MAX_NAME_LENGTH), policy: POLICY }
    }
}

impl ResourceKind for ServerGroup {
    type Cloud = Openstack;
    /// The ids of its servers.
    type Attributes = Vec<String>;

    const KIND: &'static str = "server-group";
    const UPDATABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        CONTROL_PLANE.to_owned()
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        let group = Self::new(&cloud.spec, &cloud.id);
        // A group of the same name that holds only other servers is somebody else's.
        let candidates = listing.server_groups.iter().filter(|reply| {
            let may_be_own = reply.members.is_empty() || reply.holds_any_of(&listing.servers);
            reply.name == group.name && reply.policies == [POLICY] && may_be_own
        });
        match candidates.max_by_key(|reply| (reply.members.len(), &reply.id)) {
            Some(reply) => found.add(group, Handle::new(&reply.id).with(reply.members.clone())),
            None => Ok(()),
        }
    }

    async fn create(&self, cloud: &Openstack, _: &Dependencies<'_>) -> Result<Handle<Vec<String>>, ProviderError> {
        let body = json!({"server_group": {"name": self.name, "policies": [self.policy]}});
        let Id { id } = cloud.api()?.post(Nova, COLLECTION, body).await?.field("server_group")?;
        Ok(Handle::new(id).with(Vec::new()))
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        cloud.api()?.delete(Nova, &format!("{COLLECTION}/{}", current.id)).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, policy } = self;
        let block = Block::resource(Self::TERRAFORM_TYPE, CONTROL_PLANE).set("name", name).set("policies", [policy]);
        exporter.add(file::MACHINES, block, import);
    }
}
