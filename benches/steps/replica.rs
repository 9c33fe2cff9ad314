//! A ledger with one proposer, at a time that stands still so that no window ends.

use quorate::internals::{
    Batch, Command, Executed, Format, Incarnation, Keys, Ledger, Outcome, Proposal, ResolvedPart,
    ResolvedRequest, Time, Verdict,
};

pub const ME: Incarnation = Incarnation(1);
pub const NOW: Time = Time(1_780_000_000_000);

const POLICY: &str = r#"
[limits]
window = { kind = "rate", limit = 1_000_000_000_000, window = "60s", per = ["account"] }
quota = { kind = "quota", limit = 1_000_000_000_000, period = "month", per = ["account"] }
tight = { kind = "rate", limit = 1, window = "60s", per = ["account"] }

[operations]
window.limits = ["window"]
quota.limits = ["quota"]
both.limits = ["window", "quota"]
tight.limits = ["tight"]
"#;

pub struct Replica {
    pub ledger: Ledger,
    index: u64,
}

impl Replica {
    pub fn seeded() -> Replica {
        let mut replica = Replica {
            ledger: Ledger::default(),
            index: 0,
        };
        replica.apply(&mut batch([Command::Seed {
            policy: POLICY.to_owned().into(),
            salt: [0; 32],
        }]));
        replica
    }

    pub fn request(&self, operation: &str, account: usize) -> ResolvedRequest {
        let account = format!("account-{account:017}");
        ResolvedRequest {
            policy_version: self.ledger.policy_version(),
            first: ResolvedPart {
                operation: operation.into(),
                keys: Keys::new([("account", &*account)], Vec::new()),
                cost: 1,
                ..ResolvedPart::default()
            },
            ..ResolvedRequest::default()
        }
    }

    /// Numbers the batch anew, or the ledger would skip it as a copy.
    pub fn apply(&mut self, batch: &mut Batch) -> Vec<Executed> {
        self.index += 1;
        batch.proposals[0].sequence = self.index;
        let mut applied = self.ledger.apply(self.index, batch, ME);
        applied
            .answers
            .remove(0)
            .outcomes
            .expect("it has no deadline")
    }

    pub fn admit(&mut self, batch: &mut Batch) {
        for Executed { outcome, .. } in self.apply(batch) {
            let Outcome::Decision(decision) = outcome else {
                panic!("no decision: {outcome:?}");
            };
            assert!(matches!(decision.verdict, Verdict::Admitted(_)));
        }
    }
}

pub fn batch(commands: impl IntoIterator<Item = Command>) -> Batch {
    Batch {
        stamp: NOW.into(),
        format: Format::NEWEST,
        proposals: vec![Proposal {
            incarnation: ME,
            sequence: 0,
            deadline: Time::NEVER,
            commands: commands.into_iter().collect(),
        }],
        ..Batch::default()
    }
}
