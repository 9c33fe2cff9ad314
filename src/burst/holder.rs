//! The holder's side of lending: what this node has admitted, until its replica shows it.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::env::random::Keyed;
use crate::ledger::{Admitted, CounterId, Incarnation, Keys, Ledger, Report, Spend};

/// With this much on its way to the log, the node admits no more by itself. It is less than two
/// proposals hold, so reports leave room for decisions.
const MAX_UNSHOWN_BYTES: usize = 384 << 10;

/// A report of this size goes out at once.
const FULL_REPORT_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Unshown {
    /// The number of the report that it is or will be in, and its position there.
    place: (u64, usize),
    spend: Spend,
}

pub struct Holder {
    pub me: Incarnation,
    node: u64,
    /// Oldest first.
    unshown: HashMap<CounterId, SmallVec<[Unshown; 1]>, Keyed>,
    unshown_bytes: usize,
    /// The next report.
    next: Report,
    next_bytes: usize,
    /// Those that the replica does not show, in order.
    sent: VecDeque<Arc<Report>>,
    /// The last recall that one of them, or an earlier one, answers.
    answered: u64,
    pub is_retired: bool,
}

impl Holder {
    pub fn new(me: Incarnation, node: u64) -> Holder {
        Holder {
            me,
            node,
            unshown: HashMap::default(),
            unshown_bytes: 0,
            next: Report {
                number: 1,
                ..Report::default()
            },
            next_bytes: 0,
            sent: VecDeque::new(),
            answered: 0,
            is_retired: false,
        }
    }

    /// Forgets what the replica shows. Every other method counts on that.
    pub fn catch_up(&mut self, ledger: &Ledger) {
        let reported = match ledger.holders().get(self.me) {
            Some(holder) => holder.reported,
            None if self.is_joining() => return,
            // It has left, or was given up so long ago that nothing of this counts any more.
            None => {
                (self.next.admitted, self.next_bytes) = (Vec::new(), 0);
                u64::MAX
            }
        };
        let is_all_shown = self.sent.back().is_none_or(|last| last.number <= reported);
        if is_all_shown && self.next.admitted.is_empty() {
            self.sent.clear();
            self.unshown.clear();
            self.unshown_bytes = 0;
        }
        while let Some(shown) = self.sent.pop_front_if(|it| it.number <= reported) {
            for admitted in &shown.admitted {
                self.unshown_bytes -= admitted.weight();
                if let Some(spends) = self.unshown.get_mut(&admitted.counter) {
                    spends.retain(|it| it.place.0 > shown.number);
                    if spends.is_empty() {
                        self.unshown.remove(&admitted.counter);
                    }
                }
            }
        }
    }

    fn is_joining(&self) -> bool {
        self.sent.front().is_some_and(|it| it.joins_as.is_some())
    }

    /// How many counters have admissions that the replica does not show.
    pub fn counters(&self) -> usize {
        self.unshown.len()
    }

    pub fn unshown(&self, counter: &CounterId) -> impl Iterator<Item = Spend> + Clone + use<'_> {
        let spends = self.unshown.get(counter).map_or(&[][..], |it| it);
        spends.iter().map(|it| it.spend)
    }

    pub fn may_spend(&self) -> bool {
        !self.is_retired && self.unshown_bytes < MAX_UNSHOWN_BYTES
    }

    /// Notes an admission. `is_in_known_window` lets it share an entry with others in that window,
    /// where their times make no difference.
    pub fn spend(&mut self, admitted: Admitted, is_in_known_window: bool) {
        let (spend, next) = (admitted.spend, &mut self.next);
        let spends = self.unshown.entry(admitted.counter.clone()).or_default();
        if let Some(last) = spends.last_mut()
            && last.place.0 == next.number
            && last.spend.until() == spend.until()
            && (is_in_known_window || last.spend.at == spend.at)
            && next.admitted[last.place.1].account == admitted.account
        {
            last.spend.spread_ms = last
                .spend
                .spread_ms
                .max(spend.latest().since(last.spend.at));
            last.spend.units += spend.units;
            next.admitted[last.place.1].spend = last.spend;
            return;
        }
        let place = (next.number, next.admitted.len());
        spends.push(Unshown { place, spend });
        self.unshown_bytes += admitted.weight();
        self.next_bytes += admitted.weight();
        next.admitted.push(admitted);
    }

    pub fn note_grower<'k>(&mut self, asker: impl FnOnce() -> Option<(&'k str, &'k str)>) {
        (self.next.grower).get_or_insert_with(|| Keys::new(asker(), Vec::new()));
    }

    pub fn has_full_report(&self) -> bool {
        self.next_bytes >= FULL_REPORT_BYTES
    }

    /// The next report, if there is anything to say.
    pub fn report(&mut self, ledger: &Ledger) -> Option<Arc<Report>> {
        let (holders, is_joining) = (ledger.holders(), self.is_joining());
        let is_holder = holders.get(self.me).is_some();
        let is_due = match self.is_retired {
            true => (is_holder || is_joining) && self.sent.back().is_none_or(|it| !it.leaves),
            false if is_holder => !self.next.admitted.is_empty() || self.answered < holders.recalls,
            false => !is_joining && ledger.format().lends_shares(),
        };
        if !is_due {
            return None;
        }
        let next = Report {
            number: self.next.number + 1,
            ..Report::default()
        };
        (self.answered, self.next_bytes) = (holders.recalls, 0);
        let report = Arc::new(Report {
            answers: self.answered,
            joins_as: (!is_holder && !self.is_retired).then_some(self.node),
            leaves: self.is_retired,
            ..mem::replace(&mut self.next, next)
        });
        self.sent.push_back(report.clone());
        Some(report)
    }

    pub fn sent(&self) -> impl DoubleEndedIterator<Item = &Arc<Report>> {
        self.sent.iter()
    }
}
