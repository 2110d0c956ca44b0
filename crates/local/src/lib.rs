//! The local provider: nodes as system containers on this machine.
