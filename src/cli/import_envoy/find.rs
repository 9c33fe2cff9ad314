//! Finds the configurations in a file. Each document is one, or holds some: as the texts of a
//! Kubernetes ConfigMap, or as texts or maps at any depth of a Helm chart's values.
//!
//! Whatever looks like a configuration is returned even if it is broken, so that it is rejected and
//! never left out.

use std::collections::HashSet;
use std::rc::Rc;

use super::findings::Findings;
use super::yaml::{Content, Meaning, Node, Source};
use crate::policy::{Fault, closest};

/// How many texts may be inside each other. Values in an Argo CD application need two.
const MAX_EMBEDDING: usize = 4;

struct Search<'a> {
    findings: &'a mut Findings,
    source: Source<'a>,
    /// What several aliases name counts once. The documents stay alive, so no address is reused.
    seen: HashSet<*const Node>,
    embedded: Vec<Rc<Node>>,
    configs: Vec<Rc<Node>>,
}

/// In the order of the file. There is at least one, unless an error is reported.
pub(super) fn configs(findings: &mut Findings, text: &str) -> Vec<Rc<Node>> {
    let mut source = Source::new(text);
    let mut documents = match source.documents() {
        Ok(documents) => documents,
        Err((span, fault)) => {
            findings.errors.add(span, fault);
            return Vec::new();
        }
    };
    documents.retain(|document| document.meaning() != Some(Meaning::Null));
    let mut search = Search {
        findings,
        source,
        seen: HashSet::new(),
        embedded: Vec::new(),
        configs: Vec::new(),
    };
    for document in &documents {
        search.document(document, 0);
    }
    if search.configs.is_empty() && search.findings.errors.is_empty() {
        let fault = Fault::new("the file has no `domain` with `descriptors`")
            .fix("give ratelimit's configuration, or the ConfigMap or Helm values that hold it");
        let span = documents.first().map_or(0..0, |it| it.span.clone());
        search.findings.errors.add(span, fault);
    }
    search.configs
}

impl Search<'_> {
    fn document(&mut self, document: &Rc<Node>, embedding: usize) {
        if descriptors(document).is_some() {
            return self.configs.push(document.clone());
        }
        let before = self.configs.len();
        self.inside(document, embedding);
        // Beside other fields, a `domain` with no `descriptors` is some other program's.
        let is_lone_domain = document.pairs().len() == 1 && document.field("domain").is_some();
        let is_in_file = embedding == 0 && document.field("domain").is_some();
        if self.configs.len() == before && (is_lone_domain || is_in_file) {
            self.configs.push(document.clone());
        }
    }

    fn inside(&mut self, node: &Rc<Node>, embedding: usize) {
        if !self.seen.insert(Rc::as_ptr(node)) {
            return;
        }
        match &node.content {
            Content::Scalar(text, _) => self.text(node, text, embedding),
            Content::List(items) => items.iter().for_each(|it| self.inside(it, embedding)),
            Content::Map(_) if is_config(node) => self.configs.push(without_settings(node)),
            Content::Map(_) => {
                for [name, value] in node.pairs() {
                    // `kubectl apply` keeps a copy of the whole object in an annotation.
                    if name.text() != Some("metadata") {
                        self.inside(value, embedding);
                    }
                }
            }
        }
    }

    fn text(&mut self, node: &Node, text: &str, embedding: usize) {
        if embedding == MAX_EMBEDDING || !text.contains("domain") && !text.contains("descriptors") {
            return;
        }
        match self.source.documents_in(text, &node.span) {
            Ok(documents) => {
                for document in documents {
                    self.document(&document, embedding + 1);
                    self.embedded.push(document);
                }
            }
            Err((span, fault)) if self.source.is_spent() || starts_a_config(text) => {
                self.findings.errors.add(span, fault);
            }
            // A script, say, or a sentence.
            Err(_) => {}
        }
    }
}

/// The map's `descriptors`, or the list that a slip for that word names.
fn descriptors(map: &Node) -> Option<&Rc<Node>> {
    let is_slip = |name: &str| name.len() >= 9 && closest(name, ["descriptors"]).is_some();
    let misspelled = map.pairs().iter().find(|[name, value]| {
        name.text().is_some_and(is_slip) && matches!(value.content, Content::List(_))
    });
    (map.field("descriptors")).or(misspelled.map(|[_, value]| value))
}

/// Envoy's own filters have a `domain` or `descriptors` too, but not both, and no `key` in those.
fn is_config(map: &Node) -> bool {
    match descriptors(map).map(|it| &it.content) {
        Some(Content::List(items)) if items.iter().any(|it| it.field("key").is_some()) => true,
        Some(_) => map.field("domain").is_some(),
        None => false,
    }
}

/// A chart's own settings, such as `enabled`, may stand beside the configuration's fields.
fn without_settings(map: &Rc<Node>) -> Rc<Node> {
    let list = descriptors(map);
    map.with_only(|name, value| {
        matches!(name.text(), Some("domain" | "<<")) || list.is_some_and(|it| Rc::ptr_eq(it, value))
    })
}

/// Whether a text that is not valid YAML was meant to be a configuration.
fn starts_a_config(text: &str) -> bool {
    let names = text.split(['\n', '{', ',']);
    let mut names = names.filter_map(|part| Some(part.split_once(':')?.0));
    names.any(|name| name.trim().trim_matches(['"', '\'']) == "descriptors")
}
