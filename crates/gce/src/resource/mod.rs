//! What a cluster consists of on Google Cloud. A field that refers to another resource holds its name.

mod balancer;
mod firewall;
mod group;
mod iam;
mod machine;
mod network;

use keelyard_engine::{Action, Effect, Key};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::balancer::*;
pub use self::firewall::*;
pub use self::group::*;
pub use self::iam::*;
pub use self::machine::*;
pub use self::network::*;
use crate::home::Home;
use crate::json::{text, without_nulls};

/// See [`keelyard_engine::Resource`].
pub trait Kind {
    const KIND: &str;

    fn key(name: &str) -> Key {
        Key::new(Self::KIND, name)
    }

    fn name(&self) -> String;

    fn depends_on(&self) -> Vec<Key> {
        Vec::new()
    }

    fn on_change(&self, _path: &str) -> Effect {
        Effect::Update
    }

    fn on_replaced(&self, _dependency: &Key) -> Effect {
        Effect::Nothing
    }

    fn is_lent(&self) -> bool {
        false
    }
}

/// A kind that is one resource of the Compute Engine API.
pub trait Compute: Sync {
    /// The path to which it is posted.
    fn collection(&self, home: &Home) -> String;

    fn body(&self, home: &Home) -> Value;

    fn path(&self, home: &Home) -> String {
        format!("{}/{}", self.collection(home), text(&self.body(home)["name"]))
    }

    /// The body, with the cluster's id in its description.
    fn marked_body(&self, home: &Home) -> Value {
        let mut body = without_nulls(self.body(home));
        if body["description"].is_null() {
            body["description"] = json!(home.mark());
        }
        body
    }
}

macro_rules! resources {
    (compute: $($compute:ident),*; other: $($other:ident),*) => {
        resources!($($compute,)* $($other),*);

        impl Resource {
            pub(crate) fn as_compute(&self) -> Option<&dyn Compute> {
                match self {
                    $(Self::$compute(one) => Some(one),)*
                    $(Self::$other(_))|* => None,
                }
            }
        }
    };
    ($($kind:ident),*) => {
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum Resource {
            $($kind($kind)),*
        }

        $(impl From<$kind> for Resource {
            fn from(one: $kind) -> Self {
                Self::$kind(one)
            }
        })*

        impl keelyard_engine::Resource for Resource {
            fn key(&self) -> Key {
                match self { $(Self::$kind(one) => $kind::key(&one.name())),* }
            }

            fn depends_on(&self) -> Vec<Key> {
                match self { $(Self::$kind(one) => one.depends_on()),* }
            }

            fn on_change(&self, path: &str) -> Effect {
                match self { $(Self::$kind(one) => one.on_change(path)),* }
            }

            fn on_replaced(&self, dependency: &Key) -> Effect {
                match self { $(Self::$kind(one) => one.on_replaced(dependency)),* }
            }

            fn is_lent(&self) -> bool {
                match self { $(Self::$kind(one) => Kind::is_lent(one)),* }
            }

            fn is_replaced_by_lifecycle(&self) -> bool {
                matches!(self, Self::Instance(_))
            }

            fn disturbs(&self, action: Action) -> Vec<String> {
                match (self, action) {
                    (Self::Instance(instance), Action::Replace | Action::Delete) => vec![instance.name.clone()],
                    _ => Vec::new(),
                }
            }
        }
    };
}

resources! {
    compute: Network, Subnet, Router, Address, Firewall, HealthCheck, InstanceGroup, BackendService, ForwardingRule,
        Instance, Template;
    other: Group, Account, Role, Binding
}
