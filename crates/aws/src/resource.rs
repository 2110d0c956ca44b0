//! What all kinds of resources have in common.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::anyhow;
use keelyard_engine::{Action, Effect, Inputs, Key, Observed};
use serde::Serialize;

use crate::Result;
use crate::client::Client;
use crate::kinds::*;

/// What AWS knows a resource by.
#[derive(Clone, Debug, Default)]
pub struct Handle {
    /// Its id, ARN, URL or name: whichever its service takes.
    pub id: String,
    /// What else others need of it, or it needs to be changed. Each kind says what.
    pub detail: String,
    /// The ids of what is attached to it.
    pub parts: Vec<String>,
    /// As it was observed.
    pub found: Option<Arc<Resource>>,
}

impl Handle {
    pub(crate) fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), ..Self::default() }
    }

    pub(crate) fn with(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }
}

/// The client, and the handles of a resource's dependencies.
pub(crate) struct Context<'a> {
    pub client: &'a Client,
    pub inputs: &'a Inputs<Handle>,
}

impl Context<'_> {
    pub fn handle(&self, key: &Key) -> Result<&Handle> {
        Ok(self.inputs.get(key)?)
    }

    pub fn id<K: Kind>(&self, name: &str) -> Result<&str> {
        Ok(&self.handle(&K::named(name))?.id)
    }

    pub fn ids<'n, K: Kind>(&self, names: impl IntoIterator<Item = &'n String>) -> Result<Vec<&str>> {
        names.into_iter().map(|name| self.id::<K>(name)).collect()
    }
}

/// One kind of resource. A field that refers to another resource holds its name.
///
/// A creation is never repeated blindly, so it may fail with `NotYet` only before it has made anything. Whatever it
/// sets after its first call must be [`Self::CHANGEABLE`], so that an update can finish it.
pub(crate) trait Kind: Serialize + Sized {
    const KIND: &'static str;
    /// The fields that [`Self::update`] can change. Any other takes a replacement.
    const CHANGEABLE: &'static [&'static str];
    /// The kinds whose replacement it outlives, by an update.
    const OUTLIVES: &'static [&'static str] = &[];

    fn named(name: &str) -> Key {
        Key::new(Self::KIND, name)
    }

    fn name(&self) -> String;

    fn needs(&self) -> Vec<Key>;

    async fn create(&self, cx: &Context<'_>) -> Result<Handle>;

    async fn update(&self, _was: &Self, handle: &Handle, _cx: &Context<'_>) -> Result<Handle> {
        Ok(handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()>;
}

macro_rules! resources {
    ($($kind:ident),+ $(,)?) => {
        /// Something of a cluster's on AWS.
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum Resource {
            Lent(Lent),
            $($kind($kind)),+
        }

        $(impl From<$kind> for Resource {
            fn from(one: $kind) -> Self {
                Self::$kind(one)
            }
        })+

        impl Resource {
            /// Its key, the fields that can change, and the kinds that it outlives.
            fn traits(&self) -> (Key, &'static [&'static str], &'static [&'static str]) {
                match self {
                    Self::Lent(lent) => (lent.key.clone(), &[], &[]),
                    $(Self::$kind(one) => ($kind::named(&one.name()), $kind::CHANGEABLE, $kind::OUTLIVES)),+
                }
            }

            fn needs(&self) -> Vec<Key> {
                match self {
                    Self::Lent(_) => Vec::new(),
                    $(Self::$kind(one) => one.needs()),+
                }
            }

            pub(crate) async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
                match self {
                    Self::Lent(lent) => Err(anyhow!("{} is lent, and cannot be made", lent.key).into()),
                    $(Self::$kind(one) => Box::pin(one.create(cx)).await),+
                }
            }

            pub(crate) async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
                match (self, was) {
                    $((Self::$kind(one), Self::$kind(was)) => Box::pin(one.update(was, handle, cx)).await,)+
                    _ => Err(anyhow!("{} cannot be changed", self.traits().0).into()),
                }
            }

            pub(crate) async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
                match self {
                    Self::Lent(lent) => Err(anyhow!("{} is lent, and is never deleted", lent.key).into()),
                    $(Self::$kind(one) => Box::pin(one.delete(handle, client)).await),+
                }
            }
        }
    };
}

resources!(
    Vpc,
    InternetGateway,
    Subnet,
    SubnetTag,
    RouteTable,
    Address,
    NatGateway,
    SecurityGroup,
    Rule,
    LoadBalancer,
    Listener,
    TargetGroup,
    Target,
    Role,
    Policy,
    Profile,
    OidcProvider,
    Bucket,
    Object,
    Instance,
    Template,
    Group,
    Hook,
    Queue,
    EventRule,
);

impl keelyard_engine::Resource for Resource {
    fn key(&self) -> Key {
        self.traits().0
    }

    fn depends_on(&self) -> Vec<Key> {
        self.needs()
    }

    fn on_change(&self, path: &str) -> Effect {
        let field = path.split('.').next().unwrap_or(path);
        match self {
            // Shown when it is made, and not worth closing a port for.
            Self::Rule(_) if field == "description" => Effect::Nothing,
            _ if self.traits().1.contains(&field) => Effect::Update,
            _ => Effect::Replace,
        }
    }

    fn on_replaced(&self, dependency: &Key) -> Effect {
        match self {
            // It only waits for them.
            _ if dependency.kind == Instance::KIND || dependency.kind == Object::KIND => Effect::Nothing,
            _ if self.traits().2.contains(&dependency.kind.as_str()) => Effect::Update,
            _ => Effect::Replace,
        }
    }

    fn is_lent(&self) -> bool {
        matches!(self, Self::Lent(_))
    }

    fn is_replaced_by_lifecycle(&self) -> bool {
        matches!(self, Self::Instance(_))
    }

    fn disturbs(&self, action: Action) -> Vec<String> {
        match (self, action) {
            (Self::Instance(instance), Action::Replace | Action::Delete) => vec![instance.node.clone()],
            _ => Vec::new(),
        }
    }
}

/// Something of the user's that the cluster uses. Its name is its id.
#[derive(Clone, Debug, Serialize)]
pub struct Lent {
    #[serde(skip)]
    pub key: Key,
}

impl Lent {
    pub(crate) fn resource<K: Kind>(id: &str) -> Resource {
        Resource::Lent(Self { key: K::named(id) })
    }
}

/// What has been observed so far. Dependencies are added first, so that their ids can be turned into names.
#[derive(Default)]
pub(crate) struct Found {
    owner: String,
    names: HashMap<String, String>,
    pub all: Vec<Observed<Handle>>,
}

impl Found {
    pub fn new(owner: &str) -> Self {
        Self { owner: owner.to_owned(), ..Self::default() }
    }

    pub fn add(&mut self, resource: impl Into<Resource>, handle: Handle) -> Result<()> {
        let resource = Arc::new(resource.into());
        let handle = Handle { found: Some(resource.clone()), ..handle };
        let observed = Observed::of(&*resource, Some(self.owner.clone()), handle)?;
        self.expect(&observed.outputs.id, observed.key.name.clone());
        self.all.push(observed);
        Ok(())
    }

    /// Makes a name known ahead of its resource.
    pub fn expect(&mut self, id: &str, name: String) {
        self.names.entry(id.to_owned()).or_insert(name);
    }

    /// What is not the cluster's, or is gone, goes by its id.
    pub fn name(&self, id: &str) -> String {
        self.names.get(id).map_or(id, String::as_str).to_owned()
    }

    pub fn handle(&self, key: &Key) -> Option<&Handle> {
        self.all.iter().find(|one| one.key == *key).map(|one| &one.outputs)
    }
}
