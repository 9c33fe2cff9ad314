//! What a front end asks, and how that is resolved into what [`crate::burst`] and the ledger take:
//! bounds checked, defaults filled in, keys made canonical and secrets hashed.

use smallvec::SmallVec;

use super::idempotency::Retry;
use super::metering::Metering;
use crate::env::random;
use crate::ledger::{Keys, Ledger, ReservationId, Reserve, ResolvedPart, ResolvedRequest, Stated};
use crate::limiter::Error;
use crate::limiter::bounds::{count, in_range, ttl_ms};
use crate::limiter::keys::{is_counted_by, read_keys};
use crate::policy::{Kind, MAX_WAIT_MS, Operation};

/// A check or a reserve, from any front end. It borrows from the policy, and from the call.
#[derive(Default)]
pub struct Request<'policy, 'call> {
    /// They stand or fall together. A reservation or an idempotency key is for the first.
    pub parts: SmallVec<[Part<'policy>; 1]>,
    /// Those that the caller states, for all parts. Each must be valid, counted or not.
    pub keys: &'call [(String, String)],
    pub reserves: bool,
    /// By default, the first operation's.
    pub ttl_ms: Option<u64>,
    pub wait_ms: Option<u64>,
    pub retry: Retry<'call>,
    pub metering: Metering<'call>,
    /// Nobody would wait out a delay, so a limit that would set one refuses.
    pub is_immediate: bool,
}

/// One operation of a request.
pub struct Part<'policy> {
    pub operation: &'policy Operation,
    /// The keys in its path, headers or descriptor. Those that it does not count by are dropped unread.
    pub found: Vec<(String, String)>,
    pub cost: u64,
    pub size: Option<u64>,
    pub charging: Charging,
    /// It is another reading of the same path as the part before.
    pub is_reading: bool,
    /// A value for each of its rates with `from_request`: Envoy's `limit`.
    pub stated: Option<Stated>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Charging {
    Now,
    /// It must fit, and is not charged.
    DryRun,
    /// The same, and its caller will charge after the work: Envoy's `hits_addend` of 0.
    Probe,
    /// A cost that Envoy states, for work that is about to be done or has been.
    NowOrLate,
}

impl Part<'_> {
    pub fn reserves_at_gateway(&self) -> bool {
        self.operation.gateway_reserves && self.charging != Charging::Probe && !self.is_reading
    }
}

impl<'policy, 'call> Request<'policy, 'call> {
    /// A gateway passes an admitted request on at once.
    pub(super) fn of_gateway(
        parts: Vec<Part<'policy>>,
        request_id: &'call str,
    ) -> Result<Self, Error> {
        if parts.iter().skip(1).any(Part::reserves_at_gateway) {
            return Err(Error::Invalid("two descriptors name operations in `[gateway] reserve`, and a request has one reservation".to_owned()));
        }
        Ok(Request {
            reserves: parts.iter().any(Part::reserves_at_gateway),
            wait_ms: parts.iter().map(|part| part.operation.wait_ms).min(),
            is_immediate: true,
            metering: Metering {
                request_id,
                ..Metering::default()
            },
            parts: parts.into(),
            ..Request::default()
        })
    }

    /// Also gives how long it may wait for room.
    pub(in crate::limiter) fn resolve(
        &self,
        ledger: &Ledger,
    ) -> Result<(ResolvedRequest, u64), Error> {
        let [head, rest @ ..] = &self.parts[..] else {
            return Err(Error::Unmatched { is_refused: false });
        };
        let operations = self.parts.iter().map(|part| part.operation);
        self.metering.check(ledger, operations.clone())?;
        let first = self.resolve_part(ledger, head)?;
        let ttl_ms = ttl_ms(self.ttl_ms.unwrap_or(head.operation.ttl_ms))?;
        let wait_ms = self.wait_ms.unwrap_or(head.operation.wait_ms);
        let wait_ms = in_range("wait_ms", wait_ms, 0, MAX_WAIT_MS)?;
        let reserve = || {
            let tenant = ledger.rules().tenant(first.asker(ledger.rules()));
            let id = ReservationId::new(random::ulid().into(), tenant);
            Reserve { id, ttl_ms }
        };
        let others = rest.iter().map(|part| self.resolve_part(ledger, part));
        let request = ResolvedRequest {
            policy_version: ledger.policy_version(),
            reserve: self.reserves.then(reserve),
            idempotency: match self.retry.is_brief(ledger) && self.is_check_of_rates(ledger) {
                true => None,
                false => self.retry.resolve(
                    ledger,
                    head.operation,
                    self.keys,
                    &head.found,
                    first.cost,
                    &self.metering,
                )?,
            },
            others: others.collect::<Result<_, _>>()?,
            first,
            is_immediate: self.is_immediate,
            may_be_late: self.may_be_late(ledger, wait_ms),
            record: self.metering.record,
            reference: self.metering.reference(ledger, operations),
            ..ResolvedRequest::default()
        };
        // Each try of a queued late charge would count.
        let wait_ms = if request.may_be_late || request.record.is_some() {
            0
        } else {
            wait_ms
        };
        Ok((request, wait_ms))
    }

    /// For each part, all the keys that a ban could go by, whether a limit counts by them or not. A
    /// record is work that is done, and has none.
    pub(super) fn bannable_keys(&self, ledger: &Ledger) -> SmallVec<[Keys; 1]> {
        // No ban has a value that its key does not take.
        let is_valid = |pair: &&(String, String)| read_keys(ledger, &[], [*pair], false).is_ok();
        let keys = |part: &Part| {
            read_keys(ledger, self.keys, part.found.iter().filter(is_valid), false).ok()
        };
        let parts = self.parts.iter().filter(|_| self.metering.record.is_none());
        parts.filter_map(keys).collect()
    }

    /// Whether it states a cost for a limit that callers charge afterwards.
    pub(super) fn follows_probe(&self, ledger: &Ledger) -> bool {
        let stated = (self.parts.iter()).filter(|it| it.charging == Charging::NowOrLate);
        let mut limits = stated.flat_map(|it| &it.operation.limits);
        limits.any(|limit| ledger.is_probed(*limit))
    }

    /// Such a check has nothing to bill, and at worst a retry counts once more.
    fn is_check_of_rates(&self, ledger: &Ledger) -> bool {
        let limits = |part: &Part<'policy>| ledger.policy().limits_at(&part.operation.limits);
        let mut limits = self.parts.iter().flat_map(limits);
        !self.reserves
            && self.metering.record.is_none()
            && limits.all(|limit| matches!(limit.kind, Kind::Rate(_) | Kind::Size))
    }

    fn resolve_part(&self, ledger: &Ledger, part: &Part) -> Result<ResolvedPart, Error> {
        let is_counted = |name: &str| is_counted_by(ledger.policy(), &part.operation.limits, name);
        let found = part.found.iter().filter(|pair| is_counted(&pair.0));
        Ok(ResolvedPart {
            operation: part.operation.name.clone(),
            keys: read_keys(ledger, self.keys, found, false)?.only(is_counted),
            cost: count("cost", part.cost)?,
            size: part.size.map(|size| count("size", size)).transpose()?,
            dry_run: matches!(part.charging, Charging::DryRun | Charging::Probe),
            is_probe: part.charging == Charging::Probe,
            is_reading: part.is_reading,
            amounts: self.metering.amounts_for(ledger.policy(), part.operation)?,
            stated: self
                .metering
                .stated_for(ledger.policy(), part.operation, part.stated),
        })
    }

    /// Whether this could be the charge that a probe announced.
    fn may_be_late(&self, ledger: &Ledger, wait_ms: u64) -> bool {
        // An operation that reserves is never probed.
        if self.reserves {
            return false;
        }
        // This holds beside a `hits_addend` of 0 too: one of a late call's amounts may be nothing.
        if self.follows_probe(ledger) {
            return true;
        }
        // The replica may not show a limit's first probe yet, so the ledger has the last word.
        let has = |charging| self.parts.iter().any(|it| it.charging == charging);
        has(Charging::NowOrLate) && !has(Charging::Probe) && wait_ms == 0
    }
}
