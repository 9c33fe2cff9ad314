//! Many calls in one request.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::is_default;

pub const MAX_BATCH_CALLS: usize = 1000;
pub const MAX_BATCH_BYTES: usize = 1 << 20;

/// The body of `POST /v1/batch`.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct BatchBody<'a> {
    #[serde(borrow)]
    pub calls: Vec<BatchCall<'a>>,
    /// Give each answer the headers that it would have had alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: bool,
    /// Answer `would_wait` where a call's operation has a `wait`. By default it is decided at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub return_waits: bool,
}

/// A check, a reserve, a record, or a reservation's confirm, release or extend.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields, expecting = "an object with a path and a body")]
pub struct BatchCall<'a> {
    /// Where it would be posted alone, such as `/v1/check`.
    #[serde(borrow)]
    pub path: Cow<'a, str>,
    /// What that route takes.
    #[serde(borrow, default)]
    #[cfg_attr(feature = "server", schema(value_type = Option<serde_json::Value>))]
    pub body: Option<&'a RawValue>,
    /// In the place of the batch's `X-Request-Id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
}

/// One answer for each call, in their order.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Answers<'a> {
    #[serde(borrow)]
    pub answers: Vec<BatchAnswer<'a>>,
}

/// What the call would have got alone.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct BatchAnswer<'a> {
    pub status: u16,
    #[serde(borrow)]
    #[cfg_attr(feature = "server", schema(value_type = Object))]
    pub body: &'a RawValue,
    /// If the batch asked for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<std::collections::BTreeMap<String, String>>,
}
