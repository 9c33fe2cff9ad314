//! Method overrides, by which many frameworks serve a request as if it had another method.

use http::HeaderMap;
use percent_encoding::percent_decode_str;

/// As a query parameter, it stands for the header where only a path can be sent.
pub const OVERRIDE: &str = "x-http-method-override";
const HEADERS: [&str; 3] = [OVERRIDE, "x-http-method", "x-method-override"];

/// The most other methods that a request may name.
pub const MAX_OVERRIDES: usize = 3;

pub fn is_method(text: &str) -> bool {
    let is_method_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    !text.is_empty() && text.bytes().all(is_method_byte)
}

/// The other methods that a request names, up to one more than it may. Frameworks differ on which
/// of several counts, so all do.
pub fn method_overrides(method: &str, query: &str, headers: &HeaderMap) -> Vec<String> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let is_post = method.eq_ignore_ascii_case("POST");
    let pairs = query
        .split(['&', ';', '#'])
        .filter_map(|it| it.split_once('='));
    let in_query = pairs.filter_map(|(name, value)| {
        let name = decode(name);
        (name == OVERRIDE || is_post && name == "_method").then(|| decode(value))
    });
    let in_headers = HEADERS.into_iter().flat_map(|name| headers.get_all(name));
    let in_headers = in_headers.map(|value| String::from_utf8_lossy(value.as_bytes()));
    let mut found = Vec::<String>::new();
    for list in in_query.chain(in_headers) {
        for other in list.split([',', '+']).map(str::trim) {
            let is_same = |known: &str| known.eq_ignore_ascii_case(other);
            let is_new = !is_same(method) && !found.iter().any(|it| is_same(it));
            if is_new && is_method(other) && found.len() <= MAX_OVERRIDES {
                found.push(other.to_ascii_uppercase());
            }
        }
    }
    found
}
