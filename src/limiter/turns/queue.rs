//! Fair queueing by account: who goes next, and who is turned away. It reads no clock.
//!
//! Accounts take turns, so one that sends little waits for next to nothing, however long another's
//! line is. A 503 takes much of the CPU that an answer does, so only so many are given. The rest of a
//! flood waits, which keeps its connections busy and so slows it down at no cost.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use crate::env::clock::Instant;

/// How many go on in one round: a few milliseconds of work.
const ROUND: usize = 64;
/// A refusal counts as one, and one that goes on as so many.
const WEIGHT: usize = 4;
/// A burst that is over within this time is only delayed. An overload is over once none has been refused for as long.
const SPELL: Duration = Duration::from_millis(500);
/// After that, an account is kept to its share of this much work.
const WAIT: Duration = Duration::from_millis(100);
/// What a quiet account sends during a short stall must fit in its share of this many.
const LEAST_ROOM: usize = 256;
/// It leaves time to commit within the 2 s that a node promises.
const MOST_WAIT: Duration = Duration::from_millis(1200);
/// For each core. They take about a tenth of it, with the requests that their callers send next.
const REFUSALS_IN_WAIT: usize = 300;
/// To refuse a heavy request saves far more than it costs, so this many count as one.
const HEAVY_REFUSALS: f64 = 3.0;
/// Past half of this, only those under an even share may join.
const MOST_WAITING: usize = 65_536;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Begin,
    /// With keys that are long enough to be most of its cost.
    BeginHeavy,
    /// To turn it away would risk the charge for work that is done, so it waits for as long as it can.
    Settle,
}

pub struct FairQueue<T> {
    /// By the hash of an account. None is empty.
    lines: HashMap<u64, VecDeque<(Instant, T)>>,
    /// The accounts that have a line, in the order of their turns.
    order: VecDeque<u64>,
    waiting: usize,
    cores: usize,
    /// Since the queue was last empty by itself, and not for its refusals.
    spell: Option<Spell>,
    /// When it last turned a request away, or the log was last overloaded.
    pub shed_at: Option<Instant>,
}

struct Spell {
    began: Instant,
    /// How many go on in [`WAIT`], as last seen.
    room: usize,
    /// The rest is counted from this time.
    counted_from: Instant,
    served: usize,
    refused: f64,
    has_emptied: bool,
}

impl<T> FairQueue<T> {
    pub fn new(cores: usize) -> FairQueue<T> {
        FairQueue {
            lines: HashMap::new(),
            order: VecDeque::new(),
            waiting: 0,
            cores,
            spell: None,
            shed_at: None,
        }
    }

    pub fn len(&self) -> usize {
        self.waiting
    }

    /// Says whether it was let in.
    pub fn join(
        &mut self,
        account: u64,
        purpose: Purpose,
        now: Instant,
        caller: impl FnOnce() -> T,
    ) -> bool {
        let is_shedding = self.shed_at.is_some_and(|at| now - at < SPELL);
        let spell = self.spell.get_or_insert(Spell {
            began: now,
            room: LEAST_ROOM,
            counted_from: now,
            served: 0,
            refused: 0.0,
            has_emptied: false,
        });
        let (own, lines) = (self.lines.get(&account), self.lines.len());
        let exceeds = |room: usize| {
            self.waiting >= room && own.map_or(0, VecDeque::len) >= room / lines.max(1)
        };
        if self.waiting >= MOST_WAITING || exceeds(MOST_WAITING / 2) {
            return false;
        }
        // They are spread over the time, or the line would empty and fill by turns.
        let part = (now - spell.counted_from).div_duration_f64(WAIT).min(1.0);
        let may_refuse = spell.refused < (REFUSALS_IN_WAIT * self.cores) as f64 * part;
        if purpose != Purpose::Settle
            && (is_shedding || now - spell.began >= SPELL)
            && may_refuse
            && exceeds(spell.room)
        {
            spell.refused += match purpose {
                Purpose::BeginHeavy => HEAVY_REFUSALS.recip(),
                _ => 1.0,
            };
            self.shed_at = Some(now);
            return false;
        }
        let line = self.lines.entry(account).or_default();
        if line.is_empty() {
            self.order.push_back(account);
        }
        line.push_back((now, caller()));
        self.waiting += 1;
        true
    }

    /// Those whose turn it is, each with whether it is in time.
    pub fn round(&mut self, now: Instant) -> Vec<(T, bool)> {
        let (mut called, mut weight, mut served) = (Vec::new(), 0, 0);
        while weight < ROUND * WEIGHT
            && let Some(account) = self.order.pop_front()
            && let Some(line) = self.lines.get_mut(&account)
            && let Some((joined, caller)) = line.pop_front()
        {
            match line.is_empty() {
                true => drop(self.lines.remove(&account)),
                false => self.order.push_back(account),
            }
            let is_in_time = now - joined < MOST_WAIT;
            served += usize::from(is_in_time);
            weight += if is_in_time { WEIGHT } else { 1 };
            called.push((caller, is_in_time));
        }
        self.waiting -= called.len();
        self.shed_at.take_if(|at| now - *at >= SPELL);
        (self.spell).take_if(|_| self.waiting == 0 && self.shed_at.is_none());
        if let Some(spell) = &mut self.spell {
            spell.served += served;
            spell.has_emptied |= self.waiting == 0;
            let took = now - spell.counted_from;
            if took >= WAIT {
                // With time to spare it could have served more. Else its own refusals would keep bursts small.
                spell.room = match std::mem::take(&mut spell.has_emptied) {
                    true => spell.room.max(2 * spell.served),
                    false => (spell.served as f64 * WAIT.div_duration_f64(took)) as usize,
                }
                .max(LEAST_ROOM);
                (spell.counted_from, spell.served, spell.refused) = (now, 0, 0.0);
            }
        }
        called
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(5);
    const QUIET: u64 = u64::MAX;

    #[derive(Debug, Default)]
    struct Fates {
        served: usize,
        refused: usize,
        late: usize,
        longest: Duration,
    }

    /// For 4 s there is a round every 5 ms, and before each come `arrivals` from so many accounts,
    /// while fewer than `connections` wait. Gives their fates in the last 2 s, and a quiet account's.
    fn flood(purpose: Purpose, arrivals: usize, accounts: u64, connections: usize) -> [Fates; 2] {
        let (mut queue, start) = (FairQueue::new(1), Instant::now());
        let (mut fates, mut next) = (<[Fates; 2]>::default(), 0..);
        for step in 0..800 {
            let now = start + STEP * step;
            if step == 400 {
                fates = Default::default();
            }
            let room = arrivals.min(connections.saturating_sub(queue.len()));
            let flood = next.by_ref().take(room).map(|number| number % accounts);
            for account in flood.chain([QUIET]) {
                let who = usize::from(account == QUIET);
                fates[who].refused +=
                    usize::from(!queue.join(account, purpose, now, || (who, now)));
            }
            assert!(queue.len() <= MOST_WAITING);
            for ((who, joined), is_in_time) in queue.round(now) {
                fates[who].served += usize::from(is_in_time);
                fates[who].late += usize::from(!is_in_time);
                fates[who].longest = fates[who].longest.max(now - joined);
            }
        }
        fates
    }

    #[test]
    fn a_quiet_account_goes_first_whatever_waits() {
        for (arrivals, accounts) in [(75, 1), (200, 1), (200, 50), (2500, 1)] {
            let [_, quiet] = flood(Purpose::Begin, arrivals, accounts, usize::MAX);
            assert_eq!((quiet.served, quiet.longest), (400, Duration::ZERO));
        }
    }

    #[test]
    fn a_lasting_excess_is_refused_at_once_and_the_rest_waits_little() {
        for accounts in [1, 50, u64::MAX] {
            let [flood, quiet] = flood(Purpose::Begin, 70, accounts, usize::MAX);
            assert_eq!(flood.served + quiet.served, 400 * ROUND);
            assert!(flood.late == 0 && flood.longest <= 2 * WAIT, "{flood:?}");
        }
    }

    #[test]
    fn refusals_take_little_of_the_core() {
        let [flood, _] = flood(Purpose::Begin, 2500, 1, 8192);
        assert!(flood.refused <= 20 * REFUSALS_IN_WAIT, "{flood:?}");
        assert_eq!((flood.served, flood.late), (400 * (ROUND - 1), 0));
    }

    #[test]
    fn more_heavy_requests_are_refused_at_once_than_light_ones() {
        let longest = |purpose| flood(purpose, 100, 1, usize::MAX)[0].longest;
        assert!(longest(Purpose::Begin) >= 8 * WAIT);
        assert!(longest(Purpose::BeginHeavy) < 3 * WAIT);
    }

    #[test]
    fn an_overload_outlasts_an_empty_queue_but_not_a_calm() {
        let (mut queue, start) = (FairQueue::new(1), Instant::now());
        let mut now = start;
        let mut refused = |arrivals, steps| {
            let step = |_| {
                now += STEP;
                let joins = (0..arrivals).filter(|_| !queue.join(1, Purpose::Begin, now, || ()));
                (joins.count(), queue.round(now)).0
            };
            (0..steps).map(step).sum::<usize>()
        };
        assert!(refused(70, 400) > 0);
        refused(0, 60);
        assert!(refused(200, 40) > 0);
        refused(0, 250);
        assert_eq!(refused(200, 40), 0);
    }

    #[test]
    fn bursts_that_the_core_can_carry_do_not_keep_an_overload_going() {
        for (burst, steps) in [(2000, 70), (500, 20)] {
            let (mut queue, mut now) = (FairQueue::new(1), Instant::now());
            queue.shed_at = Some(now);
            let refused = [(); 12].map(|()| {
                let mut refused = 0;
                for step in 0..steps {
                    now += STEP;
                    let arrivals = 0..if step < 2 { burst / 2 } else { 0 };
                    refused +=
                        (arrivals.filter(|_| !queue.join(1, Purpose::Begin, now, || ()))).count();
                    queue.round(now);
                }
                refused
            });
            assert!(refused[0] > 0 && refused[6..] == [0; 6], "{refused:?}");
        }
    }

    #[test]
    fn a_flood_that_the_log_was_shedding_is_given_no_time_to_pile_up() {
        let (mut queue, now) = (FairQueue::new(1), Instant::now());
        queue.shed_at = Some(now);
        assert!((0..LEAST_ROOM).all(|_| queue.join(1, Purpose::Begin, now, || ())));
        assert!(!queue.join(1, Purpose::Begin, now + STEP, || ()));
        assert!(queue.join(QUIET, Purpose::Begin, now + STEP, || ()));
    }

    #[test]
    fn a_burst_is_served_whole_and_in_order() {
        let (mut queue, now) = (FairQueue::new(1), Instant::now());
        assert!((0..10_000).all(|number| queue.join(1, Purpose::Begin, now, || number)));
        let called = (0..200).flat_map(|step| queue.round(now + STEP * step));
        assert!(called.eq((0..10_000).map(|number| (number, true))));
    }

    #[test]
    fn one_that_waited_too_long_is_told_so() {
        let (mut queue, now) = (FairQueue::new(1), Instant::now());
        assert!(queue.join(1, Purpose::Begin, now, || ()));
        assert_eq!(queue.round(now + MOST_WAIT), [((), false)]);
    }
}
