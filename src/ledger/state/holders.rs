//! The nodes that may admit by themselves, and those that died when they might have.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::ledger::{Incarnation, PROOFS_GONE_MS, Stamp, Time};

/// How long a holder has to answer a recall, before a request that needs its share goes without.
pub const RECALL_WAIT_MS: u64 = 400;

/// Smaller jumps of cluster time only make up for the drift that a quorum proof allows for.
const JUMP_MS: u64 = 50;

/// Beyond this many, the one that was lost first is forgotten.
const MAX_HOLDERS: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Holder {
    pub incarnation: Incarnation,
    /// The id of its data directory, which one process has at a time.
    pub node: u64,
    /// The number of its last report.
    pub reported: u64,
    /// The last recall that it has answered.
    pub answered: u64,
    tenure: Tenure,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Tenure {
    Active {
        /// Since when it has owed an answer.
        asked_at: Option<Time>,
    },
    /// By this recall. Nobody waits for it, and it spends nothing until it has answered that.
    Revoked {
        recall: u64,
        /// The time by which it has surely stopped, once that is known.
        stopped_by: Option<Time>,
    },
}

impl Holder {
    pub fn is_active(&self) -> bool {
        matches!(self.tenure, Tenure::Active { .. })
    }

    /// No admission of its is later than this.
    pub fn stopped_by(&self) -> Time {
        match self.tenure {
            Tenure::Revoked {
                stopped_by: Some(at),
                ..
            } => at,
            _ => Time::NEVER,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holders {
    /// How many recalls there have been, which numbers them.
    pub recalls: u64,
    /// Until this time a holder may have gone by an earlier one, having missed a jump of cluster time.
    pub doubted_until: Time,
    /// Those that stopped first come last.
    list: Vec<Holder>,
}

impl Holders {
    pub fn get(&self, incarnation: Incarnation) -> Option<&Holder> {
        self.list.iter().find(|it| it.incarnation == incarnation)
    }

    pub fn active(&self) -> impl Iterator<Item = &Holder> {
        self.since(Time(u64::MAX - 1)).filter(|it| it.is_active())
    }

    /// Those that may have admitted something after `time`.
    pub fn since(&self, time: Time) -> impl Iterator<Item = &Holder> + Clone {
        (self.list.iter()).take_while(move |it| time < it.stopped_by())
    }

    /// Whether any has been revoked and is still remembered.
    pub fn has_lost(&self) -> bool {
        self.list.iter().any(|holder| !holder.is_active())
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Asks every holder for a report, and gives the number of that recall.
    pub(in crate::ledger) fn recall(&mut self, now: Time) -> u64 {
        for holder in &mut self.list {
            if let Tenure::Active { asked_at } = &mut holder.tenure {
                asked_at.get_or_insert(now);
            }
        }
        self.recalls += 1;
        self.recalls
    }

    pub(in crate::ledger) fn revoke(&mut self, is_picked: impl Fn(&Holder) -> bool) {
        let recall = self.recalls + 1;
        for holder in (self.list.iter_mut()).filter(|it| it.is_active() && is_picked(it)) {
            let stopped_by = None;
            holder.tenure = Tenure::Revoked { recall, stopped_by };
            self.recalls = recall;
        }
    }

    pub(in crate::ledger) fn revoke_overdue(&mut self, now: Time) {
        self.revoke(|holder| {
            matches!(holder.tenure, Tenure::Active { asked_at: Some(at) }
                if now.since(at) >= RECALL_WAIT_MS)
        });
    }

    pub(in crate::ledger) fn forget(&mut self, stopped_by: Time) {
        self.list.retain(|it| stopped_by < it.stopped_by());
    }

    /// Adds a holder that has `reported` so far. Its next report makes it active.
    pub(in crate::ledger) fn join(&mut self, incarnation: Incarnation, node: u64, reported: u64) {
        self.list.truncate(MAX_HOLDERS - 1);
        let tenure = Tenure::Revoked {
            recall: 0,
            stopped_by: None,
        };
        let holder = Holder {
            incarnation,
            node,
            reported,
            answered: 0,
            tenure,
        };
        self.list.insert(0, holder);
    }

    /// Takes a holder's next report, which `answers` all recalls up to that one.
    pub(in crate::ledger) fn hear(&mut self, from: Incarnation, answers: u64, now: Time) {
        let (recalls, mut returned) = (self.recalls, None);
        for holder in &mut self.list {
            let is_sender = holder.incarnation == from;
            if is_sender {
                holder.reported += 1;
                holder.answered = holder.answered.max(answers);
            }
            match &mut holder.tenure {
                Tenure::Active { asked_at } if is_sender => {
                    *asked_at = (holder.answered < recalls).then_some(now);
                }
                Tenure::Active { .. } => {}
                Tenure::Revoked { recall, .. } if *recall > answers => {}
                // It has spent nothing since, and starts again only when its replica shows this.
                Tenure::Revoked { .. } if is_sender => {
                    (holder.answered, returned) = (recalls, Some(holder.node));
                    holder.tenure = Tenure::Active { asked_at: None };
                }
                // The sender has applied the revocation, so every proof from now on includes it.
                Tenure::Revoked { stopped_by, .. } => {
                    stopped_by.get_or_insert(now.plus(PROOFS_GONE_MS));
                }
            }
        }
        self.revoke(|it| Some(it.node) == returned && it.incarnation != from);
        self.list.sort_by_key(|it| Reverse(it.stopped_by()));
    }

    pub(in crate::ledger) fn remove(&mut self, incarnation: Incarnation) {
        self.list.retain(|it| it.incarnation != incarnation);
    }

    pub(in crate::ledger) fn note_time(&mut self, Stamp { now, known }: Stamp) {
        if now.since(known) > JUMP_MS && !self.is_empty() {
            self.doubted_until = now.plus(PROOFS_GONE_MS);
        }
    }

    /// Follows the undoing of a leap, which has taken cluster time back to `now`.
    pub(in crate::ledger) fn turn_back(&mut self, now: Time) {
        self.doubted_until = now.plus(PROOFS_GONE_MS);
        for holder in &mut self.list {
            let (time, latest) = match &mut holder.tenure {
                Tenure::Active { asked_at } => (asked_at, now),
                Tenure::Revoked { stopped_by, .. } => (stopped_by, now.plus(PROOFS_GONE_MS)),
            };
            *time = time.map(|at| at.min(latest));
        }
    }
}
