//! An operator's change, together with its line in the audit trail.
//!
//! The line is made by the apply that makes the change. So there is one just if the change was made,
//! whatever becomes of a leader, a proposal or its caller. What changes nothing leaves none.

use std::sync::Arc;

use crate::ledger::{
    Action, Adjustment, Change, Command, Grant, Keys, Ledger, MemberStep, Outcome, PolicyEdit,
    Rejection, Time, Usage, Value, codec,
};
use crate::policy::ACCOUNT_KEY;

/// Two of these leave a block under half of what a peer is sent at once.
const MAX_VALUE_BYTES: usize = 192 << 10;
const MAX_INTENDED: usize = 64;

fn counter(usage: &Usage, moved: Option<(u64, Option<Time>)>) -> Value {
    let level = usage.standing.level;
    let (limit, used) = (level.allowance, level.used);
    Value::Counter { limit, used, moved }
}

impl Ledger {
    pub(super) fn audit_change(
        &mut self,
        by: &Arc<str>,
        action: Action,
        (name, keys): (&str, &Keys),
        values: [Option<Value>; 2],
    ) {
        let subject = keys.get(ACCOUNT_KEY).map(|id| self.subject(id));
        if let Some(subject) = &subject {
            (self.erasures.done).edit(subject, |it| it.as_mut().map(|it| it.is_used_again = true));
        }
        let bounded = |value: Value| match codec::encode(&value).len() <= MAX_VALUE_BYTES {
            true => value,
            false => Value::TooLarge,
        };
        self.changes.push(Change {
            action,
            at: self.stamp.now,
            by: by.clone(),
            subject,
            name: name.into(),
            keys: Keys::of_pairs(&keys.pairs),
            credentials: keys.credentials(self.policy()),
            values: values.map(|it| it.map(bounded)),
        });
    }

    pub(super) fn set_policy_by(
        &mut self,
        by: &Arc<str>,
        edit: &PolicyEdit,
        command: &Command,
    ) -> Result<Outcome, Rejection> {
        if edit.replaces != self.policy_version {
            return Err(Rejection::Outdated);
        }
        let (new, force) = self.policy_of(command)?;
        if new.text.hash == self.policy().text.hash {
            return Ok(Outcome::PolicySet(
                self.policy().clone(),
                self.policy_version,
            ));
        }
        let value = |ledger: &Ledger, side: usize| {
            ledger.versions.iter().next().map(|it| Value::Policy {
                version: it.version,
                hash: it.text.hash,
                settings: edit.settings.as_ref().map(|it| it[side].clone()),
            })
        };
        let before = value(self, 0);
        let outcome = self.set_policy(&new, force, Some(by))?;
        let (target, values) = (("policy", &Keys::default()), [before, value(self, 1)]);
        self.audit_change(by, Action::SetPolicy, target, values);
        Ok(outcome)
    }

    /// Has `execute` carry out any other command, and notes what that has changed.
    pub(super) fn audited(
        &mut self,
        by: &Arc<str>,
        command: &Command,
        execute: impl FnOnce(&mut Ledger) -> Result<Outcome, Rejection>,
    ) -> Result<Outcome, Rejection> {
        let (now, usage) = (self.stamp.now, self.usage_before(command));
        let outcome = execute(self)?;
        match (command, &outcome) {
            (Command::SetAccount { id, .. }, Outcome::AccountSet(old))
                if old.as_ref() != self.account(id) =>
            {
                let values = [old.clone(), self.account(id).cloned()];
                let action = match values[1] {
                    Some(_) => Action::SetAccount,
                    None => Action::DeleteAccount,
                };
                let keys = Keys::new([(ACCOUNT_KEY, &**id)], Vec::new());
                let values = values.map(|it| it.map(Value::Account));
                self.audit_change(by, action, ("", &keys), values);
            }
            (
                Command::Adjust {
                    keys, adjustment, ..
                },
                Outcome::Adjusted(adjusted),
            ) if !adjusted.replayed => {
                let (action, at) = match *adjustment {
                    Adjustment::Refund { at, .. } => (Action::Refund, at),
                    Adjustment::TopUp { .. } => (Action::TopUp, None),
                    Adjustment::Reset => (Action::Reset, None),
                    Adjustment::Import { .. } => (Action::Import, None),
                };
                let (before, after) = (usage.map(|it| counter(&it, None)), &adjusted.usage);
                let has_moved = action != Action::Import && adjusted.units > 0;
                if has_moved || before != Some(counter(after, None)) {
                    let limit = &after.policy.limits[after.standing.limit];
                    let own = Keys::of_counter(limit, &after.standing.key);
                    let is_kept = |name: &str| name == ACCOUNT_KEY || own.get(name).is_some();
                    let values = [before, Some(counter(after, Some((adjusted.units, at))))];
                    let target = (&*limit.name, &keys.clone().only(is_kept));
                    self.audit_change(by, action, target, values);
                }
            }
            (Command::Grant { keys, .. }, Outcome::Granted(it)) if !it.replayed => {
                let values = [None, Some(Value::Grant(it.grant.clone()))];
                self.audit_change(by, Action::Grant, (&it.limit, keys), values);
            }
            (Command::Void(_), Outcome::Granted(it))
                if it.grant.voided_at == Some(now) && !it.replayed =>
            {
                let before = Grant {
                    voided_at: None,
                    ..it.grant.clone()
                };
                let values = [before, it.grant.clone()].map(|it| Some(Value::Grant(it)));
                self.audit_change(by, Action::Void, (&it.limit, &it.keys), values);
            }
            (Command::SetOverride { limit, keys, value }, Outcome::OverrideSet(_, old))
                if old != value =>
            {
                let action = value.map_or(Action::DeleteOverride, |_| Action::SetOverride);
                let values = [old, value].map(|it| it.map(Value::Override));
                self.audit_change(by, action, (limit, keys), values);
            }
            _ => {}
        }
        Ok(outcome)
    }

    fn usage_before(&self, command: &Command) -> Option<Usage> {
        match command {
            Command::Adjust { limit, keys, .. } => self.usage(limit, keys, self.stamp.now).ok(),
            _ => None,
        }
    }

    pub(super) fn note_members(&mut self, step: &MemberStep) -> Result<Outcome, Rejection> {
        let intended = &mut self.trail.intended;
        match step {
            MemberStep::Intend(_) if intended.len() >= MAX_INTENDED => return Err(Rejection::Busy),
            MemberStep::Intend(change) => intended.push((self.stamp.now, (**change).clone())),
            MemberStep::Conclude(id, after) => {
                let found = intended.iter().position(|it| it.1.id == *id);
                let change = found.map(|index| intended.remove(index).1);
                if let Some((change, after)) = change.zip(after.clone()) {
                    // A call that was cut off and made again is one change.
                    intended
                        .retain(|it| (it.1.action, &it.1.name) != (change.action, &change.name));
                    let values = [change.before, after].map(|it| Some(Value::Members(it)));
                    let target = (&*change.name, &Keys::default());
                    self.audit_change(&change.by, change.action, target, values);
                }
            }
        }
        Ok(Outcome::Done)
    }
}
