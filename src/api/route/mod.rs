//! A route is declared once, as a [`Route`] beside its handler. [`router`] serves the declarations,
//! and [`document`] describes them in OpenAPI 3.1, so the two cannot differ.

mod declaration;
pub mod examples;
mod headers;
mod openapi;
mod router;
pub mod schemas;

pub use self::declaration::{ANY, Body, JSON, JSON_LINES, Params, Reply, Route, Segment, Shared};
pub use self::openapi::{Group, document};
pub use self::router::{Operators, router};
