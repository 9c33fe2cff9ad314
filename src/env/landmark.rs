//! Points in the code that are rarely reached, or where a crash is worth aiming at.
//!
//! The simulator counts them, and says which a sweep never reached. Elsewhere they do nothing.

use super::world::simulated;

pub fn reached(landmark: &'static str) {
    if let Some(world) = simulated() {
        world.reached(landmark);
    }
}

pub const VOTE_CAST: &str = "a vote was stored";
pub const LOG_TRUNCATED: &str = "entries gave way to a new leader's";
pub const SEGMENT_TURNED: &str = "the log went on in a new segment";
pub const ENTRY_IN_PARTS: &str = "an entry went on in a further part";
pub const ENTRY_CUT_SHORT: &str = "a start dropped an entry that was cut short";
pub const LEFT_OVER_REMOVED: &str = "a start removed an unfinished or replaced folder";
pub const CHECKPOINT_BEGUN: &str = "a checkpoint was begun";
pub const SNAPSHOT_INSTALLED: &str = "a snapshot was installed";
pub const SNAPSHOT_OVER_PROPOSAL: &str = "a snapshot came over a held proposal";
pub const DUPLICATE_DROPPED: &str = "the ledger dropped a duplicate proposal";
pub const PROPOSAL_PASSED_OVER: &str = "a proposal was passed over, and its commands queued again";
pub const SHARES_RECALLED: &str = "shares were recalled";
pub const SHARE_LOST: &str = "a request was kept from the share of a holder that did not answer";
pub const LOST_SHARE_CHARGED: &str = "a bucket was charged for a lost holder's share";
pub const LOST_HOLDER_RETURNED: &str = "a holder reported after it had been given up";
pub const REPORT_DROPPED: &str = "the ledger dropped a report that was repeated or out of turn";
pub const HEARTBEAT_ANSWERED_EARLY: &str = "a heartbeat was answered ahead of a slow disk";
pub const LEADER_MUTED: &str = "a leader with no majority held its heartbeats back";
pub const LEAD_PASSED_ON: &str = "a leader passed the lead on";
pub const FORMAT_MOVED: &str = "a replica applied the move to a newer format";
pub const JOURNAL_SEALED: &str = "a segment of the journal was closed and indexed";
pub const JOURNAL_FETCHED: &str = "a hole in the journal was filled from a peer";
pub const JOURNAL_TORN: &str = "a segment of the journal was found torn";
pub const JOURNAL_DISTRUSTED: &str = "a segment of the journal did not match its index";

pub const ALL: &[&str] = &[
    VOTE_CAST,
    LOG_TRUNCATED,
    SEGMENT_TURNED,
    ENTRY_IN_PARTS,
    ENTRY_CUT_SHORT,
    LEFT_OVER_REMOVED,
    CHECKPOINT_BEGUN,
    SNAPSHOT_INSTALLED,
    SNAPSHOT_OVER_PROPOSAL,
    DUPLICATE_DROPPED,
    PROPOSAL_PASSED_OVER,
    SHARES_RECALLED,
    SHARE_LOST,
    LOST_SHARE_CHARGED,
    LOST_HOLDER_RETURNED,
    REPORT_DROPPED,
    HEARTBEAT_ANSWERED_EARLY,
    LEADER_MUTED,
    LEAD_PASSED_ON,
    FORMAT_MOVED,
    JOURNAL_SEALED,
    JOURNAL_FETCHED,
    JOURNAL_TORN,
    JOURNAL_DISTRUSTED,
];
