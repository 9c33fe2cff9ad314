//! `X-Request-Id`, as a node and the layer both pick it.

use http::HeaderValue;
use ulid::Ulid;

use super::MAX_REQUEST_ID_BYTES;

/// The caller's own if it is short and plain enough to be safe anywhere, else a new one.
pub fn request_id(given: Option<&HeaderValue>, new: fn() -> Ulid) -> HeaderValue {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:/+=@".contains(byte);
    let sane = given.filter(|id| {
        (1..=MAX_REQUEST_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(is_plain)
    });
    sane.cloned().unwrap_or_else(|| {
        let mut ulid = [0; ulid::ULID_LEN];
        let id = ["req_", new().array_to_str(&mut ulid)].concat();
        HeaderValue::try_from(id).expect("a ULID is ASCII")
    })
}
