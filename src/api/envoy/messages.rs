//! The fields of Envoy's v3 messages, and of gRPC health's, that Quorate reads or writes.
//!
//! Protobuf skips the rest. The whole of Envoy's API would take longer to compile than Quorate does.

use std::collections::HashMap;

use axum::http::{HeaderName, HeaderValue};
use prost::{Enumeration, Message};

/// `envoy.config.core.v3.HeaderValue`
#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(bytes, tag = "3")]
    pub raw_value: Vec<u8>,
}

impl Header {
    pub fn new((name, value): (&HeaderName, &HeaderValue)) -> Header {
        Header {
            key: name.to_string(),
            value: value.to_str().expect("our headers are ASCII").to_owned(),
            raw_value: Vec::new(),
        }
    }
}

// envoy.service.ratelimit.v3

#[derive(Message)]
pub struct RateLimitRequest {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(message, repeated, tag = "2")]
    pub descriptors: Vec<Descriptor>,
    #[prost(uint32, tag = "3")]
    pub hits_addend: u32,
}

#[derive(Message)]
pub struct Descriptor {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
    #[prost(message, optional, tag = "2")]
    pub limit: Option<RateLimitOverride>,
    #[prost(message, optional, tag = "3")]
    pub hits_addend: Option<u64>,
    #[prost(bool, tag = "4")]
    pub is_negative_hits: bool,
}

#[derive(Message)]
pub struct RateLimitOverride {
    #[prost(uint32, tag = "1")]
    pub requests_per_unit: u32,
    #[prost(enumeration = "Unit", tag = "2")]
    pub unit: i32,
}

#[derive(Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct RateLimitResponse {
    #[prost(enumeration = "Code", tag = "1")]
    pub overall_code: i32,
    #[prost(message, repeated, tag = "2")]
    pub statuses: Vec<DescriptorStatus>,
    #[prost(message, repeated, tag = "3")]
    pub response_headers_to_add: Vec<Header>,
    #[prost(message, repeated, tag = "4")]
    pub request_headers_to_add: Vec<Header>,
    #[prost(bytes, tag = "5")]
    pub raw_body: Vec<u8>,
    #[prost(message, optional, tag = "6")]
    pub dynamic_metadata: Option<prost_types::Struct>,
}

#[derive(Debug, Clone, Copy, Enumeration)]
pub enum Code {
    Unknown = 0,
    Ok = 1,
    OverLimit = 2,
}

#[derive(Clone, Message)]
pub struct DescriptorStatus {
    #[prost(enumeration = "Code", tag = "1")]
    pub code: i32,
    #[prost(message, optional, tag = "2")]
    pub current_limit: Option<RateLimit>,
    #[prost(uint32, tag = "3")]
    pub limit_remaining: u32,
    #[prost(message, optional, tag = "4")]
    pub duration_until_reset: Option<prost_types::Duration>,
}

#[derive(Clone, Message)]
pub struct RateLimit {
    #[prost(uint32, tag = "1")]
    pub requests_per_unit: u32,
    #[prost(enumeration = "Unit", tag = "2")]
    pub unit: i32,
    #[prost(string, tag = "3")]
    pub name: String,
}

#[derive(Debug, Clone, Copy, Enumeration)]
pub enum Unit {
    Unknown = 0,
    Second = 1,
    Minute = 2,
    Hour = 3,
    Day = 4,
    Month = 5,
    Year = 6,
    Week = 7,
}

// envoy.service.auth.v3

#[derive(Message)]
pub struct CheckRequest {
    #[prost(message, required, tag = "1")]
    pub attributes: Attributes,
}

#[derive(Message)]
pub struct Attributes {
    #[prost(message, required, tag = "1")]
    pub source: Peer,
    #[prost(message, required, tag = "4")]
    pub request: Request,
}

#[derive(Message)]
pub struct Peer {
    #[prost(message, required, tag = "1")]
    pub address: Address,
}

#[derive(Message)]
pub struct Address {
    #[prost(message, optional, tag = "1")]
    pub socket_address: Option<SocketAddress>,
}

#[derive(Message)]
pub struct SocketAddress {
    #[prost(string, tag = "2")]
    pub address: String,
}

#[derive(Message)]
pub struct Request {
    #[prost(message, required, tag = "2")]
    pub http: HttpRequest,
}

#[derive(Message)]
pub struct HttpRequest {
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(map = "string, string", tag = "3")]
    pub headers: HashMap<String, String>,
    #[prost(string, tag = "4")]
    pub path: String,
    /// In place of `headers`, with `encode_raw_headers`.
    #[prost(message, required, tag = "13")]
    pub header_map: Headers,
}

#[derive(Message)]
pub struct Headers {
    #[prost(message, repeated, tag = "1")]
    pub headers: Vec<Header>,
}

#[derive(Message)]
pub struct CheckResponse {
    #[prost(message, required, tag = "1")]
    pub status: NumericStatus,
    #[prost(message, optional, tag = "2")]
    pub denied_response: Option<Denied>,
    #[prost(message, optional, tag = "3")]
    pub ok_response: Option<Allowed>,
}

/// Both `google.rpc.Status` and `envoy.type.v3.HttpStatus`.
#[derive(Message)]
pub struct NumericStatus {
    #[prost(int32, tag = "1")]
    pub code: i32,
}

#[derive(Message)]
pub struct Denied {
    #[prost(message, required, tag = "1")]
    pub status: NumericStatus,
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<HeaderOption>,
    #[prost(string, tag = "3")]
    pub body: String,
}

#[derive(Message)]
pub struct Allowed {
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<HeaderOption>,
    #[prost(string, repeated, tag = "5")]
    pub headers_to_remove: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub response_headers_to_add: Vec<HeaderOption>,
}

#[derive(Message)]
pub struct HeaderOption {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(int32, tag = "3")]
    pub append_action: i32,
}

impl HeaderOption {
    pub fn overwriting(header: (&HeaderName, &HeaderValue)) -> HeaderOption {
        const OVERWRITE_IF_EXISTS_OR_ADD: i32 = 2;
        HeaderOption {
            header: Header::new(header),
            append_action: OVERWRITE_IF_EXISTS_OR_ADD,
        }
    }
}

// grpc.health.v1

#[derive(Message)]
pub struct HealthRequest {
    #[prost(string, tag = "1")]
    pub service: String,
}

#[derive(Message)]
pub struct HealthResponse {
    #[prost(enumeration = "Serving", tag = "1")]
    pub status: i32,
}

#[derive(Debug, Clone, Copy, Enumeration)]
pub enum Serving {
    Unknown = 0,
    Yes = 1,
    No = 2,
}
