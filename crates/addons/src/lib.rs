//! Reads, applies, awaits and prunes add-ons.
