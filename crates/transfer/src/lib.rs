//! Copies, verifies and exports collections.
