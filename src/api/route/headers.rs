//! The headers of answers, under the names that a policy gives them by default.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::examples::{MONTH_END, REQUEST_ID, RESERVATION_ID};
use crate::api::json::merge;

fn number(about: &str, least: u64, example: u64) -> Value {
    json!({"description": about, "schema": {"type": "integer", "minimum": least}, "example": example})
}

fn text(about: &str, example: &str) -> Value {
    json!({"description": about, "schema": {"type": "string"}, "example": example})
}

/// Those that tell a caller where its limits stand.
pub static STANDING: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "RateLimit-Limit": number("Of the rate that refused, else the advertised one with least left.", 0, 10),
        "RateLimit-Remaining": number("What that rate has left.", 0, 9),
        "RateLimit-Reset": number("Seconds until that rate has room again.", 0, 10),
        "RateLimit-Policy": text("That rate's limit, and its window in seconds.", "10;w=10"),
        "Quota-Limit": number("Of the quota that refused, else the advertised one with least left.", 0, 1000),
        "Quota-Remaining": number("What that quota has left.", 0, 150),
        "Quota-Used": number("Its confirmed and reserved units.", 0, 850),
        "Quota-Cost": number("What this request counts for in it.", 0, 1),
        "Quota-Reset": merge(text("When its period ends, in its zone.", MONTH_END), json!({"schema": {"format": "date-time"}})),
        "Quota-Warning": number("The highest of its `warn_at` percentages that is reached.", 1, 80),
    })
});

pub fn all() -> Value {
    let always = |header| merge(header, json!({"required": true}));
    let others = json!({
        "X-Request-Id": always(text("The caller's own, or a new one.", REQUEST_ID)),
        "WWW-Authenticate": always(text("How to send a token.", "Bearer")),
        "ETag": always(text("The version of the policy that is in force.", "\"2\"")),
        "Retry-After": number("Seconds, rounded up. Absent if waiting cannot help.", 1, 1),
        "Quorate-Reservation": text("For an operation in `[gateway] reserve`: the id to settle.", RESERVATION_ID),
        "Quorate-Status": always(number("The status that `/v1/auth` would give.", 200, 429)),
        "Quorate-Error": always(text("The body that `/v1/auth` would give, in ASCII.", r#"{"error":{"code":"rate_limited"}}"#)),
    });
    merge(others, STANDING.clone())
}
