//! The policy language, tested from the outside: text in, meaning or problems out.

use super::Policy;

const SEATS: &str = include_str!("../../../cluster/policies/seats.toml");
const ENDPOINTS: &str = include_str!("../../../cluster/policies/endpoints.toml");

#[track_caller]
fn load(text: &str) -> Policy {
    Policy::parse(text).unwrap_or_else(|problems| panic!("{problems}\nin\n{text}"))
}

#[test]
fn the_example_policies_load_with_no_warning() {
    for text in [SEATS, ENDPOINTS] {
        assert_eq!(load(text).warnings.to_string(), "");
    }
}
