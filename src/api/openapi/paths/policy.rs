//! `/v1/policy`.

use serde_json::json;

use super::{Operation, flag};
use crate::api::openapi::examples;
use crate::policy::MAX_POLICY_BYTES;
use crate::wire;

pub fn operations() -> Vec<Operation> {
    let text = json!({"type": "string", "minLength": 1, "maxLength": MAX_POLICY_BYTES});
    vec![
        Operation::new("GET /v1/policy", "get_policy", "Read the policy")
            .for_admins()
            .gives_text("application/toml", "Its text.", examples::POLICY)
            .needs_quorum(),
        Operation::new("PUT /v1/policy", "put_policy", "Replace the policy")
            .for_admins()
            .in_query(
                "force",
                "Apply it even if it drops live counters, or what accounts name.",
                flag(),
            )
            .in_query(
                "dry_run",
                "Say what would change, and change nothing.",
                flag(),
            )
            .takes_media("application/toml", text, examples::POLICY.into())
            .gives::<wire::PolicyChange>("What changed.", examples::policy_change())
            .fails(&[
                "invalid_policy",
                "would_drop_counters",
                "would_orphan_accounts",
                "upgrade_pending",
            ])
            .needs_quorum(),
    ]
}
