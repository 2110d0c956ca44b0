//! A thin client for OpenStack's HTTP APIs.

mod client;
mod config;
mod reply;
mod session;

pub use self::client::{Client, backoff};
pub use self::config::{Config, Environment};
pub use self::reply::{CommonFields, Id, IgnoreStatus, Reply, api_error, into_error};
pub use self::session::Session;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Keystone,
    Nova,
    Neutron,
    Glance,
    Octavia,
    Cinder,
    Designate,
}

impl Service {
    /// The services whose addresses come from the catalog.
    const IN_CATALOG: [Self; 6] =
        [Self::Nova, Self::Neutron, Self::Glance, Self::Octavia, Self::Cinder, Self::Designate];

    /// Its official type, such as `compute`.
    pub fn official_type(self) -> &'static str {
        self.types()[0]
    }

    /// The setting of `clouds.yaml` that takes the place of the catalog's address.
    fn override_setting(self) -> String {
        format!("{}_endpoint_override", self.official_type().replace('-', "_"))
    }

    /// Its types in a catalog, the official one first.
    fn types(self) -> &'static [&'static str] {
        match self {
            Self::Keystone => &["identity"],
            Self::Nova => &["compute"],
            Self::Neutron => &["network"],
            Self::Glance => &["image"],
            Self::Octavia => &["load-balancer"],
            Self::Cinder => &["block-storage", "volumev3"],
            Self::Designate => &["dns"],
        }
    }

    /// The root of the version that keelyard speaks. A catalog may give the address with or without a version.
    fn root(self, address: &str, project: &str) -> String {
        let address = address.trim_end_matches('/');
        let is_version = |step: &str| {
            let number = step.strip_prefix('v').unwrap_or_default();
            !number.is_empty() && number.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        if address.split('/').skip(3).any(is_version) {
            return address.to_owned();
        }
        match self {
            Self::Keystone => format!("{address}/v3"),
            Self::Nova => format!("{address}/v2.1"),
            Self::Neutron => format!("{address}/v2.0"),
            Self::Glance | Self::Octavia | Self::Designate => format!("{address}/v2"),
            Self::Cinder => format!("{address}/v3/{project}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Service;

    #[test]
    fn a_version_is_added_only_where_there_is_none() {
        assert_eq!(Service::Neutron.root("https://v1:9696/", "p"), "https://v1:9696/v2.0");
        assert_eq!(Service::Neutron.root("https://cloud/network/v2.0/", "p"), "https://cloud/network/v2.0");
        assert_eq!(Service::Nova.root("https://cloud/v2.1/p", "p"), "https://cloud/v2.1/p");
        assert_eq!(Service::Cinder.root("https://cloud/volume", "p"), "https://cloud/volume/v3/p");
    }
}
