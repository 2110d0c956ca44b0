//! The kinds of resources, one in each file, and the listings from which they are read.

pub mod address;
pub mod bucket;
pub mod bucket_object;
pub mod dns_record;
pub mod event_rule;
pub mod instance;
pub mod instance_profile;
pub mod internet_gateway;
pub mod launch_template;
pub mod lifecycle_hook;
pub mod listener;
pub mod load_balancer;
pub mod machine_settings;
pub mod nat_gateway;
pub mod oidc_provider;
pub mod policy;
pub mod policy_attachment;
pub mod queue;
pub mod role;
pub mod route_table;
pub mod scaling_group;
pub mod security_group;
pub mod security_group_rule;
pub mod subnet;
pub mod subnet_tag;
pub mod target;
pub mod target_group;
pub mod vpc;

use keelyard_cloud::{CloudBackend, FoundResources};
use keelyard_engine::{ChangeEffect, ResourceKey};

pub use self::address::ElasticIp;
pub use self::bucket::Bucket;
pub use self::bucket_object::BucketObject;
pub use self::dns_record::DnsRecord;
pub use self::event_rule::EventRule;
pub use self::instance::Instance;
pub use self::instance_profile::InstanceProfile;
pub use self::internet_gateway::InternetGateway;
pub use self::launch_template::{LaunchSettings, LaunchTemplate};
pub use self::lifecycle_hook::LifecycleHook;
pub use self::listener::Listener;
pub use self::load_balancer::LoadBalancer;
pub use self::machine_settings::{Disk, MetadataOptions};
pub use self::nat_gateway::NatGateway;
pub use self::oidc_provider::OidcProvider;
pub use self::policy::InlinePolicy;
pub use self::policy_attachment::PolicyAttachment;
pub use self::queue::Queue;
pub use self::role::IamRole;
pub use self::route_table::{RouteTable, RouteTarget};
pub use self::scaling_group::AutoScalingGroup;
pub use self::security_group::SecurityGroup;
pub use self::security_group_rule::{RulePeer, SecurityGroupRule};
pub use self::subnet::Subnet;
pub use self::subnet_tag::SubnetTag;
pub use self::target::Target;
pub use self::target_group::{HealthCheck, TargetGroup};
pub use self::vpc::Vpc;
use crate::terraform::Exporter;
use crate::{Aws, Result};

keelyard_cloud::resources!(
    Aws: Vpc,
    InternetGateway,
    ElasticIp,
    NatGateway,
    RouteTable,
    Subnet,
    SubnetTag,
    SecurityGroup,
    SecurityGroupRule,
    IamRole,
    InlinePolicy,
    PolicyAttachment,
    InstanceProfile,
    Bucket,
    BucketObject,
    OidcProvider,
    TargetGroup,
    Target,
    LoadBalancer,
    Listener,
    DnsRecord,
    Instance,
    LaunchTemplate,
    AutoScalingGroup,
    LifecycleHook,
    Queue,
    EventRule,
);

/// The cluster's own resources, as AWS lists them, and the user's that it uses.
pub struct Listing {
    vpcs: Vec<vpc::Listed>,
    pre_existing_network: vpc::Network,
    gateways: Vec<internet_gateway::Reply>,
    addresses: Vec<address::Reply>,
    nat_gateways: Vec<nat_gateway::Reply>,
    route_tables: Vec<route_table::Reply>,
    subnets: Vec<subnet::Reply>,
    security_groups: security_group::Listed,
    roles: Vec<role::Listed>,
    profiles: Vec<instance_profile::Reply>,
    bucket: Option<bucket::Listed>,
    oidc_provider: Option<oidc_provider::Listed>,
    target_groups: Vec<target_group::Listed>,
    balancers: Vec<load_balancer::Listed>,
    dns_records: Vec<dns_record::Listed>,
    instances: Vec<instance::Reply>,
    templates: Vec<launch_template::Listed>,
    groups: Vec<scaling_group::Listed>,
    queue: Option<queue::Listed>,
    event_rules: Vec<event_rule::Listed>,
}

/// Runs the listings of all fields concurrently, and returns the [`Listing`].
macro_rules! list_all {
    ($($field:ident: $list:expr),+ $(,)?) => {{
        let ($($field),+) = tokio::try_join!($(Box::pin($list)),+)?;
        Listing { $($field),+ }
    }};
}

impl CloudBackend for Aws {
    type Listing = Listing;
    type Exporter<'a> = Exporter;

    fn cluster_id(&self) -> &str {
        &self.id
    }

    async fn list(&self) -> Result<Listing> {
        Ok(list_all! {
            vpcs: vpc::list(self),
            pre_existing_network: vpc::list_pre_existing_network(self),
            gateways: internet_gateway::list(self),
            addresses: address::list(self),
            nat_gateways: nat_gateway::list(self),
            route_tables: route_table::list(self),
            subnets: subnet::list(self),
            security_groups: security_group::list(self),
            roles: role::list(self),
            profiles: instance_profile::list(self),
            bucket: bucket::list(self),
            oidc_provider: oidc_provider::list(self),
            target_groups: target_group::list(self),
            balancers: load_balancer::list(self),
            dns_records: dns_record::list(self),
            instances: instance::list(self),
            templates: launch_template::list(self),
            groups: scaling_group::list(self),
            queue: queue::list(self),
            event_rules: event_rule::list(self),
        })
    }
}

/// For `on_replaced`: the resource is updated if the dependency is of one of these kinds, and replaced otherwise.
fn update_if_kind_in(kinds: &[&str], dependency: &ResourceKey) -> ChangeEffect {
    if kinds.contains(&dependency.kind.as_str()) { ChangeEffect::Update } else { ChangeEffect::Replace }
}

/// The name for a reference that a partly created resource may lack. It is then empty, and so differs from any wanted
/// one.
fn name_if_any(found: &FoundResources, id: Option<&str>) -> String {
    id.map(|id| found.name_or_id(id)).unwrap_or_default()
}
