//! Cluster time as the leader runs it, and as a quorum proof bounds it. No clock is read here.
//!
//! The leader's clock follows its monotonic clock. The voters' wall clocks only steer it: ahead in
//! a jump, to a time that a majority has reached, or back by running slow. The one exception
//! is a leap, a jump of over an hour, which the ledger can undo when a majority of clocks come back.
//!
//! Shares rest on one invariant: every live proof's [`Now::latest`] has reached every
//! [`Stamp::known`]. `latest` runs at least as fast as the leader's clock, so only jumps can break
//! it, and `known` leaves those out for as long as an older proof may live. Across leaders it holds
//! because each commits a stamp before it gives a proof, and the next one starts from that stamp.

use std::collections::VecDeque;
use std::time::Duration;

use crate::env::clock::Moment;
use crate::ledger::{LEAP_MS, Now, PROOFS_GONE_MS, Stamp, Time, Undoable};

/// Counted from when the proof was asked for.
pub const PROOF_LIFE: Duration = Duration::from_secs(1);

const PROOFS_GONE: Duration = Duration::from_millis(PROOFS_GONE_MS);

/// How far two monotonic clocks' rates may differ.
const DRIFT_PERCENT: u32 = 1;

const SLEW_PERCENT: u32 = 2;

/// Wall clocks this close to cluster time agree with it.
const TOLERANCE: Duration = Duration::from_millis(5);

/// Jumps that add up to less are not worth a write on an idle cluster.
const UNRECORDED_JUMPS: Duration = Duration::from_secs(1);
const LEAP: Duration = Duration::from_millis(LEAP_MS);
const MILLISECOND: Duration = Duration::from_millis(1);

/// The least that cluster time advances while `elapsed` passes on some node.
fn at_least(elapsed: Duration) -> Duration {
    elapsed - elapsed * (SLEW_PERCENT + DRIFT_PERCENT) / 100
}

/// The most that it advances, jumps aside.
fn at_most(elapsed: Duration) -> Duration {
    elapsed + elapsed * DRIFT_PERCENT / 100
}

fn exact(time: Time) -> Duration {
    Duration::from_millis(time.0)
}

fn rounded_down(time: Duration) -> Time {
    Time(time.as_secs() * 1000 + u64::from(time.subsec_millis()))
}

/// A time that another node read between two moments of ours.
#[derive(Debug, Clone, Copy)]
pub struct ClockReading {
    pub time: Time,
    pub asked: Moment,
    pub received: Moment,
}

impl ClockReading {
    fn earliest(&self, now: Moment) -> Duration {
        exact(self.time) + at_least(now.since(self.received))
    }

    fn latest(&self, now: Moment) -> Duration {
        // The time was rounded down.
        exact(self.time) + MILLISECOND + at_most(now.since(self.asked))
    }
}

/// The leader's time, from a leader that a majority still followed after it was asked.
#[derive(Debug, Clone, Copy)]
pub struct Proof {
    reading: ClockReading,
    /// What the proof before had shown already.
    not_before: Time,
}

impl Proof {
    pub fn new(reading: ClockReading, previous: Option<Proof>, now: Moment) -> Proof {
        Proof {
            reading,
            not_before: previous.map_or(Time(0), |previous| previous.earliest(now)),
        }
    }

    pub fn life_left(&self, now: Moment) -> Duration {
        PROOF_LIFE.saturating_sub(now.since(self.reading.asked))
    }

    pub fn at(&self, now: Moment) -> Option<Now> {
        if self.life_left(now).is_zero() {
            return None;
        }
        Some(Now {
            earliest: self.earliest(now),
            latest: rounded_down(self.reading.latest(now)),
        })
    }

    /// The same proof after cluster time has gone back to `now`. It may have been given since.
    pub fn turned_back(mut self, now: Time, back_ms: u64) -> Proof {
        for time in [&mut self.reading.time, &mut self.not_before] {
            if time.since(now) > back_ms / 2 {
                *time = time.minus(back_ms);
            }
        }
        self
    }

    /// Holds even after the proof has lapsed.
    fn earliest(&self, now: Moment) -> Time {
        rounded_down(self.reading.earliest(now)).max(self.not_before)
    }
}

/// The last stamp that this process applied, and when.
#[derive(Debug, Clone, Copy)]
pub struct LastStamp {
    pub stamp: Stamp,
    pub applied: Moment,
    /// The ledger's running total of leaps, and the ways in which it can still be undone.
    pub leapt_ms: i64,
    pub undoable_ms: Undoable,
}

impl LastStamp {
    /// Whether `time` is well ahead of where the log alone would put the clock.
    pub fn has_missed_jump(self, time: Time, now: Moment) -> bool {
        exact(time) > exact(self.stamp.now) + now.since(self.applied) + UNRECORDED_JUMPS
    }
}

/// How far apart the clocks are that were read.
pub fn spread(walls: &[ClockReading], now: Moment) -> Duration {
    let ahead = walls.iter().map(|wall| wall.earliest(now)).max();
    let behind = walls.iter().map(|wall| wall.latest(now)).min();
    ahead
        .unwrap_or_default()
        .saturating_sub(behind.unwrap_or_default())
}

#[derive(Debug)]
pub struct LeaderClock {
    base: Duration,
    based: Moment,
    slewing: bool,
    /// The sum of the leaps, less those that were undone.
    leapt_ms: i64,
    /// When and how far, for the jumps that a live proof may have missed.
    jumps: VecDeque<(Moment, Duration)>,
    /// What is known of earlier leaders' proofs, and when they are all gone.
    inherited: Option<(LastStamp, Moment)>,
}

impl LeaderClock {
    /// `walls` are readings of at least `majority` voters' wall clocks.
    pub fn take_over(
        last: LastStamp,
        proof: Option<Proof>,
        walls: &[ClockReading],
        majority: usize,
        now: Moment,
    ) -> LeaderClock {
        let by_stamp = exact(last.stamp.now) + at_least(now.since(last.applied));
        let by_proof = proof.map_or(Time(0), |proof| proof.earliest(now));
        // With no stamp in the log, nobody has ever held a proof.
        let is_first = last.stamp == Stamp::default();
        let mut clock = LeaderClock {
            base: by_stamp.max(exact(by_proof)),
            based: now,
            slewing: false,
            leapt_ms: last.leapt_ms,
            jumps: VecDeque::new(),
            inherited: (!is_first).then_some((last, now + PROOFS_GONE)),
        };
        clock.steer(walls, majority, now);
        // None of this leader's proofs can have missed that one.
        clock.jumps.clear();
        match is_first {
            true => clock.leapt_ms = 0,
            false => clock.undo_leap(last, walls, majority, now),
        }
        clock
    }

    pub fn time(&self, now: Moment) -> Time {
        rounded_down(self.exact(now))
    }

    pub fn leapt_ms(&self) -> i64 {
        self.leapt_ms
    }

    pub fn stamp(&self, now: Moment) -> Stamp {
        let recent = self
            .jumps
            .iter()
            .filter(|(at, _)| now.since(*at) < PROOFS_GONE);
        let mut known = (self.exact(now)).saturating_sub(recent.map(|(_, length)| *length).sum());
        if let Some((last, _)) = self.inherited.filter(|(_, gone)| now < *gone) {
            known = known.min(exact(last.stamp.known) + at_least(now.since(last.applied)));
        }
        Stamp {
            now: self.time(now),
            known: rounded_down(known),
        }
    }

    /// Takes fresh readings of voters' wall clocks. `majority` is of all voters, answering or not.
    pub fn steer(&mut self, walls: &[ClockReading], majority: usize, now: Moment) {
        (self.base, self.based) = (self.exact(now), now);
        self.jumps.retain(|(at, _)| now.since(*at) < PROOFS_GONE);

        let mut passed: Vec<_> = walls.iter().map(|wall| wall.earliest(now)).collect();
        passed.sort_by(|a, b| b.cmp(a));
        if let Some(&reached) = passed.get(majority - 1)
            && reached > self.base + TOLERANCE
        {
            let length = reached - self.base;
            self.leapt_ms += if length > LEAP {
                length.as_millis() as i64
            } else {
                0
            };
            self.jumps.push_back((now, length));
            self.base = reached;
        }
        let behind = walls
            .iter()
            .filter(|wall| wall.latest(now) + TOLERANCE < self.base);
        self.slewing = behind.count() >= majority;
    }

    /// Goes back to a majority's time, if a leap that the ledger can undo would explain it. A leap may
    /// be part outage and part error, so taking back most of it is enough. Clocks that take back less,
    /// or go behind where it began, have fallen behind after an outage, and move nothing.
    pub fn undo_leap(
        &mut self,
        last: LastStamp,
        walls: &[ClockReading],
        majority: usize,
        now: Moment,
    ) {
        let mut times: Vec<_> = walls.iter().map(|wall| wall.earliest(now)).collect();
        times.sort();
        let Some(&right) = times.get(majority - 1) else {
            return;
        };
        let time = self.exact(now);
        let ahead = time.saturating_sub(right);
        let mut leaps = last.undoable_ms.into_iter().map(Duration::from_millis);
        let explains = |leap: &Duration| LEAP.max(*leap / 2) < ahead && ahead <= *leap + LEAP;
        let Some(undoable) = leaps
            .rfind(explains)
            .filter(|_| self.leapt_ms == last.leapt_ms)
        else {
            return;
        };
        let back = Duration::from_millis(ahead.min(undoable).as_millis() as u64);
        (self.base, self.based) = (time - back, now);
        self.leapt_ms -= back.as_millis() as i64;
        // Live proofs may be from before the leap, or from any time during it.
        self.jumps = [(now, self.base)].into();
        self.inherited = None;
    }

    fn exact(&self, now: Moment) -> Duration {
        let elapsed = now.since(self.based);
        match self.slewing {
            true => self.base + (elapsed - elapsed * SLEW_PERCENT / 100),
            false => self.base + elapsed,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The right time at moment 0.
    const START: u64 = 1_800_000_000_000;
    const HOUR: i64 = 3_600_000;

    fn at(ms: u64) -> Moment {
        Moment::default() + Duration::from_millis(ms)
    }

    fn reading(time: Time, asked_ms: u64, received_ms: u64) -> ClockReading {
        ClockReading {
            time,
            asked: at(asked_ms),
            received: at(received_ms),
        }
    }

    /// Wall clocks that are wrong by these amounts.
    fn walls(errors_ms: &[i64], ms: u64) -> Vec<ClockReading> {
        let wall = |error: &i64| reading(Time((START + ms).strict_add_signed(*error)), ms, ms);
        errors_ms.iter().map(wall).collect()
    }

    fn applied(stamp: Stamp, ms: u64) -> LastStamp {
        LastStamp {
            stamp,
            applied: at(ms),
            leapt_ms: 0,
            undoable_ms: Undoable::default(),
        }
    }

    fn first_leader(errors_ms: &[i64]) -> LeaderClock {
        let last = applied(Stamp::default(), 0);
        LeaderClock::take_over(last, None, &walls(errors_ms, 0), 2, at(0))
    }

    #[test]
    fn one_wrong_clock_of_three_does_not_move_the_time() {
        for error in [-HOUR, HOUR] {
            let mut clock = first_leader(&[error, 0, 0]);
            for ms in (0..5000).step_by(250) {
                clock.steer(&walls(&[error, 0, 0], ms), 2, at(ms));
                let right = Time(START + ms);
                assert_eq!(
                    clock.stamp(at(ms)),
                    Stamp {
                        now: right,
                        known: right
                    }
                );
            }
        }
    }

    #[test]
    fn a_silent_voter_counts_against_both_a_jump_and_a_slew() {
        for errors in [&[HOUR][..], &[HOUR, 0], &[-HOUR], &[-HOUR, 0]] {
            let mut clock = first_leader(&[0, 0, 0]);
            clock.steer(&walls(errors, 0), 2, at(0));
            assert_eq!(clock.time(at(1000)), Time(START + 1000));
        }
    }

    #[test]
    fn a_jump_is_known_only_once_older_proofs_have_lapsed() {
        let mut clock = first_leader(&[0, 0, 0]);
        clock.steer(&walls(&[60_000, 70_000, 0], 100), 2, at(100));
        let stamp = clock.stamp(at(1100));
        assert_eq!(
            (stamp.now, stamp.known),
            (Time(START + 61_100), Time(START + 1100))
        );
        assert_eq!(clock.stamp(at(1200)).known, Time(START + 61_200));
    }

    #[test]
    fn a_lead_is_slewed_off_and_time_never_goes_back() {
        let mut clock = first_leader(&[200, 200, 200]);
        let mut last = Time(0);
        for ms in (0..=15_000).step_by(250) {
            clock.steer(&walls(&[0, 0, HOUR], ms), 2, at(ms));
            assert!(clock.time(at(ms)) > last);
            last = clock.time(at(ms));
        }
        assert!(last.0.abs_diff(START + 15_000) <= 6, "{last:?}");
    }

    #[test]
    fn a_leap_is_undone_only_by_a_majority_that_is_back_within_it() {
        const DAY: i64 = 24 * HOUR;
        for (errors, ahead_after) in [
            ([0, 0, 30 * DAY], 0),
            ([DAY, 0, 0], 0),
            ([DAY, DAY, 0], DAY),
            ([-HOUR / 2, -HOUR / 2, 0], 0),
            ([0, 30 * DAY, 30 * DAY], 30 * DAY),
            ([-DAY, -DAY, -DAY], 30 * DAY),
            ([30 * DAY - HOUR; 3], 30 * DAY),
            ([27 * DAY; 3], 30 * DAY),
        ] {
            let mut clock = first_leader(&[0, 0, 0]);
            clock.steer(&walls(&[30 * DAY; 3], 0), 2, at(0));
            assert_eq!(clock.leapt_ms(), 30 * DAY);
            let last = LastStamp {
                leapt_ms: 30 * DAY,
                undoable_ms: [30 * DAY as u64, 0, 0, 0, 0, 0, 0, 0],
                ..applied(clock.stamp(at(0)), 0)
            };
            clock.undo_leap(last, &walls(&errors, 5000), 2, at(5000));
            let time = Time((START + 5000).strict_add_signed(ahead_after));
            assert_eq!(
                (clock.time(at(5000)), clock.leapt_ms()),
                (time, ahead_after),
                "{errors:?}"
            );
        }
    }

    #[test]
    fn a_new_leader_with_slow_wall_clocks_carries_on_from_the_log_or_its_proof() {
        let last = applied(first_leader(&[0, 0, 0]).stamp(at(0)), 0);
        let slow = walls(&[-HOUR, 0], 1000);
        let clock = LeaderClock::take_over(last, None, &slow, 2, at(1000));
        assert_eq!(clock.time(at(1000)), Time(START + 970));
        let proof = Proof::new(reading(Time(START + 900), 900, 900), None, at(900));
        let clock = LeaderClock::take_over(last, Some(proof), &slow, 2, at(1000));
        assert_eq!(clock.time(at(1000)), Time(START + 997));
    }

    #[test]
    fn a_proof_lives_one_second_from_when_it_was_asked_for() {
        let proof = Proof::new(reading(Time(START), 0, 300), None, at(300));
        let (earliest, latest) = (Time(START + 97), Time(START + 405));
        assert_eq!(proof.at(at(400)), Some(Now { earliest, latest }));
        assert!(proof.at(at(999)).is_some());
        assert_eq!(proof.at(at(1000)), None);
    }

    #[test]
    fn a_later_proof_never_shows_an_earlier_time() {
        let first = Proof::new(reading(Time(START), 0, 0), None, at(0));
        let second = Proof::new(reading(Time(START + 50), 100, 100), Some(first), at(100));
        assert_eq!(second.at(at(100)).unwrap().earliest, Time(START + 97));
    }

    #[test]
    fn every_live_proof_has_reached_every_known_time() {
        for seed in 0..100 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut errors = [0; 3];
            let mut clock = first_leader(&errors);
            let mut last = applied(clock.stamp(at(0)), 0);
            let mut proofs: Vec<Proof> = Vec::new();
            let mut ms = 100;
            for _ in 0..400 {
                ms += random.random_range(0..100);
                let mut stamps = false;
                match random.random_range(0..20) {
                    0 | 1 => errors[random.random_range(0..3)] = random.random_range(-3000..3000),
                    2..8 => clock.steer(&walls(&errors, ms), 2, at(ms)),
                    8..16 => {
                        let asked = ms - random.random_range(0..3);
                        let reading = reading(clock.time(at(ms)), asked, ms);
                        proofs.push(Proof::new(reading, None, at(ms)));
                    }
                    16 => {
                        let proof = proofs.last().copied().filter(|_| random.random());
                        clock = LeaderClock::take_over(last, proof, &walls(&errors, ms), 2, at(ms));
                        stamps = true;
                    }
                    _ => stamps = true,
                }
                if stamps {
                    let mut stamp = clock.stamp(at(ms));
                    assert!(stamp.now >= last.stamp.now, "seed {seed}");
                    stamp.known = stamp.known.max(last.stamp.known);
                    last = applied(stamp, ms);
                }
                for now in proofs.iter().filter_map(|proof| proof.at(at(ms))) {
                    assert!(now.latest >= last.stamp.known, "seed {seed} at {ms} ms");
                }
            }
        }
    }
}
