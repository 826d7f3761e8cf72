//! Tests of the real binary, over real sockets, against scripted agents.
#![allow(clippy::unwrap_used)]

mod bad_input;
mod cards;
mod chains;
mod commands;
mod configuration;
mod crashes;
mod disk;
mod embedding;
mod endpoint;
mod following;
mod keys;
mod limits;
mod ownership;
mod policy;
mod push;
mod retention;
mod retries;
mod secrets;
mod subscriptions;
mod support;
mod transports;
mod versions;
