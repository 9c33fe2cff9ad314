//! `/v1/accounts/{id}`.

use serde_json::json;

use super::Operation;
use crate::api::openapi::examples::{self, placed};
use crate::api::openapi::schemas;
use crate::wire;

pub fn operations() -> Vec<Operation> {
    let one = |route, id, summary| {
        Operation::new(route, id, summary)
            .for_admins()
            .in_path(
                "id",
                "The value of the key `account`.",
                schemas::short_text(),
                "acme",
            )
            .needs_quorum()
    };
    let overrides = json!({"monthly": 500_000});
    let patched = examples::account(overrides.clone());
    vec![
        one(
            "PUT /v1/accounts/{id}",
            "put_account",
            "Create or replace an account",
        )
        .takes::<wire::AccountBody>(json!({"plan": "pro", "seats": 5, "time_zone": "Asia/Tokyo"}))
        .or_nothing()
        .gives::<wire::Account>("As it is now.", placed(examples::account(json!({}))))
        .leads_to(&["patch_account", "get_account", "delete_account"], "/id")
        .fails(&["unknown_plan", "state_full"]),
        one(
            "PATCH /v1/accounts/{id}",
            "patch_account",
            "Create or change an account",
        )
        .takes_as::<wire::AccountBody>("AccountPatch", json!({"overrides": overrides}))
        .or_nothing()
        .gives::<wire::Account>("As it is now.", placed(patched.clone()))
        .fails(&["unknown_plan", "state_full"]),
        one("GET /v1/accounts/{id}", "get_account", "Read an account")
            .gives::<wire::Account>("The account.", patched.clone())
            .fails(&["unknown_account"]),
        one(
            "DELETE /v1/accounts/{id}",
            "delete_account",
            "Delete an account",
        )
        .about("What it has used stays used.")
        .gives::<wire::Account>("As it was.", placed(patched))
        .fails(&["unknown_account"]),
    ]
}
