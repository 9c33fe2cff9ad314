//! Changes an account so that each override that is named is replaced whole.
//!
//! The API merges a patch at every depth, so what the old value has and the new one lacks needs a `null`.

use serde_json::{Map, Value};

use crate::client::{Answer, Error, Transport};
use crate::wire::{Account, Code};

pub async fn send(
    client: &Transport,
    id: &str,
    mut patch: Value,
) -> Result<Answer<Account>, Error> {
    if let Some(Value::Object(overrides)) = patch.get_mut("overrides") {
        // Only the stored account can say which keys' values it has.
        let old = match overrides.values().any(is_by_key) {
            true => stored_overrides(client, id).await?,
            false => Map::new(),
        };
        for (name, value) in overrides {
            if let Some(old) = old.get(name) {
                unset_rest(value, old);
            }
            if let Value::Object(fields) = value {
                for field in ["per_seat", "min", "max"] {
                    fields.entry(field).or_insert(Value::Null);
                }
            }
        }
    }
    client.store_account(id, &patch, false).await
}

fn is_by_key(value: &Value) -> bool {
    ["by", "values", "default"]
        .iter()
        .any(|field| value.get(field).is_some())
}

async fn stored_overrides(client: &Transport, id: &str) -> Result<Map<String, Value>, Error> {
    match client.account(id).await {
        Err(error) if error.is(Code::UnknownAccount) => Ok(Map::new()),
        account => Ok(account?.value.overrides),
    }
}

fn unset_rest(new: &mut Value, old: &Value) {
    if let (Value::Object(new), Value::Object(old)) = (new, old) {
        for (field, old) in old {
            unset_rest(new.entry(field).or_insert(Value::Null), old);
        }
    }
}
