//! The OpenStack provider.
