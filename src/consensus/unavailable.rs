//! Why the cluster gave no answer. Whether a retry is safe depends on which.

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("no quorum could be reached in time; nothing was applied")]
    NoQuorum,
    #[error("too many commands are waiting; nothing was applied")]
    Overloaded,
    #[error("no answer came in time; the command may have been applied")]
    Unknown,
}
