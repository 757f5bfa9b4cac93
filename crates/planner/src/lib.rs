//! Designs a plan for a source, and reads and writes plan files.
