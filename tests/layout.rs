//! The source has no import cycles: not between its top-level modules, and not within any folder.
//!
//! A name counts where it is defined, not where it is re-exported, and a folder's `mod.rs` is one
//! of its files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A path from the crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// All that it names, apart from what it only re-exports.
    uses: Vec<Name>,
    /// By the name that they have in this module.
    imports: BTreeMap<String, Name>,
}

/// The code of each module below `folder`, with no comments and no tests.
fn read(folder: &Path, name: &Name, sources: &mut BTreeMap<Name, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let child = match stem {
            "tests" | "simulation" | "main" => continue,
            "mod" | "lib" => name.clone(),
            _ => [&name[..], &[stem.to_owned()]].concat(),
        };
        if path.is_dir() {
            read(&path, &child, sources);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = code.lines().filter(|it| !it.trim().starts_with("//"));
            sources.insert(child, lines.collect::<Vec<_>>().join("\n"));
        }
    }
}

fn tokens(code: &str) -> Vec<&str> {
    let (mut all, mut rest) = (Vec::new(), code.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match rest.find(|it: char| !it.is_alphanumeric() && it != '_') {
            Some(0) if rest.starts_with("::") => 2,
            Some(0) => first.len_utf8(),
            end => end.unwrap_or(rest.len()),
        };
        all.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    all
}

/// Takes `a::{b, c::d as e}` off the front of `tokens`, and gives each path with its local name.
fn expand(tokens: &mut &[&str], mut path: Name, found: &mut Vec<(String, Name)>) {
    while let [word, rest @ ..] = *tokens {
        *tokens = rest;
        match *word {
            "{" => {
                while tokens[0] != "}" {
                    expand(tokens, path.clone(), found);
                    *tokens = tokens.strip_prefix(&[","]).unwrap_or(tokens);
                }
                return *tokens = &tokens[1..];
            }
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            word => path.push(word.to_owned()),
        }
        match *tokens {
            ["::", rest @ ..] => *tokens = rest,
            ["as", alias, rest @ ..] => {
                *tokens = rest;
                return found.push((alias.to_string(), path));
            }
            _ => return found.push((path.last().cloned().unwrap_or_default(), path)),
        }
    }
}

fn parse(name: &Name, sources: &BTreeMap<Name, String>) -> Module {
    let (all, mut module) = (tokens(&sources[name]), Module::default());
    let mut rest = &all[..];
    while let [word, after @ ..] = rest {
        let before = &all[..all.len() - rest.len()];
        let is_child = sources.contains_key(&[&name[..], &[word.to_string()]].concat());
        let is_ours = is_child || ["crate", "super", "self"].contains(word);
        if !is_ours || after.first() != Some(&"::") || matches!(before.last(), Some(&"::" | &"in"))
        {
            rest = after;
            continue;
        }
        let mut found = Vec::new();
        expand(&mut rest, name.clone(), &mut found);
        if !before.ends_with(&["pub", "use"]) && !before.ends_with(&[")", "use"]) {
            module.uses.extend(found.iter().map(|it| it.1.clone()));
        }
        if before.ends_with(&["use"]) {
            module.imports.extend(found);
        }
    }
    module
}

/// The module that defines what `path` names.
fn home(path: &[String], modules: &BTreeMap<Name, Module>) -> Name {
    let mut lengths = (0..=path.len()).rev();
    let length = lengths.find(|it| modules.contains_key(&path[..*it]));
    let (module, item) = path.split_at(length.unwrap());
    match item.first().and_then(|it| modules[module].imports.get(it)) {
        Some(source) => home(&[source, &item[1..]].concat(), modules),
        None => module.to_vec(),
    }
}

/// The imports between the files and subfolders of one folder that lie on a cycle.
fn cycles(sources: &BTreeMap<Name, String>) -> Vec<String> {
    let parsed = sources.keys().map(|it| (it.clone(), parse(it, sources)));
    let modules = BTreeMap::from_iter(parsed);
    let mut edges = BTreeSet::new();
    for (from, module) in &modules {
        for to in module.uses.iter().map(|path| home(path, &modules)) {
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let room = |name: &Name| name[..name.len().min(shared + 1)].join("/");
            edges.extend((*from != to).then(|| (shared, room(from), room(&to))));
        }
    }
    loop {
        let before = edges.clone();
        edges.retain(|(depth, from, to)| {
            let mut level = before.iter().filter(|edge| edge.0 == *depth);
            level.clone().any(|edge| edge.2 == *from) && level.any(|edge| edge.1 == *to)
        });
        if edges == before {
            let lines = edges.iter().map(|(_, from, to)| format!("{from} -> {to}"));
            return lines.collect();
        }
    }
}

#[test]
fn no_module_imports_what_imports_it() {
    let mut sources = BTreeMap::new();
    read(Path::new("src"), &Vec::new(), &mut sources);
    let found = cycles(&sources);
    assert!(found.is_empty(), "import cycles:\n{}", found.join("\n"));
}

#[test]
fn a_cycle_is_found_through_a_re_export() {
    let sources = |b: &str| {
        let all = [
            ("", ""),
            ("room", "pub use self::{a::A, b::B};"),
            ("room/a", "use super::B as Other;"),
            ("room/b", b),
        ];
        let name = |it: &str| it.split_terminator('/').map(String::from).collect();
        BTreeMap::from(all.map(|(path, code)| (name(path), code.to_owned())))
    };
    assert!(cycles(&sources("")).is_empty());
    let found = cycles(&sources("fn f() { crate::room::A::new() }"));
    assert_eq!(found, ["room/a -> room/b", "room/b -> room/a"]);
}
