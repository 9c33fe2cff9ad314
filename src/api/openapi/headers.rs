//! The headers of answers, under the names that a policy gives them by default.

use serde_json::{Value, json};

use super::examples::{MONTH_END, REQUEST_ID, RESERVATION_ID};
use super::schemas::time;

/// Those that tell a caller where its limits stand.
pub const STANDING: &[&str] = &[
    "RateLimit-Limit",
    "RateLimit-Remaining",
    "RateLimit-Reset",
    "RateLimit-Policy",
    "Quota-Limit",
    "Quota-Remaining",
    "Quota-Used",
    "Quota-Cost",
    "Quota-Reset",
    "Quota-Warning",
];

pub fn of_failure(status: u16) -> &'static [&'static str] {
    match status {
        401 => &["WWW-Authenticate"],
        503 => &["Retry-After"],
        _ => &[],
    }
}

pub fn request_id() -> Value {
    json!({
        "name": "X-Request-Id", "in": "header", "schema": {"type": "string"},
        "description": "Echoed if it has up to 128 letters, digits and `-_.:/+=@`, and replaced if not.",
    })
}

pub fn components() -> Value {
    let header = |about: &str, schema: Value, example: Value| json!({"description": about, "schema": schema, "example": example});
    let number = |about, least: u64, example: u64| {
        let schema = json!({"type": "integer", "minimum": least});
        header(about, schema, example.into())
    };
    let text = |about, example: &str| header(about, json!({"type": "string"}), example.into());
    let mut headers = json!({
        "X-Request-Id": text("The caller's own, or a new one.", REQUEST_ID),
        "WWW-Authenticate": text("How to send a token.", "Bearer"),
        "Retry-After": number("Seconds, rounded up. Absent if waiting cannot help.", 1, 1),
        "RateLimit-Limit": number("Of the rate that refused, else the advertised one with least left.", 0, 10),
        "RateLimit-Remaining": number("What that rate has left.", 0, 9),
        "RateLimit-Reset": number("Seconds until that rate has room again.", 0, 10),
        "RateLimit-Policy": text("That rate's limit, and its window in seconds.", "10;w=10"),
        "Quota-Limit": number("Of the quota that refused, else the advertised one with least left.", 0, 1000),
        "Quota-Remaining": number("What that quota has left.", 0, 150),
        "Quota-Used": number("Its confirmed and reserved units.", 0, 850),
        "Quota-Cost": number("What this request counts for in it.", 0, 1),
        "Quota-Reset": header("When its period ends, in its zone.", time(), MONTH_END.into()),
        "Quota-Warning": number("The highest of its `warn_at` percentages that is reached.", 1, 80),
        "Quorate-Reservation": text("For an operation in `[gateway] reserve`: the id to settle.", RESERVATION_ID),
        "Quorate-Status": number("The status that `/v1/auth` would give.", 200, 429),
        "Quorate-Error": text("The body that `/v1/auth` would give, in ASCII.", r#"{"error":{"code":"rate_limited"}}"#),
    });
    for always in [
        "X-Request-Id",
        "WWW-Authenticate",
        "Quorate-Status",
        "Quorate-Error",
    ] {
        headers[always]["required"] = true.into();
    }
    headers
}
