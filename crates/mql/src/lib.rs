//! MongoDB's semantics, without I/O.
