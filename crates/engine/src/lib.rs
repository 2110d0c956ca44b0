//! Resource graph, plan, parallel apply, and locked state.
