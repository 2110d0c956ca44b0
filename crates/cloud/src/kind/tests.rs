//! A cloud of two kinds, which also serves as the smallest example of the trait.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Result;
use keelyard_engine::{CallLimits, ChangeEffect, ProviderError, ResourceKey, ResourceProvider, apply, plan};
use serde::Serialize;

use crate::{
    CloudBackend, Dependencies, Existing, FoundResources, Handle, Imports, PreExisting, ResourceKind, effect_of_change,
    lock,
};

const CLUSTER: &str = "0123456789ab";
const USERS_NETWORK: &str = "net-of-the-user";

#[derive(Clone, Default)]
pub struct Listing {
    /// By id.
    networks: BTreeMap<String, Network>,
    /// By id, each with the id of its network.
    servers: BTreeMap<String, (Server, String)>,
}

#[derive(Default)]
pub struct Example(Mutex<Listing>);

impl CloudBackend for Example {
    type Listing = Listing;
    type Exporter<'a> = Exporter<'a>;

    fn cluster_id(&self) -> &str {
        CLUSTER
    }

    async fn list(&self) -> Result<Listing, ProviderError> {
        Ok(lock(&self.0).clone())
    }
}

pub struct Exporter<'a> {
    lines: &'a mut Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Network {
    range: &'static str,
}

impl ResourceKind for Network {
    type Cloud = Example;
    type Attributes = ();

    const KIND: &'static str = "network";
    const UPDATABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        "main".to_owned()
    }

    fn read(_: &Example, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        found.add_pre_existing::<Self>("users", USERS_NETWORK);
        listing.networks.iter().try_for_each(|(id, network)| found.add(network.clone(), Handle::new(id)))
    }

    async fn create(&self, cloud: &Example, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let id = format!("net-{}", self.range);
        lock(&cloud.0).networks.insert(id.clone(), self.clone());
        Ok(Handle::new(id))
    }

    async fn delete(current: &Existing<Self>, cloud: &Example) -> Result<(), ProviderError> {
        lock(&cloud.0).networks.remove(&current.id);
        Ok(())
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { range } = self;
        exporter.lines.push(format!("{range} from {:?}", import.map(|network| &network.id)));
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    network: String,
    label: &'static str,
    label_color: &'static str,
    description: &'static str,
    iops: Option<u32>,
}

#[derive(Clone)]
pub struct ServerAttributes {
    network_id: String,
}

impl ResourceKind for Server {
    type Cloud = Example;
    type Attributes = ServerAttributes;

    const KIND: &'static str = "server";
    const UPDATABLE: &'static [&'static str] = &["label"];
    const IGNORED: &'static [&'static str] = &["description"];

    fn name(&self) -> String {
        "one".to_owned()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Network::key(&self.network)]
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        path == "iops" && self.iops.is_none()
    }

    fn read(_: &Example, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for (id, (server, network_id)) in &listing.servers {
            let server = Self { network: found.name_or_id(network_id), ..server.clone() };
            found.add(server, Handle::new(id).with(ServerAttributes { network_id: network_id.clone() }))?;
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Example,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<ServerAttributes>, ProviderError> {
        let network_id = dependencies.id::<Network>(&self.network)?.to_owned();
        lock(&cloud.0).servers.insert("srv".to_owned(), (self.clone(), network_id.clone()));
        Ok(Handle::new("srv").with(ServerAttributes { network_id }))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Example,
        _: &Dependencies<'_>,
    ) -> Result<Handle<ServerAttributes>, ProviderError> {
        let updated = Self { label: self.label, ..current.resource.clone() };
        lock(&cloud.0).servers.insert(current.id.clone(), (updated, current.attributes.network_id.clone()));
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Example) -> Result<(), ProviderError> {
        lock(&cloud.0).servers.remove(&current.id);
        Ok(())
    }

    fn export(&self, _: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        exporter.lines.push(format!("server in {}", self.network));
    }
}

crate::resources!(Example: Network, Server);

/// Applies, checks that a second plan is empty, and returns the changes.
async fn converge(cloud: &Example, desired: &[Resource]) -> Vec<String> {
    let observed = cloud.observe().await.unwrap();
    let mut work = plan(desired, &observed, CLUSTER).unwrap();
    let report = apply(cloud, &mut work, &CallLimits::default(), |_| {}).await.into_result().unwrap();
    let observed = cloud.observe().await.unwrap();
    assert!(plan(desired, &observed, CLUSTER).unwrap().plan().is_empty());
    report.done.iter().map(ToString::to_string).collect()
}

fn cluster(range: &'static str, label: &'static str) -> [Resource; 2] {
    [Network { range }.into(), Server { network: "main".to_owned(), label, ..Server::default() }.into()]
}

#[test]
fn a_field_that_is_not_listed_replaces_the_resource() {
    let server = Server::default();
    for (path, expected) in [
        ("label", ChangeEffect::Update),
        ("label.part", ChangeEffect::Update),
        ("labelColor", ChangeEffect::Replace),
        ("network", ChangeEffect::Replace),
        ("description", ChangeEffect::Nothing),
        ("iops", ChangeEffect::Nothing),
    ] {
        assert_eq!(effect_of_change(&server, path), expected, "{path}");
    }
    assert_eq!(effect_of_change(&Server { iops: Some(3000), ..server }, "iops"), ChangeEffect::Replace);
}

#[tokio::test]
async fn kinds_are_created_updated_replaced_and_deleted() {
    let cloud = Example::default();
    assert_eq!(converge(&cloud, &cluster("a", "x")).await, ["create network main", "create server one"]);
    assert_eq!(converge(&cloud, &cluster("a", "y")).await, ["update server one"]);
    assert_eq!(converge(&cloud, &cluster("b", "y")).await, ["replace network main", "replace server one"]);
    assert_eq!(lock(&cloud.0).servers["srv"].1, "net-b");
    assert_eq!(converge(&cloud, &[]).await, ["delete server one", "delete network main"]);
}

#[tokio::test]
async fn what_is_pre_existing_is_used_and_never_deleted() {
    let cloud = Example::default();
    let server = Server { network: "users".to_owned(), ..Server::default() };
    let desired = [PreExisting::new::<Network>("users").into(), server.into()];
    assert_eq!(converge(&cloud, &desired).await, ["create server one"]);
    assert_eq!(lock(&cloud.0).servers["srv"].1, USERS_NETWORK);
    assert_eq!(converge(&cloud, &[]).await, ["delete server one"]);
}

#[tokio::test]
async fn an_export_is_given_what_it_imports() {
    let cloud = Example::default();
    let desired = cluster("a", "x");
    converge(&cloud, &desired).await;
    let observed = cloud.observe().await.unwrap();
    let mut lines = Vec::new();
    for resource in &desired {
        resource.export(&Imports::new(&observed), &mut Exporter { lines: &mut lines });
    }
    assert_eq!(lines, ["a from Some(\"net-a\")", "server in main"]);
}
