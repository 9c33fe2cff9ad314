//! What the tests of metering do to a [`Scene`]. Its quota is the limit `a`.

use super::*;
use crate::policy::Allowance;

impl GrantTerms {
    /// From now on, for ever.
    pub fn of(id: &str, units: u64) -> GrantTerms {
        GrantTerms {
            id: id.into(),
            units,
            priority: 0,
            starts_at: None,
            expires_at: Time::NEVER,
            note: None,
        }
    }
}

impl Scene {
    /// Waits as an idle leader does, with an entry whenever something is due.
    pub fn idle(&mut self, ms: u64) -> &mut Scene {
        let until = self.now.plus(ms);
        while let Some(due) = self.ledger.next_due().filter(|due| *due <= until) {
            self.now = self.now.max(due);
            self.sweep();
        }
        self.now = until;
        self
    }

    /// Says whether it was a repeat.
    pub fn grant(&mut self, terms: GrantTerms) -> Result<bool, Rejection> {
        let (limit, keys) = ("a".to_owned(), self.request(0).first.keys);
        match self.run(Command::Grant { limit, keys, terms })? {
            Outcome::Granted(granted) => Ok(granted.replayed),
            other => panic!("not a grant: {other:?}"),
        }
    }

    pub fn give(&mut self, id: &str, units: u64, lasts_ms: Option<u64>) {
        let terms = GrantTerms {
            expires_at: lasts_ms.map_or(Time::NEVER, |ms| self.now.plus(ms)),
            ..GrantTerms::of(id, units)
        };
        assert_eq!(self.grant(terms), Ok(false));
    }

    pub fn void(&mut self, id: &str) {
        self.run(Command::Void(id.into())).unwrap();
    }

    /// What is spent, reserved and remaining of a grant, as the list has it.
    pub fn balance(&self, id: &str) -> [u64; 3] {
        let mut all = self.ledger.grants(None, self.now).map(|it| it.grant);
        let grant = all.find(|it| *it.terms.id == *id).unwrap();
        [grant.spent, grant.reserved, grant.remaining(self.now)]
    }

    pub fn remaining(&self) -> u64 {
        self.level("a").remaining.unwrap()
    }

    /// Gives what went uncharged.
    pub fn record(&mut self, cost: u64, at: Time) -> Result<u64, Rejection> {
        let request = ResolvedRequest {
            record: Some(Recording { at: Some(at) }),
            ..self.request(cost)
        };
        match self.decide(request)?.verdict {
            Verdict::Admitted(admission) => Ok(admission.uncharged.get("a").unwrap_or(0)),
            refused => panic!("{refused:?}"),
        }
    }

    /// Gives what went uncharged.
    pub fn confirm_capped(&mut self, id: ReservationId, units: u64) -> u64 {
        assert_eq!(self.confirm(id, units), Ok((State::Confirmed, units)));
        let settled = self.ledger.reservation(id).unwrap();
        settled.uncharged.get("a").unwrap_or(0)
    }

    /// Says whether the new total fits.
    pub fn extend_to(&mut self, id: ReservationId, units: u64) -> bool {
        let settlement = Settlement::Extend {
            ttl_ms: None,
            units: Some(units),
            amounts: Amounts::default(),
        };
        let outcome = self.run(Command::Settle(id, settlement)).unwrap();
        matches!(outcome, Outcome::Settled(_))
    }

    pub fn refund(&mut self, units: u64, at: Option<Time>) -> u64 {
        self.adjust(Adjustment::Refund { units, at }).unwrap()
    }

    /// For so many milliseconds, or with `None` removes it.
    pub fn set_override(&mut self, keys: &Keys, value: Option<(u64, u64)>) {
        let value = value.map(|(units, lasts_ms)| Override {
            allowance: Allowance::Exactly(units),
            expires_at: self.now.plus(lasts_ms),
        });
        let (limit, keys) = ("a".to_owned(), keys.clone());
        self.run(Command::SetOverride { limit, keys, value })
            .unwrap();
    }

    /// Oldest first.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.ledger.export("a", [None; 2], self.now).unwrap());
        rows.sort_by_key(|it| it.period.start);
        rows
    }

    /// All that the journal has gained.
    pub fn charges(&self) -> Vec<Charge> {
        let blocks = (self.appended.iter())
            .flat_map(|it| Block::find(&it.bytes).map(|place| &it.bytes[place]));
        let blocks = blocks.filter(|it| Block::open(it).unwrap().0.first < AUDIT_BASE);
        blocks.flat_map(|it| Block::read(it).unwrap().1).collect()
    }

    /// The journal must add up to what each period has confirmed, and have nothing else.
    pub fn assert_journal_adds_up(&self) {
        let mut charges = self.charges();
        for Row { period, .. } in self.rows() {
            let own = charges.extract_if(.., |it| period.start <= it.at && it.at < period.end);
            let sum: i64 = own.map(|it| it.quotas[0].1).sum();
            assert_eq!(sum, period.confirmed as i64, "{period:?}");
        }
        assert_eq!(charges, []);
    }
}
