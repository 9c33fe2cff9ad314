//! How nodes may admit with no message, and why no limit is then exceeded.
//!
//! Every node is a *holder*. Of each counter of a rate, even one that does not exist yet, it has a
//! *share*: it may have admitted that many units that its replica does not show. It reports them, and
//! once it sees the report applied its share is whole again. A hot counter lends a holder a *slice*,
//! which is a larger share. Near its limit a counter is *closed*: all shares are recalled.
//! [`super::value::terms`] has the sizes, and [`crate::burst`] the holder's side.
//!
//! 1. **Nothing is admitted, by a node or by the ledger, unless it would fit with all the other shares
//!    spent in full.** Of all admissions, take the one that was decided on the latest state. Whatever
//!    that state does not show was admitted on an earlier one, within a share. So it left room for
//!    everything. This needs only that use is a sum, and so holds for every algorithm.
//! 2. **A share grows at once, and shrinks only when its holder has answered.** Recalls are numbered. A
//!    report names the last that its sender had seen, and holds all that it admitted before. A holder
//!    reads its share from its replica at every spend, so no lost message can hide a recall.
//! 3. **A report is taken once, with its times.** Where they leave a doubt, or it comes late, it is
//!    counted later than it happened, which can only refuse more.
//! 4. **A holder that does not answer is revoked**, and its shares are left unused. They are free again
//!    when it does answer, or when its quorum proof has lapsed and a window has passed. A bucket never
//!    forgets a debt that it has not refilled, so it is charged for them.
//! 5. **A holder is one incarnation.** What is not reported yet is only in its memory.
//!
//! | module | job |
//! |---|---|
//! | [`shares`] | What the holders have of one counter |
//! | [`loans`] | Closing a counter, lending slices, and ending both |
//! | [`reports`] | Counting what was admitted |
//! | [`lowering`] | Changes of policy or account that make shares smaller |
//! | [`format_1`] | The slices of format 1 |

mod format_1;
mod loans;
mod lowering;
mod reports;
mod shares;

pub use self::reports::REPORT_GRACE_MS;
