//! The fields of OTLP's trace messages that Quorate writes, as protobuf and as JSON.

use std::fmt::Write;

use prost::{Message, Oneof};
use serde::{Serialize, Serializer};

const SERVER: i32 = 2;
const ERROR: i32 = 2;
/// Sampled, and known to have a remote parent or none.
const FLAGS: u32 = 0x101;
const REMOTE_PARENT: u32 = 0x200;

/// `opentelemetry.proto.collector.trace.v1.ExportTraceServiceRequest`
#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

impl Export {
    pub fn new(attributes: Vec<Attribute>, spans: Vec<Span>) -> Export {
        let scope = Scope {
            name: "quorate".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        };
        Export {
            resource_spans: vec![ResourceSpans {
                resource: Resource { attributes },
                scope_spans: vec![ScopeSpans { scope, spans }],
            }],
        }
    }
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message, Serialize)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(Message, Serialize)]
struct ScopeSpans {
    #[prost(message, required, tag = "1")]
    scope: Scope,
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message, Serialize)]
struct Scope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    #[prost(bytes, tag = "1")]
    #[serde(serialize_with = "hex")]
    trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    #[serde(serialize_with = "hex")]
    span_id: Vec<u8>,
    #[prost(string, tag = "3")]
    trace_state: String,
    #[prost(bytes, tag = "4")]
    #[serde(serialize_with = "hex")]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(fixed64, tag = "7")]
    #[serde(serialize_with = "decimal")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    #[serde(serialize_with = "decimal")]
    pub end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<Attribute>,
    #[prost(message, required, tag = "15")]
    status: Status,
    #[prost(fixed32, tag = "16")]
    flags: u32,
}

impl Span {
    /// `parent` is a span's id, and its `tracestate`.
    pub(super) fn new(trace: u128, id: u64, parent: Option<(u64, String)>) -> Span {
        let (parent, state) = parent.unzip();
        Span {
            trace_id: trace.to_be_bytes().into(),
            span_id: id.to_be_bytes().into(),
            trace_state: state.unwrap_or_default(),
            parent_span_id: parent.iter().flat_map(|it| it.to_be_bytes()).collect(),
            kind: SERVER,
            flags: FLAGS | parent.map_or(0, |_| REMOTE_PARENT),
            ..Span::default()
        }
    }

    pub fn fail(&mut self, error_type: String) {
        self.status.code = ERROR;
        self.attributes
            .push(Attribute::text("error.type", error_type));
    }
}

#[derive(Message, Serialize)]
struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

/// `KeyValue`
#[derive(Clone, Message, Serialize)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

impl Attribute {
    pub fn text(key: &str, text: impl Into<String>) -> Attribute {
        Attribute::new(key, Value::Text(text.into()))
    }

    pub fn number(key: &str, number: u64) -> Attribute {
        Attribute::new(key, Value::Number(number.cast_signed()))
    }

    pub fn flag(key: &str, flag: bool) -> Attribute {
        Attribute::new(key, Value::Flag(flag))
    }

    fn new(key: &str, value: Value) -> Attribute {
        let (key, value) = (key.to_owned(), AnyValue { value: Some(value) });
        Attribute { key, value }
    }
}

#[derive(Clone, Message, Serialize)]
#[serde(transparent)]
struct AnyValue {
    #[prost(oneof = "Value", tags = "1, 2, 3")]
    value: Option<Value>,
}

#[derive(Clone, Oneof, Serialize)]
enum Value {
    #[prost(string, tag = "1")]
    #[serde(rename = "stringValue")]
    Text(String),
    #[prost(bool, tag = "2")]
    #[serde(rename = "boolValue")]
    Flag(bool),
    #[prost(int64, tag = "3")]
    #[serde(rename = "intValue", serialize_with = "decimal")]
    Number(i64),
}

/// OTLP's JSON has ids in hex, where protobuf's own mapping would have base64.
fn hex<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    let mut text = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        write!(text, "{byte:02x}").expect("a string takes any text");
    }
    serializer.serialize_str(&text)
}

fn decimal<S: Serializer>(number: &impl ToString, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&number.to_string())
}
