//! From a request to the operations that it picks, and to the values that its counters go by.
//!
//! A caller controls how its request is spelled, and no spelling may be cheaper than another.

pub mod address;
pub mod descriptor;
pub mod key;
mod path;
pub mod route;
