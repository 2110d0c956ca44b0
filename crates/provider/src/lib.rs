//! What every provider offers to the lifecycle.
