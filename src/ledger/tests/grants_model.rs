//! Grants against a naive model, which names the payer of every single unit.
//!
//! The quota's period is a day. `MODEL_SEEDS=5000` runs more seeds than usual.

use std::collections::BTreeSet;
use std::fmt::Debug;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Payer {
    /// With its top-ups.
    Allowance,
    Grant(usize),
    Nobody,
}

struct Pot {
    terms: GrantTerms,
    made_at: Time,
    /// The day that left it over.
    from_day: Option<usize>,
    is_void: bool,
    spent: u64,
    held: u64,
}

struct Day {
    start: Time,
    limit: u64,
    top_up: u64,
    /// One for each confirmed unit, oldest first.
    paid: Vec<Payer>,
    /// How many units are reserved, and how many of those are the allowance's.
    held: (u64, u64),
}

struct Held {
    id: ReservationId,
    day: usize,
    /// Once it has expired, those that its expiry confirmed.
    payers: Vec<Payer>,
    expires_at: Time,
    is_open: bool,
}

#[derive(Default)]
struct Model {
    now: Time,
    is_capped: bool,
    confirms_on_expiry: bool,
    /// Its `max` and its `periods`.
    rollover: Option<(u64, u64)>,
    days: Vec<Day>,
    pots: Vec<Pot>,
    holds: Vec<Held>,
    /// The rare cases that it has met.
    seen: BTreeSet<&'static str>,
}

impl Pot {
    fn start(&self) -> Time {
        self.terms.starts_at.unwrap_or(self.made_at)
    }

    fn left(&self, now: Time) -> u64 {
        match self.is_void || self.terms.expires_at <= now {
            true => 0,
            false => self.terms.units - self.spent - self.held,
        }
    }
}

impl Model {
    fn today(&self) -> usize {
        self.days.len() - 1
    }

    fn midnight(&self) -> Time {
        self.days[self.today()].start.plus(DAY)
    }

    fn day_of(&self, at: Time) -> usize {
        (at.since(self.days[0].start) / DAY) as usize
    }

    fn open_day(&mut self, limit: u64) {
        self.days.push(Day {
            start: self.now,
            limit,
            top_up: 0,
            paid: Vec::new(),
            held: (0, 0),
        });
    }

    fn add_pot(&mut self, terms: GrantTerms, made_at: Time, from_day: Option<usize>) {
        self.pots.push(Pot {
            terms,
            made_at,
            from_day,
            is_void: false,
            spent: 0,
            held: 0,
        });
    }

    fn granted(&self, day: usize) -> u64 {
        let paid = self.days[day].paid.iter();
        paid.filter(|it| matches!(it, Payer::Grant(_))).count() as u64
    }

    /// What no grant has paid or holds of a day's use.
    fn own_use(&self, day: usize) -> u64 {
        self.days[day].paid.len() as u64 - self.granted(day) + self.days[day].held.1
    }

    /// Who can pay for work at `at`, in the order of spending, and how much.
    fn payers(&self, day: usize, at: Time) -> Vec<(Payer, u64)> {
        let own = &self.days[day];
        let rolled = self.pots.iter().find(|it| it.from_day == Some(day));
        let taken = self.own_use(day) + rolled.map_or(0, |it| it.spent + it.held);
        let room = (own.limit + own.top_up).saturating_sub(taken);
        let mut all = vec![((0, own.start.plus(DAY), own.start), Payer::Allowance, room)];
        for (index, pot) in self.pots.iter().enumerate() {
            if pot.start() <= at && pot.from_day.is_none_or(|from| from < day) {
                let order = (pot.terms.priority, pot.terms.expires_at, pot.made_at);
                all.push((order, Payer::Grant(index), pot.left(self.now)));
            }
        }
        all.sort_by_key(|it| it.0);
        all.into_iter().map(|it| (it.1, it.2)).collect()
    }

    fn room(&self, day: usize, at: Time) -> u64 {
        self.payers(day, at).iter().map(|it| it.1).sum()
    }

    fn next_payer(&self, day: usize, at: Time) -> Payer {
        let first = self.payers(day, at).into_iter().find(|it| it.1 > 0);
        first.map_or(Payer::Nobody, |it| it.0)
    }

    fn pay(&mut self, day: usize, payer: Payer) {
        self.days[day].paid.push(payer);
        if let Payer::Grant(index) = payer {
            self.pots[index].spent += 1;
        }
    }

    /// Takes back the latest unit that `is_picked`.
    fn unpay(&mut self, day: usize, is_picked: impl Fn(&Payer) -> bool) -> Option<Payer> {
        let position = self.days[day].paid.iter().rposition(is_picked)?;
        let payer = self.days[day].paid.remove(position);
        if let Payer::Grant(index) = payer {
            self.pots[index].spent -= 1;
        }
        Some(payer)
    }

    fn count_held(&mut self, day: usize, payer: Payer, change: i64) {
        let (all, own) = &mut self.days[day].held;
        let its = match payer {
            Payer::Grant(index) => &mut self.pots[index].held,
            _ => own,
        };
        (*all, *its) = (all.strict_add_signed(change), its.strict_add_signed(change));
    }

    /// After any change of a day: it may leave more or less over, and a grant may pay today's debt.
    fn follow(&mut self, day: usize) {
        let unused = self.days[day].limit.saturating_sub(self.own_use(day));
        if let Some((max, _)) = self.rollover
            && let Some(pot) = self.pots.iter_mut().find(|it| it.from_day == Some(day))
        {
            pot.terms.units = unused.min(max).max(pot.spent + pot.held);
        }
        let today = self.today();
        while self.own_use(today) > self.days[today].limit + self.days[today].top_up
            && let payer @ Payer::Grant(_) = self.next_payer(today, self.now)
            && self.unpay(today, |it| *it == Payer::Nobody).is_some()
        {
            self.seen.insert("a grant pays a debt");
            self.pay(today, payer);
        }
    }

    /// Gives what went uncharged.
    fn spend(&mut self, day: usize, at: Time, units: u64) -> u64 {
        let fitting = match self.is_capped {
            true => units.min(self.room(day, at)),
            false => units,
        };
        (0..fitting).for_each(|_| self.pay(day, self.next_payer(day, at)));
        self.seen.extend((fitting < units).then_some("a cap cuts"));
        self.follow(day);
        units - fitting
    }

    /// Says whether the new total fits.
    fn resize(&mut self, hold: usize, units: u64) -> bool {
        let (day, mut payers) = (self.holds[hold].day, self.holds[hold].payers.clone());
        if units > payers.len() as u64 + self.room(day, self.now) {
            return false;
        }
        for payer in payers.split_off(payers.len().min(units as usize)) {
            self.count_held(day, payer, -1);
        }
        while payers.len() < units as usize {
            let payer = self.next_payer(day, self.now);
            let beside = payers.iter().position(|it| *it == payer);
            payers.insert(beside.unwrap_or(payers.len()), payer);
            self.count_held(day, payer, 1);
        }
        self.holds[hold].payers = payers;
        self.follow(day);
        true
    }

    /// What it holds pays first, and the rest of that goes back. Gives what went uncharged.
    fn confirm(&mut self, hold: usize, units: u64) -> u64 {
        let (day, mut payers) = (self.holds[hold].day, self.holds[hold].payers.clone());
        if self.holds[hold].is_open {
            payers.iter().for_each(|it| self.count_held(day, *it, -1));
        } else {
            // A refund may have taken some of what the expiry confirmed.
            self.seen.insert("a confirm is late");
            let count = payers.len().min(self.days[day].paid.len());
            payers.truncate(count);
            payers.retain(|payer| self.unpay(day, |it| it == payer).is_some());
            while payers.len() < count {
                payers.extend(self.unpay(day, |_| true));
            }
        }
        payers.truncate(units as usize);
        for &payer in &payers {
            if matches!(payer, Payer::Grant(it) if self.pots[it].terms.expires_at <= self.now) {
                self.seen.insert("a hold outlives its grant");
            }
            self.pay(day, payer);
        }
        (self.seen).extend((day < self.today()).then_some("a hold outlives its day"));
        let more = units - payers.len() as u64;
        (self.holds[hold].payers, self.holds[hold].is_open) = (payers, false);
        self.spend(day, self.now, more)
    }

    fn next_change(&self) -> Time {
        let grants = (self.pots.iter()).flat_map(|it| [it.start(), it.terms.expires_at]);
        let all = grants.chain(self.holds.iter().map(|it| it.expires_at));
        (all.filter(|at| self.now < *at)).fold(self.midnight(), Time::min)
    }

    /// To a time that is not past the next change.
    fn move_to(&mut self, now: Time) {
        let (day, is_new_day) = (self.today(), now == self.midnight());
        self.now = now;
        if is_new_day {
            let Day { start, limit, .. } = self.days[day];
            self.open_day(limit);
            if let Some((_, periods)) = self.rollover {
                let terms = GrantTerms {
                    starts_at: Some(now),
                    expires_at: now.plus(periods * DAY),
                    ..GrantTerms::of(&format!("rollover:{}", start.timestamp()), 0)
                };
                self.add_pot(terms, start, Some(day));
            }
        }
        self.follow(day);
        for hold in 0..self.holds.len() {
            let held = &self.holds[hold];
            if held.is_open && held.expires_at == now {
                let units = held.payers.len() as u64 * u64::from(self.confirms_on_expiry);
                self.confirm(hold, units);
            }
        }
        self.holds.retain(|it| now <= it.expires_at.plus(HOUR));
    }

    fn policy(&self) -> String {
        let limit = self.days[self.today()].limit;
        let overage = if self.is_capped { "cap" } else { "record" };
        let mut quota = format!(
            "kind = 'quota', period = 'day', per = ['account'], limit = {limit}, overage = '{overage}'"
        );
        if let Some((max, periods)) = self.rollover {
            quota += &format!(", rollover = {{ max = {max}, periods = {periods} }}");
        }
        let on_expiry = ["release", "confirm"][usize::from(self.confirms_on_expiry)];
        format!("{}on_expiry = '{on_expiry}'", policy_of(&[&quota]))
    }
}

/// The model, and two ledgers of which the second restarts now and then.
struct Trial {
    random: StdRng,
    model: Model,
    scenes: [Scene; 2],
    edits_limit: bool,
}

impl Trial {
    fn new(seed: u64) -> Trial {
        let mut random = StdRng::seed_from_u64(seed);
        let rollover = (random.random_range(1..25), random.random_range(1..4));
        let mut model = Model {
            now: time("2027-01-10T00:00:00Z"),
            is_capped: random.random(),
            confirms_on_expiry: random.random(),
            rollover: random.random_bool(0.6).then_some(rollover),
            ..Model::default()
        };
        model.open_day(random.random_range(0..25));
        let mut trial = Trial {
            scenes: [(); 2].map(|()| Scene::new(&model.policy())),
            edits_limit: random.random(),
            random,
            model,
        };
        // A counter rolls over from its first use, and tells a debt from a downgrade from its first grant.
        trial.top_up(1);
        if trial.edits_limit {
            trial.grant();
        }
        trial
    }

    fn both<T: PartialEq + Debug>(&mut self, act: impl Fn(&mut Scene) -> T) -> T {
        let [first, second] = self.scenes.each_mut().map(act);
        assert_eq!(first, second, "after a restart");
        first
    }

    fn wait(&mut self, ms: u64) {
        let until = self.model.now.plus(ms);
        while self.model.now < until {
            let next = self.model.next_change().min(until);
            let (ms, is_new_day) = (next.since(self.model.now), next == self.model.midnight());
            self.both(|it| it.idle(ms).now);
            self.model.move_to(next);
            // A day keeps the limit of its last charge.
            if is_new_day && self.edits_limit {
                self.both(|it| it.check(0));
            }
        }
    }

    fn top_up(&mut self, units: u64) {
        self.both(|it| it.adjust(Adjustment::TopUp { units }).unwrap());
        self.model.days.last_mut().unwrap().top_up += units;
    }

    fn grant(&mut self) {
        let (random, now) = (&mut self.random, self.model.now);
        let later = now.plus(random.random_range(1..DAY));
        let starts_at = *[None, None, Some(now.minus(DAY)), Some(later)]
            .choose(random)
            .unwrap();
        let from = starts_at.unwrap_or(now).max(now);
        let ends = [
            Time::NEVER,
            from.plus(random.random_range(1..HOUR)),
            from.plus(random.random_range(1..3 * DAY)),
            Time((from.0 / DAY + random.random_range(1..3)) * DAY),
        ];
        let id = format!("grant-{}", self.model.pots.len());
        let terms = GrantTerms {
            priority: *[-1, 0, 0, 0, 1].choose(random).unwrap(),
            starts_at,
            expires_at: *ends.choose(random).unwrap(),
            ..GrantTerms::of(&id, random.random_range(1..20))
        };
        assert_eq!(self.both(|it| it.grant(terms.clone())), Ok(false));
        self.model.add_pot(terms, now, None);
        self.model.follow(self.model.today());
    }

    /// Does one thing at random to all three, and compares the answers.
    fn step(&mut self) {
        let (now, today) = (self.model.now, self.model.today());
        let units: u64 = self.random.random_range(0..12);
        let back_ms = self.random.random_range(0..2 * DAY) >> self.random.random_range(0..4);
        let at = now.minus(back_ms).max(self.model.days[0].start);
        let (day, room) = (self.model.day_of(at), self.model.room(today, now));
        let hold = self.random.random_range(0..self.model.holds.len().max(1));
        let held = self.model.holds.get(hold).map(|it| (it.id, it.is_open));
        match (self.random.random_range(0..32), held) {
            (0..3, _) => self.grant(),
            (3, _) => {
                let pot = self
                    .model
                    .pots
                    .iter_mut()
                    .filter(|it| it.from_day.is_none());
                if let Some(pot) = pot.rev().nth(units as usize % 3) {
                    pot.is_void = true;
                    let id = pot.terms.id.clone();
                    self.both(|it| it.void(&id));
                }
            }
            (4, _) => self.top_up(units),
            (5, _) if self.edits_limit => {
                self.model.days[today].limit = 2 * units;
                let text = PolicyText::from(self.model.policy());
                self.both(|scene| {
                    let (text, force) = (text.clone(), false);
                    scene.run(Command::SetPolicy { text, force }).unwrap();
                    scene.check(0)
                });
                self.model.follow(today);
            }
            (6..9, _) => {
                let uncharged = self.model.spend(day, at, units);
                assert_eq!(self.both(|it| it.record(units, at)), Ok(uncharged));
            }
            (9..11, _) => {
                let refunded = (0..units).filter_map(|_| self.model.unpay(day, |_| true));
                let refunded = refunded.count() as u64;
                self.model.follow(day);
                assert_eq!(self.both(|it| it.refund(units, Some(at))), refunded);
            }
            (11..16, _) => {
                let ttl_ms = *[MINUTE, HOUR, 20 * HOUR].choose(&mut self.random).unwrap();
                let id = self.scenes[0].reserving(0, 0).reserve.unwrap().id;
                let said = self.both(|it| it.ask(it.reserving(units, ttl_ms)));
                // An estimate of 0 needs room for one unit.
                assert_eq!(said == Said::Yes, units.max(1) <= room);
                if said == Said::Yes {
                    self.model.holds.push(Held {
                        id,
                        day: today,
                        payers: Vec::new(),
                        expires_at: now.plus(ttl_ms),
                        is_open: true,
                    });
                    self.model.resize(self.model.holds.len() - 1, units);
                }
            }
            (16..19, Some((id, true))) => {
                let fits = self.model.resize(hold, units);
                assert_eq!(self.both(|it| it.extend_to(id, units)), fits);
            }
            (19, Some((id, true))) => {
                self.model.confirm(hold, 0);
                self.model.holds.remove(hold);
                self.both(|it| it.release(id).unwrap());
            }
            (16..23, Some((id, _))) => {
                let uncharged = self.model.confirm(hold, units);
                self.model.holds.remove(hold);
                assert_eq!(self.both(|it| it.confirm_capped(id, units)), uncharged);
            }
            (23..25, _) => {
                let ms = self.model.next_change().since(now);
                self.wait(ms - units % 2);
            }
            (25..27, _) => self.wait(back_ms >> 6),
            (27..29, _) => self.wait(back_ms),
            _ => {
                assert_eq!(self.both(|it| it.check(units)) == Said::Yes, units <= room);
                if units <= room {
                    self.model.spend(today, now, units);
                }
            }
        }
    }

    fn compare_balances(&self) {
        let (model, now, usage) = (&self.model, self.model.now, self.scenes[0].usage("a"));
        let (level, today) = (usage.standing.level, &model.days[model.today()]);
        let grants = usage.wallet.map_or_else(Vec::new, |it| it.grants);
        let is_listed = |it: &&Pot| it.from_day.is_none() || now < it.terms.expires_at;
        for pot in model.pots.iter().filter(is_listed) {
            let id = &pot.terms.id;
            let grant = grants.iter().find(|it| it.terms.id == *id).unwrap();
            assert_eq!(
                (
                    &grant.terms,
                    grant.spent,
                    grant.reserved,
                    grant.remaining(now)
                ),
                (&pot.terms, pot.spent, pot.held, pot.left(now)),
            );
            // What is unused is left, expired or voided.
            let parts = grant.spent + grant.reserved + grant.unused();
            assert_eq!(parts, grant.terms.units, "{id}");
        }
        for listed in self.scenes[0].ledger.grants(None, now) {
            assert!(listed.grant.is_rollover() || grants.contains(&listed.grant));
        }
        let used = today.paid.len() as u64 + today.held.0;
        assert_eq!(
            (level.used, level.reserved, level.remaining),
            (used, today.held.0, Some(model.room(model.today(), now)))
        );
    }

    fn compare_history_and_restart(&mut self) {
        let days = self.model.days.iter().enumerate().map(|(day, it)| {
            let granted = self.model.granted(day);
            (it.start, [it.paid.len() as u64, it.held.0, granted])
        });
        let rows = self.scenes[0].rows().into_iter().map(|row| {
            let (period, granted) = (row.period, row.granted);
            (period.start, [period.confirmed, period.reserved, granted])
        });
        let is_used = |it: &(Time, [u64; 3])| it.1 != [0; 3];
        assert_eq!(
            Vec::from_iter(rows.filter(is_used)),
            Vec::from_iter(days.filter(is_used))
        );
        self.scenes[0].assert_journal_adds_up();
        self.scenes[1].ledger = reloaded(&self.scenes[1].ledger);
        self.both(|it| {
            let (ledger, tenant) = (
                &it.ledger,
                it.ledger.rules().tenant(Some(("account", "acme"))),
            );
            let sizes = (ledger.size(), ledger.held_by(tenant), ledger.records());
            (ledger.freeze().digest(), ledger.next_due(), sizes)
        });
    }
}

#[test]
fn grants_are_spent_as_the_model_spends_them_and_leave_nothing_behind() {
    let seeds = std::env::var("MODEL_SEEDS").map_or(48, |it| it.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut trial = Trial::new(seed);
        for _ in 0..150 {
            trial.step();
            trial.compare_balances();
            if trial.random.random_ratio(1, 30) {
                trial.compare_history_and_restart();
            }
        }
        trial.compare_history_and_restart();
        let [scene, restarted] = &mut trial.scenes;
        assert!(scene.appended == restarted.appended);
        let given = trial.model.pots.iter().filter(|it| it.from_day.is_none());
        given.for_each(|it| scene.void(&it.terms.id));
        let ledger = &scene.idle(900 * DAY).ledger;
        assert_eq!((ledger.size(), ledger.next_due()), (Size::ZERO, None));
        seen.extend(trial.model.seen);
    }
    assert_eq!(seen.len(), 5, "{seen:?}");
}
