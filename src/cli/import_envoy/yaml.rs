//! YAML documents as trees that keep each scalar's spelling and each map's order.
//!
//! envoyproxy/ratelimit reads YAML 1.1 with Go's `yaml.v2`. There `value: 010` is the text `010`,
//! `requests_per_unit: 010` is 8, and a merge overwrites the fields above it. Serde's model of a
//! value has lost all that, so the tree is built from the parser's events.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, Tag};

use crate::policy::{Fault, Span, pasting_fix};

/// Bounds every recursion over the tree, and leaves room for the deepest descriptors.
const MAX_DEPTH: usize = 100;
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// What a node counts as besides its text, so that empty ones are bounded too.
const NODE_BYTES: usize = 8;

#[derive(Debug)]
pub(super) struct Node {
    pub content: Content,
    pub span: Span,
    /// Both with aliases expanded.
    bytes: usize,
    depth: usize,
}

#[derive(Debug)]
pub(super) enum Content {
    Scalar(String, Meaning),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Null,
    Boolean(bool),
    Integer(i64),
    /// A fraction, or an integer beyond 64 bits with a sign.
    OtherNumber,
    Merge,
    Text,
}

/// A list or a map whose end is still to come.
struct Open {
    anchor: usize,
    span: Span,
    children: Vec<Rc<Node>>,
}

type Failure = (Span, Fault);

/// One file. Every span is a place in it, even that of a node in a text that the file holds.
pub(super) struct Source<'a> {
    file: &'a str,
    /// Of all the documents that were read from it.
    expanded_bytes: usize,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a str) -> Source<'a> {
        Source {
            file,
            expanded_bytes: 0,
        }
    }

    pub fn documents(&mut self) -> Result<Vec<Rc<Node>>, Failure> {
        self.read(self.file, |span| span)
    }

    /// The documents in `text`, which is the value of the scalar at `scalar`.
    pub fn documents_in(&mut self, text: &str, scalar: &Span) -> Result<Vec<Rc<Node>>, Failure> {
        // Where each line starts in the text and in the file, up to one that escapes have changed.
        let (mut starts, mut inner, mut outer) = (vec![(0, scalar.start)], 0, scalar.start);
        for line in text.split('\n') {
            let rest = self.file.get(outer..scalar.end);
            let Some(skipped) = rest.and_then(|rest| rest.find(line)) else {
                break;
            };
            starts.push((inner, outer + skipped));
            (inner, outer) = (inner + line.len() + 1, outer + skipped + line.len());
        }
        let place = |offset: usize| {
            let (inner, outer) = starts[starts.partition_point(|it| it.0 <= offset) - 1];
            (outer + offset - inner).min(scalar.end)
        };
        self.read(text, |span| place(span.start)..place(span.end))
    }

    pub fn is_spent(&self) -> bool {
        self.expanded_bytes > MAX_EXPANDED_BYTES
    }

    fn read(&mut self, text: &str, place: impl Fn(Span) -> Span) -> Result<Vec<Rc<Node>>, Failure> {
        let mut events = Parser::new_from_str(text).map(|event| match event {
            Ok((event, span)) => Ok((event, place(span.byte_range().unwrap_or_default()))),
            Err(error) => {
                let (span, fault) = syntax_fault(&error, text);
                Err((place(span), fault))
            }
        });
        let mut documents = Vec::new();
        while let Some(document) = build(&mut events)? {
            self.expanded_bytes += document.bytes;
            if self.is_spent() {
                return Err(too_large(document.span.clone()));
            }
            documents.push(document);
        }
        Ok(documents)
    }
}

fn too_large(span: Span) -> Failure {
    let message = "over the limit of 16 MiB once its aliases are expanded";
    (span, Fault::new(message))
}

fn syntax_fault(error: &granit_parser::ScanError, text: &str) -> Failure {
    let at = error.marker().byte_offset().unwrap_or(0);
    // The parser blames the value before the tab, which it was still reading.
    if *error.kind() == ErrorKind::TabInPlainScalar
        && let Some(tab) = indenting_tab(text, at)
    {
        let fault = Fault::new("not valid YAML: this line is indented with a tab");
        return (tab..tab + 1, fault.fix("indent with spaces"));
    }
    let cause = error.kind().to_string().replace(char::is_control, " ");
    let message = format!("not valid YAML: {cause}");
    // A space that is none runs a line into the next, where the parser stops.
    let (before, after) = text.split_at(text.floor_char_boundary(at));
    let line_end = before.len() + after.find('\n').unwrap_or(after.len());
    for line in text[..line_end].rsplit('\n').take(2) {
        if let fix @ Some(_) = pasting_fix(line) {
            let start = line.as_ptr().addr() - text.as_ptr().addr();
            return (start..start + line.len(), Fault { message, fix });
        }
    }
    (at..at + 1, Fault::new(message))
}

/// The first tab after `from` that indents a line with more than a comment on it.
fn indenting_tab(text: &str, from: usize) -> Option<usize> {
    let mut breaks = text.get(from..)?.match_indices(['\n', '\r']);
    breaks.find_map(|(offset, _)| {
        let rest = text[from + offset + 1..].trim_start_matches(' ');
        let content = rest.trim_start_matches([' ', '\t']);
        let has_content = content.starts_with(|c| !matches!(c, '\n' | '\r' | '#'));
        (rest.starts_with('\t') && has_content).then(|| text.len() - rest.len())
    })
}

/// The next document.
fn build<'a>(
    events: &mut impl Iterator<Item = Result<(Event<'a>, Span), Failure>>,
) -> Result<Option<Rc<Node>>, Failure> {
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Rc<Node>> = HashMap::new();
    for event in events {
        let (event, span) = event?;
        let (node, anchor) = match event {
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push(Open {
                    anchor: anchor_id,
                    span,
                    children: Vec::new(),
                });
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let ended = open.pop().expect("the parser pairs starts and ends");
                let content = match event {
                    Event::SequenceEnd { .. } => Content::List(ended.children),
                    _ => Content::Map(ended.children),
                };
                (Node::new(content, ended.span)?, Some(ended.anchor))
            }
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let meaning = resolve(&value, &style, tag.as_deref());
                let meaning = meaning.map_err(|fault| (span.clone(), fault))?;
                let content = Content::Scalar(value.into_owned(), meaning);
                (Node::new(content, span)?, Some(anchor_id))
            }
            Event::Alias { anchor_id, .. } => match anchors.get(&anchor_id) {
                Some(node) => (node.clone(), None),
                None => return Err((span, Fault::new("this alias is inside its own anchor"))),
            },
            _ => continue,
        };
        anchors.extend(anchor.map(|anchor| (anchor, node.clone())));
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => return Ok(Some(node)),
        }
    }
    Ok(None)
}

impl Node {
    fn new(content: Content, span: Span) -> Result<Rc<Node>, Failure> {
        let (bytes, depth) = match &content {
            Content::Scalar(text, _) => (text.len(), 0),
            Content::List(children) | Content::Map(children) => (
                (children.iter()).fold(0, |sum, it| it.bytes.saturating_add(sum)),
                1 + children.iter().map(|it| it.depth).max().unwrap_or(0),
            ),
        };
        if depth > MAX_DEPTH {
            let message = format!("nested more than {MAX_DEPTH} deep");
            return Err((span, Fault::new(message)));
        }
        if bytes > MAX_EXPANDED_BYTES {
            return Err(too_large(span));
        }
        Ok(Rc::new(Node {
            content,
            span,
            bytes: bytes + NODE_BYTES,
            depth,
        }))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(text, _) => Some(text),
            Content::List(_) | Content::Map(_) => None,
        }
    }

    /// A map's keys and values. Any other node has none.
    pub fn pairs(&self) -> &[[Rc<Node>; 2]] {
        match &self.content {
            Content::Map(children) => children.as_chunks().0,
            Content::Scalar(..) | Content::List(_) => &[],
        }
    }

    pub fn field(&self, name: &str) -> Option<&Rc<Node>> {
        let pair = (self.pairs().iter()).rfind(|[key, _]| key.text() == Some(name));
        pair.map(|[_, value]| value)
    }

    /// This map, with the pairs that `keeps` picks.
    pub fn with_only(&self, keeps: impl Fn(&Node, &Rc<Node>) -> bool) -> Rc<Node> {
        let kept = self.pairs().iter().filter(|[key, value]| keeps(key, value));
        Rc::new(Node {
            content: Content::Map(kept.flatten().cloned().collect()),
            span: self.span.clone(),
            ..*self
        })
    }

    pub fn meaning(&self) -> Option<Meaning> {
        match self.content {
            Content::Scalar(_, meaning) => Some(meaning),
            Content::List(_) | Content::Map(_) => None,
        }
    }
}

fn resolve(text: &str, style: &ScalarStyle, tag: Option<&Tag>) -> Result<Meaning, Fault> {
    let name = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    match (name.as_deref(), resolve_plain(text)) {
        (None, plain) if tag.is_none() && matches!(style, ScalarStyle::Plain { .. }) => Ok(plain),
        (Some("null"), meaning @ Meaning::Null)
        | (Some("bool"), meaning @ Meaning::Boolean(_))
        | (Some("int"), meaning @ Meaning::Integer(_))
        | (Some("merge"), meaning @ Meaning::Merge) => Ok(meaning),
        (Some("float"), Meaning::Integer(_) | Meaning::OtherNumber) => Ok(Meaning::OtherNumber),
        (Some(name @ ("null" | "bool" | "int" | "float" | "binary")), _) => {
            Err(Fault::new(format!("cannot read this as `!!{name}`")).fix("write it plainly"))
        }
        _ => Ok(Meaning::Text),
    }
}

fn resolve_plain(text: &str) -> Meaning {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Meaning::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Meaning::Boolean(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Meaning::Boolean(false)
        }
        ".nan" | ".NaN" | ".NAN" => Meaning::OtherNumber,
        "<<" => Meaning::Merge,
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            resolve_number(&text.replace('_', ""))
        }
        _ => Meaning::Text,
    }
}

fn resolve_number(text: &str) -> Meaning {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok();
    if let Some(magnitude) = magnitude.filter(|_| !digits.starts_with('+')) {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let integer = i64::try_from(sign * i128::from(magnitude));
        return integer.map_or(Meaning::OtherNumber, Meaning::Integer);
    }
    if text.parse().is_ok_and(f64::is_finite) || [".inf", ".Inf", ".INF"].contains(&unsigned) {
        return Meaning::OtherNumber;
    }
    Meaning::Text
}
