//! Tokens and bans.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::Admin;
use super::grants::{end, has_all};
use crate::env::courtesy::throttled;
use crate::env::random;
use crate::ledger::{Ban, Command, IssuedToken, Keys, Outcome, Place, Rejection, Time, operation};
use crate::limiter::Error;
use crate::limiter::bounds::{in_range, label, short_text};
use crate::limiter::handle::{deadline, unexpected};
use crate::limiter::keys::{is_counted_by, read_keys};
use crate::limiter::read::{Page, tie_break};
use crate::policy::{Policy, closest};
use crate::wire::{self, BanBody, MAX_BAN_MS, Role, TOKEN_PREFIX, TokenBody};

const MAX_NAME_BYTES: usize = 64;
const MAX_OPERATIONS: usize = 256;
/// In the audit trail, these stand for callers that have no issued token.
const RESERVED_NAMES: [&str; 2] = ["anonymous", "certificate"];

fn read_name(name: &str) -> Result<Arc<str>, Error> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.@".contains(it);
    let fault = if name.len() > MAX_NAME_BYTES
        || !name.starts_with(|it: char| it.is_ascii_alphanumeric())
        || !name.chars().all(is_allowed)
    {
        format!(
            "must be 1 to {MAX_NAME_BYTES} letters, digits and `-_.@`, the first a letter or a digit"
        )
    } else if RESERVED_NAMES.contains(&name) {
        format!("`{name}` stands for other callers in the audit trail")
    } else {
        return Ok(name.into());
    };
    Err(Error::Invalid(format!("name: {fault}")))
}

fn read_operations(
    policy: &Policy,
    role: Role,
    names: &[String],
) -> Result<Box<[Arc<str>]>, Error> {
    let fault = if role != Role::Check {
        "only a check token takes them".to_owned()
    } else if !(1..=MAX_OPERATIONS).contains(&names.len()) {
        format!("must have 1 to {MAX_OPERATIONS} names; leave it out to allow all")
    } else {
        let known = |name| {
            Ok(operation(policy, short_text("operations", name)?)?
                .name
                .clone())
        };
        let names: Result<BTreeSet<_>, Error> = names.iter().map(|it| known(it)).collect();
        return Ok(names?.into_iter().collect());
    };
    Err(Error::Invalid(format!("operations: {fault}")))
}

/// A ban may have a key that the policy does not name, but a misspelt secret would be stored as it is.
fn check_spelling(policy: &Policy, keys: &Keys) -> Result<(), Error> {
    let all = Vec::from_iter(0..policy.limits.len());
    let is_known =
        |name: &str| is_counted_by(policy, &all, name) || policy.key_rules().any(|it| it.0 == name);
    for (name, _) in keys.iter().filter(|it| !is_known(it.0)) {
        let hidden = policy
            .key_rules()
            .filter(|it| it.1.secret || it.1.is_sealed);
        if let Some(meant) = closest(name, hidden.map(|it| it.0)) {
            let message =
                format!("keys.{name}: the policy has no such key; did you mean {meant:?}?");
            return Err(Error::Invalid(message));
        }
    }
    Ok(())
}

impl Admin {
    /// Also gives its secret, which nothing keeps.
    pub async fn issue_token(
        &self,
        body: TokenBody,
        by: &str,
    ) -> Result<(Arc<IssuedToken>, String, Place), Error> {
        let (name, expires_at) = (read_name(&body.name)?, end(&body.expires_at)?);
        self.ledger.catch_up(deadline()).await?;
        self.ledger.require_metering("an issued token")?;
        let policy = self.ledger.read()?.policy().clone();
        let operations = body
            .operations
            .map(|it| read_operations(&policy, body.role, &it));
        let token = IssuedToken {
            name,
            role: body.role,
            operations: operations.transpose()?,
            created_at: Time(0),
            created_by: by.into(),
            expires_at,
        };
        let secret =
            TOKEN_PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(random::draw::<[u8; 32]>());
        let command = Command::IssueToken(blake3::hash(secret.as_bytes()).into(), token.into());
        let (token, place) = self.submit_token(command).await?;
        Ok((token, secret, place))
    }

    pub async fn revoke_token(
        &self,
        name: &str,
        by: &str,
    ) -> Result<(Arc<IssuedToken>, Place), Error> {
        self.ledger.require_metering("an issued token")?;
        let name = read_name(name).map_err(|_| Rejection::UnknownToken)?;
        let by = by.into();
        self.submit_token(Command::RevokeToken { by, name }).await
    }

    async fn submit_token(&self, command: Command) -> Result<(Arc<IssuedToken>, Place), Error> {
        match self.ledger.submit(command, deadline()).await? {
            (Outcome::Token(token), place) => Ok((token, place)),
            (other, _) => unexpected(&other),
        }
    }

    /// By name.
    pub async fn tokens(&self) -> Result<Vec<Arc<IssuedToken>>, Error> {
        self.ledger.catch_up(deadline()).await?;
        let mut tokens = self.ledger.read()?.tokens().all();
        tokens.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }

    pub async fn ban(&self, body: BanBody, by: &str) -> Result<(Keys, Ban, Place), Error> {
        let ttl_ms = body.ttl_ms.map(|it| in_range("ttl_ms", it, 1, MAX_BAN_MS));
        let note = body.note.map(|it| label("note", &it).map(Arc::from));
        let terms = (ttl_ms.transpose()?, note.transpose()?);
        self.set_ban(&body.keys, Some(terms), by).await
    }

    pub async fn lift_ban(&self, keys: &wire::Keys, by: &str) -> Result<(Keys, Ban, Place), Error> {
        self.set_ban(keys, None, by).await
    }

    async fn set_ban(
        &self,
        keys: &wire::Keys,
        terms: Option<(Option<u64>, Option<Arc<str>>)>,
        by: &str,
    ) -> Result<(Keys, Ban, Place), Error> {
        if keys.0.is_empty() {
            let message = "keys: give at least one, since every request has all of none";
            return Err(Error::Invalid(message.to_owned()));
        }
        self.ledger.catch_up(deadline()).await?;
        self.ledger.require_metering("a ban")?;
        let keys = read_keys(&*self.ledger.read()?, &keys.0, &[], true)?;
        if terms.is_some() {
            check_spelling(self.ledger.read()?.policy(), &keys)?;
        }
        let command = Command::SetBan {
            by: by.into(),
            keys: keys.clone(),
            terms,
        };
        match self.ledger.submit(command, deadline()).await? {
            (Outcome::Ban(ban), place) => Ok((keys, ban, place)),
            (other, _) => unexpected(&other),
        }
    }

    /// Oldest first: those that have these keys.
    pub async fn bans(
        &self,
        keys: &wire::Keys,
        cursor: Option<u128>,
        size: usize,
    ) -> Result<Page<(Keys, Ban)>, Error> {
        let now = self.ledger.catch_up(deadline()).await?;
        let (all, wanted) = {
            let ledger = self.ledger.read()?;
            (
                ledger.bans().view(),
                read_keys(&ledger, &keys.0, &[], true)?,
            )
        };
        let scan = self.ledger.scan(move || {
            let live = throttled(all.iter()).filter(|it| now < it.1.expires_at);
            let placed = live.map(|(pairs, ban)| {
                let order = u128::from(ban.created_at.0) << 64 | u128::from(tie_break(pairs));
                (order, (Keys::of_pairs(pairs), ban.clone()))
            });
            Page::of(placed.filter(|it| has_all(&it.1.0, &wanted)), cursor, size)
        });
        scan.await
    }
}
