//! Reading the files of secrets and certificates again, when they change and on SIGHUP.
//!
//! Their texts are compared, and not their times or names, so that it makes no difference whether a
//! file is written in place, renamed over, or swapped by a link as Kubernetes does. Each flag's files
//! are taken together or not at all, and a flag whose files are bad holds up no other.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use metrics::gauge;
use tokio::signal::unix::Signal;

use crate::env::clock::timeout;
use crate::env::disk::disk;
use crate::env::threads::blocking;

/// A change is taken once two looks in a row have seen it.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Or this many, if its writer may have stalled in the middle of a line.
const LOOKS_AT_HALF_A_LINE: u32 = 10;
/// Room for a system's whole bundle of authorities.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// Puts the files' texts in force and says what they hold, or changes nothing.
type Apply = Box<dyn FnMut(&[String]) -> anyhow::Result<String> + Send>;

/// The files of one flag.
pub struct Watched {
    flag: &'static str,
    files: Vec<PathBuf>,
    apply: Apply,
    in_force: Vec<String>,
    /// What the last looks saw, and how many they were.
    seen: (Result<Vec<String>, String>, u32),
    failure: Option<String>,
}

impl Watched {
    /// `texts` are what the node starts with. `None` for what cannot be read twice, such as a pipe.
    pub fn new(
        flag: &'static str,
        files: Vec<PathBuf>,
        texts: Vec<String>,
        apply: impl FnMut(&[String]) -> anyhow::Result<String> + Send + 'static,
    ) -> Option<Watched> {
        let are_files = files.iter().all(|file| disk().is_file(file));
        (are_files && !files.is_empty()).then(|| Watched {
            flag,
            files,
            apply: Box::new(apply),
            seen: (Ok(texts.clone()), 1),
            in_force: texts,
            failure: None,
        })
    }

    /// It blocks.
    fn look(&mut self, is_asked: bool) {
        let texts: anyhow::Result<_> = self.files.iter().map(|file| read(file)).collect();
        self.heed(texts.map_err(|error| format!("{error:#}")), is_asked);
        gauge!("quorate_reload_failed", "flag" => self.flag).set(u8::from(self.failure.is_some()));
    }

    fn heed(&mut self, texts: Result<Vec<String>, String>, is_asked: bool) {
        let looks = if self.seen.0 == texts {
            self.seen.1.saturating_add(1)
        } else {
            1
        };
        self.seen = (texts.clone(), looks);
        let mut pairs = self.in_force.iter().zip(texts.iter().flatten());
        let needed = match pairs.any(|(old, new)| ends_in_half_a_line(old, new)) {
            true => LOOKS_AT_HALF_A_LINE,
            false => 2,
        };
        let is_old = texts.as_ref() == Ok(&self.in_force) && self.failure.is_none();
        if !is_asked && (is_old || looks < needed) {
            return;
        }
        // What has failed is tried at each look, since a certificate may become valid.
        let applied = texts.and_then(|texts| {
            let held = (self.apply)(&texts).map_err(|error| format!("{error:#}"))?;
            self.in_force = texts;
            Ok(held)
        });
        let flag = self.flag;
        match &applied {
            Ok(held) => tracing::info!("read --{flag} again, and now has {held}"),
            Err(why) if is_asked || self.failure.as_ref() != Some(why) => {
                tracing::error!("cannot take the new --{flag}, and keeps what it had: {why}");
            }
            Err(_) => {}
        }
        self.failure = applied.err();
    }
}

/// Many files never end their last line, so this goes by the one that was there before.
fn ends_in_half_a_line(old: &str, new: &str) -> bool {
    let is_open = !new.is_empty() && !new.ends_with('\n');
    is_open && new != old && (old.ends_with('\n') || old.starts_with(new))
}

fn read(file: &Path) -> anyhow::Result<String> {
    let read = || {
        // To open a pipe would wait for a writer.
        ensure!(disk().is_file(file), "it is missing, or is not a file");
        let (source, mut bytes, mut part) = (disk().open(file)?, Vec::new(), [0; 4096]);
        while let count @ 1.. = source.read_at(&mut part, bytes.len() as u64)? {
            bytes.extend(&part[..count]);
            ensure!(bytes.len() <= MAX_FILE_BYTES, "it is over 1 MiB");
        }
        crate::text::read(&*bytes)
            .ok()
            .context("it is not UTF-8 text")
    };
    read().with_context(|| format!("cannot read {}", file.display()))
}

/// Runs for as long as it is polled.
pub async fn watch(mut all: Vec<Watched>, mut hangup: Signal) {
    if all.is_empty() {
        while hangup.recv().await.is_some() {
            tracing::info!("got SIGHUP, and has no file of secrets or certificates to read again");
        }
        return;
    }
    let mut is_asked = false;
    loop {
        let look = move || {
            all.iter_mut().for_each(|watched| watched.look(is_asked));
            all
        };
        let Ok(looked) = blocking(look).await else {
            return;
        };
        all = looked;
        is_asked = timeout(LOOK_EVERY, hangup.recv()).await.is_ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many looks it takes until `new` is in force in place of `old`.
    fn looks_until(old: &str, new: &str) -> Option<u32> {
        let mut watched = Watched {
            flag: "file",
            files: Vec::new(),
            apply: Box::new(|texts| {
                ensure!(!texts[0].is_empty(), "empty");
                Ok(String::new())
            }),
            in_force: vec![old.into()],
            seen: (Ok(vec![old.into()]), 1),
            failure: None,
        };
        (1..100).find(|_| {
            watched.heed(Ok(vec![new.into()]), false);
            watched.in_force == [new]
        })
    }

    #[test]
    fn a_change_is_taken_once_it_has_stood_still_and_half_a_line_much_later() {
        for (old, new, looks) in [
            ("old\n", "old\nnew\n", Some(2)),
            ("old", "new", Some(2)),
            ("old", "old,new", Some(2)),
            ("old\n", "old\nn", Some(LOOKS_AT_HALF_A_LINE)),
            ("old", "ol", Some(LOOKS_AT_HALF_A_LINE)),
            ("old\n", "", None),
        ] {
            assert_eq!(looks_until(old, new), looks, "{old:?} to {new:?}");
        }
    }
}
