//! The order of things: create, change, back up, restore, delete.
