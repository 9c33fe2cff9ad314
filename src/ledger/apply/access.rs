//! Issuing and revoking tokens, and making and lifting bans.

use std::sync::Arc;

use crate::ledger::{
    Action, Ban, IssuedToken, Keys, Ledger, Outcome, Rejection, Time, TokenHash, Value,
};

const MAX_TOKENS: usize = 10_000;

impl Ledger {
    /// Makes the command's answer wait until every node goes by it.
    pub(super) fn tell_holders(&mut self) {
        if !self.holders().is_empty() {
            self.lending.holders.recall(self.stamp.now);
        }
    }

    pub(super) fn issue_token(
        &mut self,
        hash: TokenHash,
        token: &IssuedToken,
    ) -> Result<Outcome, Rejection> {
        let created_at = self.stamp.now;
        if self.tokens.by_name.get(&token.name).is_some() {
            return Err(Rejection::TokenExists);
        } else if self.tokens.by_name.len() >= MAX_TOKENS {
            return Err(Rejection::TooManyTokens);
        } else if token.expires_at <= created_at {
            return Err(Rejection::AlreadyExpired);
        }
        let token = Arc::new(IssuedToken {
            created_at,
            ..token.clone()
        });
        self.tokens.insert(hash, token.clone());
        let values = [None, Some(Value::Token(token.clone()))];
        let target = (&*token.name, &Keys::default());
        self.audit_change(&token.created_by, Action::IssueToken, target, values);
        self.tell_holders();
        Ok(Outcome::Token(token))
    }

    pub(super) fn revoke_token(
        &mut self,
        by: &Arc<str>,
        name: &Arc<str>,
    ) -> Result<Outcome, Rejection> {
        let token = self.tokens.remove(name).ok_or(Rejection::UnknownToken)?;
        let values = [Some(Value::Token(token.clone())), None];
        self.audit_change(by, Action::RevokeToken, (name, &Keys::default()), values);
        self.tell_holders();
        Ok(Outcome::Token(token))
    }

    pub(super) fn set_ban(
        &mut self,
        by: &Arc<str>,
        keys: &Keys,
        terms: Option<&(Option<u64>, Option<Arc<str>>)>,
    ) -> Result<Outcome, Rejection> {
        let now = self.stamp.now;
        let stored = self.bans.table.get(&keys.pairs);
        let old = stored.filter(|it| now < it.expires_at).cloned();
        let new = terms.map(|(ttl_ms, note)| Ban {
            created_at: now,
            expires_at: ttl_ms.map_or(Time::NEVER, |it| now.plus(it)),
            note: note.clone(),
        });
        // A repeat changes nothing.
        let is_same = |it: &Ban| {
            (old.iter()).any(|old| (old.expires_at, &old.note) == (it.expires_at, &it.note))
        };
        let new = if new.as_ref().is_some_and(is_same) {
            old.clone()
        } else {
            new
        };
        let ban = new.clone().or(old.clone()).ok_or(Rejection::UnknownBan)?;
        if !self.bans.has_room_for(&keys.pairs) {
            return Err(Rejection::TooManyBanShapes);
        }
        if new != old {
            let action = terms.map_or(Action::LiftBan, |_| Action::Ban);
            self.bans.set(&keys.pairs, new.clone());
            let values = [old, new].map(|it| it.map(Value::Ban));
            self.audit_change(by, action, ("", keys), values);
            self.tell_holders();
        }
        Ok(Outcome::Ban(ban))
    }
}
