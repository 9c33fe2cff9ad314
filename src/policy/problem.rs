//! What is wrong with a policy's text: where, why, and the likely fix.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::wire;

/// Reading stops at this many problems: nobody reads more, and a hostile text has millions.
const MAX_PROBLEMS: usize = 500;
/// How many pairs of bytes all of one text's suggestions may compare.
const SUGGESTION_BUDGET: usize = 20_000_000;
/// A longer line is cited by its position, and not shown.
const MAX_SHOWN_LINE_BYTES: usize = 2000;
const MAX_QUOTED_CHARS: usize = 80;
/// No name is longer, and comparing costs the product of the lengths.
const MAX_WORD_BYTES: usize = 160;

/// A range of bytes in the policy's text.
pub type Span = Range<usize>;

/// Errors or warnings, in the order of the text.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Problems(pub Vec<Problem>);

#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    pub message: String,
    pub fix: Option<String>,
    severity: Severity,
    span: Span,
    line_offset: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Severity {
    Error,
    Warning,
}

impl Problems {
    /// Shows each problem under its line of `text`, as a compiler would.
    pub fn render(&self, file_name: &str, text: &str, color: bool) -> String {
        let renderer = if color {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        let render = |problem: &Problem| renderer.render(&[problem.group(file_name, text)]);
        self.0.iter().map(render).collect::<Vec<_>>().join("\n\n")
    }

    /// As the API and `--json` list them.
    pub fn to_wire(&self) -> Vec<wire::Problem> {
        let problems = self.0.iter().map(|problem| wire::Problem {
            line: problem.line,
            column: problem.column,
            message: problem.message.clone(),
            fix: problem.fix.clone(),
        });
        problems.collect()
    }
}

impl Problem {
    fn group<'a>(&'a self, file_name: &'a str, text: &'a str) -> Group<'a> {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let title = level.primary_title(&self.message);
        let group = match self.excerpt(text) {
            Some((line, span)) => title.element(
                Snippet::source(line)
                    .path(file_name)
                    .line_start(self.line)
                    .annotation(AnnotationKind::Primary.span(span)),
            ),
            None => title.element(
                Origin::path(file_name)
                    .line(self.line)
                    .char_column(self.column),
            ),
        };
        group.elements(self.fix.iter().map(|fix| Level::HELP.message(fix)))
    }

    /// The problem's first line, and the part of that line to underline.
    fn excerpt<'a>(&self, text: &'a str) -> Option<(&'a str, Span)> {
        let line = text.get(self.line_offset..)?.lines().next()?;
        let within = |offset: usize| line.floor_char_boundary(offset - self.line_offset);
        // The renderer makes ASCII's control characters visible, but lets the others through.
        let shown = (1..=MAX_SHOWN_LINE_BYTES).contains(&line.len())
            && !line.contains(|c: char| c.is_control() && !c.is_ascii());
        shown.then(|| (line, within(self.span.start)..within(self.span.end)))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}: {}", self.line, self.message)?;
        self.fix
            .iter()
            .try_for_each(|fix| write!(formatter, " ({fix})"))
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(Problem::to_string).collect();
        formatter.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

/// A problem that has no place in a text yet.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub message: String,
    pub fix: Option<String>,
}

impl Fault {
    pub fn new(message: impl Into<String>) -> Fault {
        Fault {
            message: message.into(),
            fix: None,
        }
    }

    pub fn fix(self, fix: impl Into<String>) -> Fault {
        Fault {
            fix: Some(fix.into()),
            ..self
        }
    }

    /// Offers `word`, if there is one, in place of any other fix.
    pub fn suggest(self, word: Option<&str>) -> Fault {
        match word {
            Some(word) => self.fix(format!("did you mean {}?", quote(word))),
            None => self,
        }
    }

    /// For a `word` that is not `known`: offers the closest that is, or else all of them.
    pub fn expecting(self, word: &str, known: &[&str]) -> Fault {
        self.fix(format!("expected {}", one_of(known.iter().copied())))
            .suggest(closest(word, known.iter().copied()))
    }

    /// Says what the message is about, as in "`window`: ...".
    pub fn about(self, field: &str) -> Fault {
        Fault {
            message: format!("{}: {}", quote(field), self.message),
            ..self
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)?;
        self.fix
            .iter()
            .try_for_each(|fix| write!(formatter, " ({fix})"))
    }
}

/// The faults found so far in one text.
pub struct Report {
    faults: Vec<(Span, Fault)>,
    suggestion_budget: usize,
    is_ignored: bool,
}

impl Report {
    pub fn new() -> Report {
        Report {
            faults: Vec::new(),
            suggestion_budget: SUGGESTION_BUDGET,
            is_ignored: false,
        }
    }

    /// One that keeps nothing, and so never stops the reading.
    pub fn ignored() -> Report {
        Report {
            suggestion_budget: 0,
            is_ignored: true,
            ..Report::new()
        }
    }

    pub fn add(&mut self, span: Span, fault: Fault) {
        if !self.is_ignored && !self.is_full() {
            self.faults.push((span, fault));
        }
    }

    /// Passes a value on, or records why there is none.
    pub fn check<T>(&mut self, span: Span, result: Result<T, Fault>) -> Option<T> {
        result.map_err(|fault| self.add(span, fault)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.faults.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.faults.len() >= MAX_PROBLEMS
    }

    /// [`closest`] among names that the text itself supplies, so that both the faults and the
    /// candidates may number thousands. It gives up once the budget is spent.
    pub fn closest<'a>(
        &mut self,
        word: &str,
        candidates: impl Iterator<Item = &'a str> + Clone,
    ) -> Option<&'a str> {
        if self.suggestion_budget == 0 {
            return None;
        }
        let candidate_bytes: usize = candidates.clone().map(|name| name.len() + 1).sum();
        let work = candidate_bytes.saturating_mul(word.len() + 1);
        self.suggestion_budget = self.suggestion_budget.saturating_sub(work);
        (self.suggestion_budget > 0).then(|| closest(word, candidates))?
    }

    /// Gives each fault its line and column, in one pass over the text.
    pub fn finish(mut self, text: &str, severity: Severity) -> Problems {
        self.faults.sort_by_key(|(span, _)| span.start);
        if self.is_full() {
            let last = self.faults[MAX_PROBLEMS - 1].0.clone();
            let message = format!("stopped after {MAX_PROBLEMS} problems; there may be more");
            self.faults.push((last, Fault::new(message)));
        }
        let mut line_offset = text.len() - text.strip_prefix('\u{feff}').unwrap_or(text).len();
        let (mut line, mut column, mut offset) = (1, 1, line_offset);
        let mut problems = Vec::new();
        for (span, Fault { message, fix }) in self.faults {
            let start = text.floor_char_boundary(span.start).max(offset);
            for character in text[offset..start].chars() {
                offset += character.len_utf8();
                column += 1;
                if character == '\n' {
                    (line, column, line_offset) = (line + 1, 1, offset);
                }
            }
            let span = start..span.end.max(start);
            problems.push(Problem {
                line,
                column,
                message,
                fix,
                severity,
                span,
                line_offset,
            });
        }
        Problems(problems)
    }
}

/// Users' text as it goes into a message: short, on one line, with invisible characters spelled out.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from("`");
    for character in text.chars().take(MAX_QUOTED_CHARS) {
        match character {
            '"' | '\'' | '\\' => quoted.push(character),
            _ => quoted.extend(character.escape_debug()),
        }
    }
    if text.chars().nth(MAX_QUOTED_CHARS).is_some() {
        quoted.push_str("...");
    }
    quoted + "`"
}

/// Words as a choice: "`a`, `b` or `c`".
pub fn one_of<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<String> = words.into_iter().map(quote).collect();
    match words.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => words.concat(),
    }
}

/// For "did you mean": the candidate that `word` is a slip for, or a longer or shorter form of. Case
/// and separators count for nothing. Ties go to the first in byte order, so the order given is free.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_WORD_BYTES {
        return None;
    }
    let word = fold(word);
    let ranked = candidates.into_iter().filter_map(|candidate| {
        let folded = fold(candidate);
        let (shorter, longer) = if word.len() < folded.len() {
            (&word, &folded)
        } else {
            (&folded, &word)
        };
        let slips_allowed = (longer.len() + 1) / 3;
        let is_part = shorter.len() >= 3 && longer.starts_with(shorter.as_str())
            || shorter.len() >= 4 && longer.ends_with(shorter.as_str());
        if !is_part && longer.len() - shorter.len() > slips_allowed {
            return None;
        }
        let distance = strsim::osa_distance(&word, &folded);
        let is_slip = distance <= slips_allowed.min(3) && distance < shorter.len();
        (is_part || is_slip).then_some((distance, candidate))
    });
    ranked.min().map(|(_, candidate)| candidate)
}

fn fold(word: &str) -> String {
    word.trim().to_lowercase().replace(['-', ' '], "_")
}
