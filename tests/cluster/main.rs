//! Black-box tests of real `quorate` processes, a module for each topic.

#[path = "../support/mod.rs"]
mod support;

mod accounts;
mod admin;
mod bad_input;
mod batches;
mod bursts;
mod charges;
mod cli;
mod cold_keys;
mod common;
mod credentials;
mod distance;
mod durability;
mod edits;
mod endpoints;
mod envoy;
mod failover;
mod forward_auth;
mod grpc;
mod guarantees;
mod headers;
mod hostile;
mod http2;
mod idempotency;
mod keys;
mod late_charges;
mod limits;
mod live_policy;
mod metering;
mod monitoring;
mod neighbours;
mod openapi;
mod origins;
mod recipes;
mod refusing;
mod reservations;
mod seats;
mod spellings;
mod starts;
mod tokens;
mod waiting;
mod webhooks;
