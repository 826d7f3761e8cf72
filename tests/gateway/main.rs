//! Tests of the real binary, over real sockets, against scripted agents.
#![allow(clippy::unwrap_used)]

mod audience;
mod bad_input;
mod bindings;
mod browsers;
mod cards;
mod chains;
mod commands;
mod configuration;
mod crashes;
mod delegation;
mod disk;
mod doctor;
mod embedding;
mod endpoint;
mod following;
mod headers;
mod keys;
mod limits;
mod mcp;
mod ownership;
mod plans;
mod policy;
mod push;
mod replies;
mod retention;
mod retries;
mod secrets;
mod signatures;
mod subscriptions;
mod support;
mod transports;
mod versions;
mod wire;
