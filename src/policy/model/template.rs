//! `[errors.NAME]`: a JSON object with placeholders, compiled when the policy loads.
//!
//! Values go into the finished JSON tree and are never scanned, so no value can add a field or
//! pose as a placeholder.

use serde_json::Value;

use super::words::Choices;
use crate::policy::problem::{Fault, closest, one_of, quote};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Placeholder {
    RequestId,
    Scope,
    AccountType,
    Limit,
    Remaining,
    Rate,
    ResetAt,
    RetryAfterSeconds,
    RetryAfterMs,
}

const PLACEHOLDERS: &Choices<Placeholder> = &[
    ("request_id", Placeholder::RequestId),
    ("scope", Placeholder::Scope),
    ("account_type", Placeholder::AccountType),
    ("limit", Placeholder::Limit),
    ("remaining", Placeholder::Remaining),
    ("rate", Placeholder::Rate),
    ("reset_at", Placeholder::ResetAt),
    ("retry_after_s", Placeholder::RetryAfterSeconds),
    ("retry_after_ms", Placeholder::RetryAfterMs),
];

#[derive(Debug)]
pub struct Template {
    /// As written, with the placeholders still in it.
    pub source: Value,
    pub shape: Shape,
}

#[derive(Debug)]
pub enum Shape {
    Constant(Value),
    Text(Vec<Piece>),
    List(Vec<Shape>),
    Object(Vec<(String, Shape)>),
}

#[derive(Debug)]
pub enum Piece {
    Literal(String),
    Placeholder(Placeholder),
}

impl Shape {
    pub fn fill(&self, value_of: &impl Fn(Placeholder) -> Value) -> Value {
        match self {
            Shape::Constant(value) => value.clone(),
            Shape::List(items) => items.iter().map(|item| item.fill(value_of)).collect(),
            Shape::Object(fields) => fields
                .iter()
                .map(|(name, shape)| (name.as_str(), shape.fill(value_of)))
                .collect(),
            Shape::Text(pieces) => match pieces[..] {
                [Piece::Placeholder(placeholder)] => value_of(placeholder),
                _ => fill_text(pieces, value_of).into(),
            },
        }
    }
}

fn fill_text(pieces: &[Piece], value_of: &impl Fn(Placeholder) -> Value) -> String {
    let mut text = String::new();
    for piece in pieces {
        match piece {
            Piece::Literal(literal) => text.push_str(literal),
            Piece::Placeholder(placeholder) => match value_of(*placeholder) {
                Value::Null => {}
                Value::String(value) => text.push_str(&value),
                number => text.push_str(&number.to_string()),
            },
        }
    }
    text
}

/// Splits text at its placeholders. `{{` and `}}` stand for single braces.
pub fn split(mut text: &str) -> Result<Vec<Piece>, Fault> {
    let mut pieces = Vec::new();
    let mut literal = String::new();
    while let Some(position) = text.find(['{', '}']) {
        let (before, rest) = text.split_at(position);
        literal.push_str(before);
        if rest.starts_with("{{") || rest.starts_with("}}") {
            literal.push_str(&rest[..1]);
            text = &rest[2..];
            continue;
        }
        let Some((name, after)) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'))
        else {
            return Err(Fault::new(format!("unmatched brace at {}", quote(rest)))
                .fix("a placeholder is written `{limit}`, and a plain brace `{{` or `}}`"));
        };
        pieces.extend((!literal.is_empty()).then(|| Piece::Literal(std::mem::take(&mut literal))));
        pieces.push(Piece::Placeholder(find_placeholder(name)?));
        text = after;
    }
    literal.push_str(text);
    pieces.extend((!literal.is_empty()).then_some(Piece::Literal(literal)));
    Ok(pieces)
}

fn find_placeholder(name: &str) -> Result<Placeholder, Fault> {
    let names = || PLACEHOLDERS.iter().map(|(name, _)| *name);
    let found = PLACEHOLDERS.iter().find(|(known, _)| *known == name);
    found.map(|(_, placeholder)| *placeholder).ok_or_else(|| {
        Fault::new(format!("unknown placeholder {}", quote(name)))
            .fix(format!(
                "expected {}; a plain brace is written twice",
                one_of(names())
            ))
            .suggest(closest(name, names()))
    })
}
