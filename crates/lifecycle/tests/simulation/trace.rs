//! The record of one run, which the backend writes and the invariants and tests read.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use keelyard_lifecycle::step::{Destruction, Step};

/// What a run has done.
#[derive(Default)]
pub struct Trace {
    pub steps: RefCell<Vec<Step>>,
    /// The number of steps so far, including writes to state.
    pub count: Cell<usize>,
    /// The numbers of the steps that change nothing in the simulation.
    pub harmless: RefCell<BTreeSet<usize>>,
    pub is_killed: Cell<bool>,
    /// How many workers took pods after each step that changed something.
    pub serving_workers: RefCell<BTreeSet<usize>>,
    /// The destructive actions that the confirmed plan listed.
    pub listed: RefCell<BTreeSet<Destruction>>,
    /// The machines that existed when the plan was confirmed.
    pub known: BTreeSet<String>,
}
