//! MongoDB's side: dumps, exports and live servers.
