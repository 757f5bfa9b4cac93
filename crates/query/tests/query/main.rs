//! Plans, passes and routes. These tests need no server; the router meets mongod in `crates/oracle`.

mod routes;
mod scripts;
mod support;
