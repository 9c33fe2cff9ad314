//! Black-box tests of real `quorate` processes, a module for each topic.

#[path = "../support/mod.rs"]
mod support;
