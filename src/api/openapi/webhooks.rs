//! The requests that the cluster sends to the policy's `[notify]` url.

use serde_json::{Value, json};

use super::examples;
use super::schemas::named;

pub const KINDS: [(&str, &str); 3] = [
    (
        "quota.warning",
        "A quota has reached one of its `warn_at` percentages",
    ),
    ("quota.exhausted", "A quota has nothing left"),
    ("lockout.locked", "A lockout has locked"),
];

pub fn describe() -> Value {
    let header = |name: &str, about: &str, schema: Value| json!({"name": name, "in": "header", "required": true, "description": about, "schema": schema});
    let headers = [
        header(
            "webhook-id",
            "The same in every delivery of one event.",
            json!({"type": "string"}),
        ),
        header(
            "webhook-timestamp",
            "When this delivery was sent, in seconds since 1970.",
            json!({"type": "integer"}),
        ),
        header(
            "webhook-signature",
            "`v1,` and the base64 HMAC-SHA256 of `ID.TIMESTAMP.BODY` under the webhook secret.",
            json!({"type": "string", "pattern": "^v1,"}),
        ),
    ];
    let webhook = |(kind, summary): (&'static str, &str)| {
        let content = json!({"schema": named("Event"), "example": examples::event(kind)});
        let post = json!({
            "operationId": kind.replace('.', "_"),
            "summary": summary,
            "description": "Signed as Standard Webhooks specifies, and delivered at least once.",
            "parameters": headers,
            "requestBody": {"required": true, "content": {"application/json": content}},
            "responses": {
                "2XX": {"description": "The event is accepted."},
                "410": {"description": "The receiver is marked unreachable at once, and the event waits."},
                "default": {"description": "The event will be sent again, no sooner than a `Retry-After` of up to an hour says."},
            },
        });
        (kind, json!({"post": post}))
    };
    KINDS.into_iter().map(webhook).collect()
}
