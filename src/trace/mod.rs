//! OpenTelemetry: one span for each call, in the caller's trace, sent to a collector over OTLP/HTTP.
//!
//! A node makes one kind of span, so this is the little of an SDK that it needs, on [`crate::env`]
//! like the rest of the server. With no collector named, there is no [`Tracer`] and nothing here runs.
//!
//! - `context`: `traceparent`, and sampling. `otlp`: the messages.
//! - `settings`: the `OTEL_*` variables. `export`: the queue, and the task that empties it.

mod context;
mod export;
mod otlp;
mod settings;

pub use self::context::Parent;
pub use self::export::{Exporter, Tracer, start};
pub use self::otlp::{Attribute, Span};
pub use self::settings::Settings;
