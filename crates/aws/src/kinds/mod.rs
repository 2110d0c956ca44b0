//! The kinds of resources: the fields of each, and how it is read, made, changed and deleted.

pub mod balancer;
pub mod bucket;
pub mod events;
pub mod firewall;
pub mod group;
pub mod identity;
pub mod instance;
pub mod network;
pub mod routing;
pub mod target;
pub mod template;

use serde_json::{Value, json};

pub use self::balancer::{Listener, LoadBalancer};
pub use self::bucket::{Bucket, Object, OidcProvider};
pub use self::events::{EventRule, Queue};
pub use self::firewall::{Peer, Rule, SecurityGroup};
pub use self::group::{Group, Hook};
pub use self::identity::{Document, Policy, Profile, Role};
pub use self::instance::{Disk, Instance, Metadata};
pub use self::network::{InternetGateway, Subnet, SubnetTag, Vpc};
pub use self::routing::{Address, NatGateway, RouteTable, Way};
pub use self::target::{HealthCheck, Target, TargetGroup};
pub use self::template::{Launch, Template};
use crate::client::Xml;
use crate::tags::{Tags, carrying};
use crate::{Aws, Result};

/// An item of a listing that is a resource of the cluster's.
pub struct Tagged {
    pub item: Xml,
    pub tags: Tags,
}

impl Aws {
    /// The cluster's own items of an EC2 listing.
    async fn own_in_ec2(&self, action: &'static str, list: &str, mut parameters: Value) -> Result<Vec<Tagged>> {
        parameters["Filter"] = json!([carrying(&self.id)]);
        let items = self.client.ec2(action, parameters).list(list).await?;
        let tagged = items.into_iter().map(|item| Tagged { tags: Tags::of_ec2(&item), item });
        Ok(tagged.filter(|one| one.tags.mark(&self.id)).collect())
    }

    /// Spares a look at the tags of what cannot be the cluster's.
    fn may_own(&self, name: &str) -> bool {
        name.ends_with(&self.id)
    }
}

/// The largest page of most EC2 listings.
fn large_pages() -> Value {
    json!({"MaxResults": 1000})
}
