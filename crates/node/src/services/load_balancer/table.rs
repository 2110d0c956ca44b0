//! The file in which a local node lists the load balancers, so that the machine needs no credentials to find them.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelyard_protocol::files::{parse_versioned, write_if_changed};
use serde::{Deserialize, Serialize};

use super::objects::{Service, ours_by_age};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct ServiceTable {
    version: u32,
    /// The Services, oldest first.
    services: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    /// The Service, as `namespace/name`.
    name: String,
    address: Ipv4Addr,
    tcp_ports: Vec<u16>,
}

impl ServiceTable {
    pub(super) fn of(services: &[Service]) -> Self {
        let row = |service: &Service| {
            Some(Row { name: service.full_name(), address: service.address?, tcp_ports: service.tcp_ports.clone() })
        };
        Self { version: VERSION, services: ours_by_age(services).into_iter().filter_map(row).collect() }
    }

    pub(super) async fn write(self, path: PathBuf) -> Result<()> {
        let json = serde_json::to_vec_pretty(&self)?;
        tokio::task::spawn_blocking(move || write_if_changed(&path, &json, 0o644)).await?.map(drop)
    }

    pub fn read(path: &Path) -> Result<Self> {
        parse_versioned(&fs_err::read(path)?, VERSION).with_context(|| format!("cannot use {}", path.display()))
    }

    /// The oldest Service that has this TCP port and, if one is given, this name.
    pub fn find(&self, port: u16, name: Option<&str>) -> Option<SocketAddr> {
        let fits = |row: &&Row| row.tcp_ports.contains(&port) && name.is_none_or(|name| name == row.name);
        self.services.iter().find(fits).map(|row| (row.address, port).into())
    }
}
