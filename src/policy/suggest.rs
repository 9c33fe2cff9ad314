//! "Did you mean": the known word that an unknown one most likely stands for.

/// No name is longer, and comparing costs the product of the lengths.
const MAX_WORD_BYTES: usize = 160;

/// The candidate that `word` is a slip for, or a longer or shorter form of. Case and the choice of
/// separator count for nothing. Ties go to the first in byte order, so the order given is free.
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
