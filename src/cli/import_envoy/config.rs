//! One configuration's fields, read as envoyproxy/ratelimit reads them.
//!
//! Fields are assigned in the order written, merges included. So the last one wins, and a second
//! `rate_limit` keeps those fields of the first that it leaves out.

use std::collections::HashSet;
use std::rc::Rc;

use super::findings::Findings;
use super::yaml::{Content, Meaning, Node};
use crate::policy::{Fault, Span, closest, quote};

const OF_CONFIG: &str = "at the top of the configuration";
const OF_DESCRIPTOR: &str = "beside a descriptor's `key`";
const OF_LIMIT: &str = "under `rate_limit`";

/// Each field, and where it has an effect. Anywhere else it is accepted and ignored.
const FIELDS: [(&str, &str); 16] = [
    ("domain", OF_CONFIG),
    ("descriptors", "beside `domain` or a descriptor's `key`"),
    ("key", "in an item of `descriptors`"),
    ("value", OF_DESCRIPTOR),
    ("rate_limit", OF_DESCRIPTOR),
    ("shadow_mode", OF_DESCRIPTOR),
    ("quota_mode", OF_DESCRIPTOR),
    ("share_threshold", OF_DESCRIPTOR),
    ("detailed_metric", OF_DESCRIPTOR),
    ("value_to_metric", OF_DESCRIPTOR),
    ("metadata", OF_DESCRIPTOR),
    ("unit", OF_LIMIT),
    ("requests_per_unit", OF_LIMIT),
    ("unlimited", OF_LIMIT),
    ("name", OF_LIMIT),
    ("replaces", OF_LIMIT),
];

/// A field's value and its place, which is empty while the field is not set.
#[derive(Debug, Default)]
pub(super) struct Placed<T> {
    pub value: T,
    pub span: Span,
}

#[derive(Debug, Default)]
pub(super) struct Config {
    pub domain: Placed<String>,
    pub descriptors: Vec<Descriptor>,
}

#[derive(Debug, Default)]
pub(super) struct Descriptor {
    pub key: Placed<String>,
    pub value: String,
    pub rate_limit: Option<RateLimit>,
    pub descriptors: Vec<Descriptor>,
    pub shadow_mode: Placed<bool>,
    pub quota_mode: Placed<bool>,
    pub share_threshold: Placed<bool>,
}

#[derive(Debug, Default)]
pub(super) struct RateLimit {
    pub span: Span,
    pub requests_per_unit: Option<u32>,
    pub unit: Placed<String>,
    pub unlimited: bool,
    pub name: String,
    pub replaces: Vec<Placed<String>>,
}

struct Field<'a> {
    name: &'static str,
    home: &'static str,
    span: Span,
    node: &'a Node,
}

struct Reader<'a> {
    findings: &'a mut Findings,
    /// The fields that were reported as dropped, which once in a configuration is enough for.
    dropped: HashSet<&'static str>,
}

pub(super) fn read(findings: &mut Findings, document: &Node) -> Config {
    let mut reader = Reader {
        findings,
        dropped: HashSet::new(),
    };
    let mut config = Config::default();
    config.domain.span = document.span.clone();
    reader.check_repeats(document);
    for field in reader.fields(document) {
        match field.name {
            "domain" => config.domain = reader.text(&field),
            "descriptors" => config.descriptors = reader.descriptors(&field),
            "metadata" => reader.drop_field(&field),
            _ => reader.misplaced(&field),
        }
    }
    config
}

impl Reader<'_> {
    /// Files that are joined with no `---` make one map, and all but the last would be lost.
    fn check_repeats(&mut self, document: &Node) {
        let keys = document.pairs().iter().map(|[key, _]| key);
        if let Some(second) = keys.filter(|key| key.text() == Some("descriptors")).nth(1) {
            let fault = Fault::new("a second `descriptors` would take the place of the first");
            self.error(
                second,
                fault.fix("join the lists, or put `---` between configurations"),
            );
        }
    }

    fn descriptors(&mut self, list: &Field) -> Vec<Descriptor> {
        let items = self.items(list);
        items.iter().map(|item| self.descriptor(item)).collect()
    }

    fn descriptor(&mut self, node: &Node) -> Descriptor {
        let mut descriptor = Descriptor::default();
        descriptor.key.span = node.span.clone();
        for field in self.fields(node) {
            let is_null = field.node.meaning() == Some(Meaning::Null);
            match field.name {
                "key" => descriptor.key = self.text(&field),
                "value" => descriptor.value = self.text(&field).value,
                "descriptors" => descriptor.descriptors = self.descriptors(&field),
                "rate_limit" if is_null => descriptor.rate_limit = None,
                "rate_limit" => {
                    self.rate_limit(&field, descriptor.rate_limit.get_or_insert_default());
                }
                "shadow_mode" => descriptor.shadow_mode = self.flag(&field),
                "quota_mode" => descriptor.quota_mode = self.flag(&field),
                "share_threshold" => descriptor.share_threshold = self.flag(&field),
                "detailed_metric" | "value_to_metric" => {
                    if self.flag(&field).value {
                        self.drop_field(&field);
                    }
                }
                "metadata" => match field.node.content {
                    Content::Map(_) => self.drop_field(&field),
                    _ if is_null => {}
                    _ => self.mismatch(&field, "a map"),
                },
                _ => self.misplaced(&field),
            }
        }
        descriptor
    }

    fn rate_limit(&mut self, map: &Field, limit: &mut RateLimit) {
        limit.span = map.span.clone();
        for field in self.fields(map.node) {
            match field.name {
                "requests_per_unit" => limit.requests_per_unit = self.count(&field),
                "unit" => limit.unit = self.text(&field),
                "unlimited" => limit.unlimited = self.flag(&field).value,
                "name" => limit.name = self.text(&field).value,
                "replaces" => {
                    let items = self.items(&field);
                    limit.replaces = items.iter().map(|item| self.replaced(item)).collect();
                }
                _ => self.misplaced(&field),
            }
        }
    }

    fn replaced(&mut self, node: &Node) -> Placed<String> {
        let mut name = Placed {
            value: String::new(),
            span: node.span.clone(),
        };
        for field in self.fields(node) {
            match field.name {
                "name" => name = self.text(&field),
                _ => self.misplaced(&field),
            }
        }
        name
    }

    /// A map's fields in order, with those of each merge in its place.
    fn fields<'n>(&mut self, node: &'n Node) -> Vec<Field<'n>> {
        let pairs = match &node.content {
            Content::Map(children) => children.as_chunks().0,
            Content::Scalar(_, Meaning::Null) => &[],
            _ => {
                self.error(node, expected("a map", node));
                &[]
            }
        };
        let mut fields = Vec::new();
        for [key, value] in pairs {
            match &key.content {
                _ if self.findings.errors.is_full() => break,
                Content::Scalar(_, Meaning::Merge) => {
                    let sources = match &value.content {
                        Content::List(sources) => sources.as_slice(),
                        _ => std::slice::from_ref(value),
                    };
                    // Of several maps the first wins, so it is assigned last.
                    for source in self.maps(sources).iter().rev() {
                        fields.extend(self.fields(source));
                    }
                }
                Content::Scalar(name, _) => match FIELDS.iter().find(|it| it.0 == name) {
                    Some((name, home)) => fields.push(Field {
                        name,
                        home,
                        span: key.span.clone(),
                        node: value,
                    }),
                    None => self.error(key, unknown_field(name)),
                },
                _ => self.error(key, expected("a field's name", key)),
            }
        }
        fields
    }

    fn items<'n>(&mut self, field: &Field<'n>) -> &'n [Rc<Node>] {
        match &field.node.content {
            Content::List(items) => return self.maps(items),
            Content::Scalar(_, Meaning::Null) => {}
            _ => self.mismatch(field, "a list, with a `-` before each item"),
        }
        &[]
    }

    fn maps<'n>(&mut self, items: &'n [Rc<Node>]) -> &'n [Rc<Node>] {
        let is_other = |item: &&Rc<Node>| !matches!(item.content, Content::Map(_));
        let Some(other) = items.iter().find(is_other) else {
            return items;
        };
        self.error(other, expected("a map", other));
        &[]
    }

    fn text(&mut self, field: &Field) -> Placed<String> {
        let mut value = String::new();
        match &field.node.content {
            Content::Scalar(_, Meaning::Null) => {}
            Content::Scalar(text, Meaning::OtherNumber) => {
                let message = format!("ratelimit rejects the number {} as text", quote(text));
                let fault = Fault::new(message).fix("put it in quotes");
                self.error(field.node, fault.about(field.name));
            }
            Content::Scalar(text, _) => value.clone_from(text),
            _ => self.mismatch(field, "text"),
        }
        let span = field.span.clone();
        Placed { value, span }
    }

    fn flag(&mut self, field: &Field) -> Placed<bool> {
        let meaning = field.node.meaning();
        if !matches!(meaning, Some(Meaning::Null | Meaning::Boolean(_))) {
            self.mismatch(field, "`true` or `false`, without quotes");
        }
        Placed {
            value: meaning == Some(Meaning::Boolean(true)),
            span: field.span.clone(),
        }
    }

    fn count(&mut self, field: &Field) -> Option<u32> {
        let count = match field.node.meaning() {
            Some(Meaning::Null) => return None,
            Some(Meaning::Integer(integer)) => u32::try_from(integer).ok(),
            _ => None,
        };
        if count.is_none() {
            let what = format!("a whole number from 0 to {}, without quotes", u32::MAX);
            self.mismatch(field, &what);
        }
        count
    }

    fn drop_field(&mut self, field: &Field) {
        if self.dropped.insert(field.name) {
            let message = format!(
                "`{}` is dropped throughout this configuration: it has no bearing on a decision",
                field.name
            );
            (self.findings.warnings).add(field.span.clone(), Fault::new(message));
        }
    }

    fn misplaced(&mut self, field: &Field) {
        let message = format!("`{}` is dropped: ratelimit ignores it here", field.name);
        let fault = Fault::new(message).fix(format!("it belongs {}", field.home));
        self.findings.warnings.add(field.span.clone(), fault);
        self.check_ignored(field);
    }

    /// Even in what it ignores, the service rejects unknown fields, plain lists and fractions.
    fn check_ignored(&mut self, field: &Field) {
        let inner = match &field.node.content {
            _ if field.name == "metadata" => Vec::new(),
            Content::Map(_) => self.fields(field.node),
            Content::List(_) => {
                let items = self.items(field).iter();
                items.flat_map(|item| self.fields(item)).collect()
            }
            Content::Scalar(..) => return drop(self.text(field)),
        };
        inner.iter().for_each(|field| self.check_ignored(field));
    }

    fn mismatch(&mut self, field: &Field, what: &str) {
        self.error(field.node, expected(what, field.node).about(field.name));
    }

    fn error(&mut self, node: &Node, fault: Fault) {
        self.findings.errors.add(node.span.clone(), fault);
    }
}

fn unknown_field(name: &str) -> Fault {
    Fault::new(format!("unknown field {}", quote(name)))
        .suggest(closest(name, FIELDS.map(|(name, _)| name)))
}

fn expected(what: &str, found: &Node) -> Fault {
    let found = match &found.content {
        Content::Scalar(_, Meaning::Null) => "nothing".to_owned(),
        Content::Scalar(text, Meaning::Text) => format!("the text {}", quote(text)),
        Content::Scalar(text, _) => quote(text),
        Content::List(_) => "a list".to_owned(),
        Content::Map(_) => "a map".to_owned(),
    };
    Fault::new(format!("expected {what}, found {found}"))
}
