//! Checks the manual: its links, the specs that it shows, and its generated tables of ports.

mod generated;
mod links;
mod page;
mod ports;
mod specs;
