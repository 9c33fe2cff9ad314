//! A change of the membership, and its line in the audit trail.

use super::Admin;
use crate::consensus::{Change, ChangeResult};
use crate::env::random;
use crate::ledger::{Action, Command, MemberChange, MemberStep, Members};
use crate::limiter::Error;
use crate::limiter::bounds::short_text;
use crate::limiter::handle::deadline;

/// A change gives up after 15 s, and its last call to the leader 10 s later.
const ABANDONED_MS: u64 = 30_000;

fn has_happened(change: &MemberChange, now: &Members) -> bool {
    let (before, name) = (&change.before, &*change.name);
    match change.action {
        Action::PassLead => {
            before.leader != now.leader && (name.is_empty() || now.leader.as_deref() == Some(name))
        }
        _ => before.nodes.get(name) != now.nodes.get(name),
    }
}

impl Admin {
    pub async fn change_members(&self, change: Change, by: &str) -> Result<ChangeResult, Error> {
        let consensus = &self.ledger.consensus;
        self.ledger.readiness()?;
        if !self.ledger.read()?.format().audits() {
            return Ok(consensus.change(change).await?);
        }
        let (action, name) = match &change {
            Change::Add {
                name,
                may_replace: true,
                ..
            } => (Action::ReplaceMember, &**name),
            Change::Add { name, .. } => (Action::AddMember, &**name),
            Change::Remove(name) => (Action::RemoveMember, &**name),
            Change::Transfer(name) => (Action::PassLead, name.as_deref().unwrap_or_default()),
        };
        self.ledger.catch_up(deadline()).await?;
        let intended = MemberChange {
            id: random::draw(),
            by: by.into(),
            action,
            name: short_text("name", name)?.into(),
            before: consensus.members(),
        };
        let intend = Command::Members(MemberStep::Intend(intended.clone().into()));
        self.ledger.submit(intend, deadline()).await?;
        let result = consensus.change(change).await?;
        let now = consensus.members();
        let has_changed = match result {
            // A node may hear of its own removal before its log shows it.
            Ok(true) if action == Action::RemoveMember => true,
            // After a retry, the leader says that it has changed what may have been so already.
            Ok(changed) => changed && has_happened(&intended, &now),
            // A replacement that fails may have removed the old member.
            Err(_) => action == Action::ReplaceMember && has_happened(&intended, &now),
        };
        let conclude = MemberStep::Conclude(intended.id, has_changed.then_some(now));
        // If this fails, the leader concludes it.
        (self
            .ledger
            .submit(Command::Members(conclude), deadline())
            .await)
            .ok();
        Ok(result)
    }

    /// For the nodes that could not, as they died, lost their caller or removed themselves.
    pub(super) async fn conclude_member_changes(&self) -> Result<(), Error> {
        let (intended, now) = {
            let (ledger, now) = self.ledger.proven()?;
            (ledger.member_changes().to_vec(), now.earliest)
        };
        for (begun_at, change) in intended {
            let members = self.ledger.consensus.members();
            let has_changed = has_happened(&change, &members);
            // A replacement is half done while the name is missing.
            let is_over = has_changed
                && (change.action != Action::ReplaceMember
                    || members.nodes.contains_key(&*change.name));
            // The node that asked knows better, and has a moment to say.
            let wait_ms = if is_over { 3000 } else { ABANDONED_MS };
            if now.since(begun_at) >= wait_ms {
                let conclude = MemberStep::Conclude(change.id, has_changed.then_some(members));
                (self.ledger.submit(Command::Members(conclude), deadline())).await?;
            }
        }
        Ok(())
    }
}
