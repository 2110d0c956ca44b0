//! What all operations on one local cluster share.

use std::sync::Mutex;

use keelyard_bundle::Cache;
use keelyard_provider::ProviderConfig;

use crate::layout::Layout;
use crate::network::ranges::Reservation;

pub struct LocalContext {
    pub cluster: ProviderConfig,
    pub cache: Cache,
    pub layout: Layout,
    /// The node range that a survey picked. No other run can pick it while the reservation is held.
    pub reservation: Mutex<Option<Reservation>>,
}
