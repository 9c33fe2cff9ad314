//! Whole files: as editors save them, as the manual shows them, and damaged at random.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::{ENDPOINTS, SEATS, errors, load, refused, seeded};
use crate::policy::Policy;

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for saved in [
        format!("\u{feff}{SEATS}"),
        SEATS.replace('\n', "\r\n"),
        SEATS.replace('\n', " \t\n\n"),
        SEATS.trim_end().to_owned(),
    ] {
        assert_eq!(load(SEATS).compare(&load(&saved), true).changes(), [""; 0]);
    }
}

#[test]
fn a_byte_order_mark_and_crlf_do_not_move_a_problem() {
    let places = |text| {
        errors(text)
            .iter()
            .map(|it| (it.line, it.column))
            .collect::<Vec<_>>()
    };
    assert_eq!(places("\u{feff}x = 1\r\n\r\n  y = 1\r\n"), [(1, 1), (3, 3)]);
}

#[test]
fn a_syntax_error_names_its_cause_once() {
    for (line, part) in [
        ("kind = “rate”", "curly quotes"),
        ("kind\u{a0}= 'rate'", "invisible character U+00A0"),
        ("window = 60s", "goes in quotes"),
        ("kind = rate", "must be quoted"),
        ("limit = 20,000", "20_000"),
        ("kind: rate", "`name = value`"),
        ("// A comment.", "starts with `#`"),
        ("[limits.a]", "`a` is defined twice"),
        ("kind = \"rate", "expected `\"`"),
        ("per = ['a', 'b'", "lacks a closing `]`"),
        ("per = [ip]", "text goes in quotes"),
        ("# A comment.\rkind = 'rate'", "LF or CRLF"),
        ("```", "Markdown fence"),
        ("per = ['a' 'b']", "comma"),
        ("limit = { per_seat = 1", "lacks a closing `]` or `}`"),
        ("[limits.b", "expected `]`"),
    ] {
        refused(
            &format!("[limits.a]\n{line}\nshadow = true\n\n[limits.c]\nshadow = true\n"),
            part,
        );
    }
}

#[test]
fn utf_16_with_no_byte_order_mark_is_one_error() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let units = "[limits.a]\r\nkind = 'rate'\r\n".encode_utf16();
        let text = String::from_utf8(units.flat_map(order).collect()).unwrap();
        refused(&text, "UTF-16");
        assert_is_answered(&text);
    }
}

#[test]
fn the_named_keys_come_from_every_section() {
    let text = r#"
        keys.email = { type = "email" }
        limits.a = { kind = "rate", limit = 1, window = "1s", per = ["user"] }
        operations.get = { limits = ["a"], routes = ["GET /{user}/{repo}/{*file}"] }
    "#;
    let policy = Policy::compile(text);
    let names = Vec::from_iter(policy.named_keys());
    assert_eq!(names, ["email", "file", "repo", "user"]);
}

#[test]
fn syntax_errors_all_come_at_once_unless_the_text_is_huge() {
    let lines: Vec<usize> = errors("a = b\nc = 1\nd = 5s\n")
        .iter()
        .map(|it| it.line)
        .collect();
    assert_eq!(lines, [1, 3]);
    assert_eq!(errors(&"=\n".repeat(200_000)).len(), 1);
}

#[test]
fn every_example_in_the_manual_loads_with_no_warning() {
    let manual = include_str!("../../../docs/policy.md");
    let examples: Vec<&str> = manual
        .split("```toml")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        assert_eq!(load(example).warnings.to_string(), "", "in\n{example}");
    }
}

/// Whatever the text, the answer is the same twice, and can be shown.
fn assert_is_answered(text: &str) {
    let problems = || Policy::parse(text).map_or_else(|errors| errors, |policy| policy.warnings);
    let first = problems();
    assert_eq!(first, problems());
    assert_eq!(
        first.render("policy.toml", text, false).is_empty(),
        first.0.is_empty()
    );
    assert!(
        first
            .0
            .iter()
            .all(|problem| problem.line <= text.split('\n').count())
    );
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn damage_to_the_syntax_never_panics(
        text in select(&[SEATS, ENDPOINTS]),
        edits in prop::collection::vec(
            (any::<Index>(), 0..40usize, r#"[\[\]{}"'=.,#\\\n\r\t é語\x00\u{feff}a1]{0,3}"#),
            1..4,
        ),
    ) {
        let mut text = text.to_owned();
        for (place, length, inserted) in edits {
            let start = text.floor_char_boundary(place.index(text.len()));
            text.replace_range(start..text.floor_char_boundary(start + length), &inserted);
        }
        assert_is_answered(&text);
    }

    #[test]
    fn any_text_in_any_field_never_panics(
        text in select(&[SEATS, ENDPOINTS]),
        edits in prop::collection::vec(
            (any::<Index>(), r"(GET /|[0-9]{1,22})?([{}*/%.:, -]|[a-zM]{1,2}|\PC){0,6}"),
            1..24,
        ),
    ) {
        let mut parts: Vec<String> = text.split('"').map(str::to_owned).collect();
        for (place, value) in edits {
            let quoted = place.index(parts.len() / 2) * 2 + 1;
            parts[quoted] = value.replace(['"', '\\'], "");
        }
        assert_is_answered(&parts.join("\""));
    }
}
