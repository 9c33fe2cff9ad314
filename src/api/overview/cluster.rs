//! `GET /v1/overview`: every member's role, lag and traffic, from any node.

use std::ops::Range;

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use utoipa::ToSchema;

use crate::api::{Failure, Shared, json, members, text};
use crate::consensus::Traffic;
use crate::ledger::Time;
use crate::limiter::TRAFFIC_SECONDS;
use crate::wire;

/// Less than the nodes keep, since a survey is shared for a while and their clocks differ a little.
const SECONDS: u64 = TRAFFIC_SECONDS - 10;

/// The whole cluster, as far as one node can reach it.
#[derive(Serialize, ToSchema)]
pub struct Overview {
    /// The node that answers.
    node: String,
    /// Cluster time or, without a quorum, this node's clock.
    at: String,
    /// Null unless a member that answered leads, with a quorum.
    #[schema(required)]
    leader: Option<String>,
    /// When the first second of each member's `admitted` and `refused` began.
    traffic_from: String,
    members: Vec<OverviewMember>,
    format: wire::Format,
}

#[derive(Serialize, ToSchema)]
pub struct OverviewMember {
    name: String,
    /// Where its peers reach it.
    address: String,
    voter: bool,
    /// Of its build, once it has been heard from.
    #[schema(required)]
    version: Option<String>,
    /// The newest that its build knows.
    #[schema(required)]
    newest_format: Option<u32>,
    /// Entries behind the leader. Null when there is no `leader`.
    #[schema(required)]
    lag: Option<u64>,
    /// Null if it did not answer in time.
    #[schema(required)]
    report: Option<MemberReport>,
}

/// What a member says of itself.
#[derive(Serialize, ToSchema)]
pub struct MemberReport {
    #[schema(example = "follower")]
    role: String,
    has_quorum: bool,
    term: u64,
    applied_index: u64,
    /// Requests in each whole second since `traffic_from`, dry runs aside. A restart zeroes them.
    admitted: Vec<u32>,
    refused: Vec<u32>,
}

pub async fn cluster(State(limiter): Shared) -> Result<Response, Failure> {
    let survey = limiter.overview.survey().await?;
    let leader = survey.leader();
    let now = survey.at.0 / 1000;
    let seconds = now.saturating_sub(SECONDS)..now;
    let members = survey.status.members.iter().map(|member| OverviewMember {
        name: member.name.clone(),
        address: member.address.clone(),
        voter: member.voter,
        version: member.build.as_ref().map(|it| it.version.clone()),
        newest_format: member.build.as_ref().map(|it| it.newest_format.0),
        lag: leader.and_then(|(_, node)| node.lags.get(&member.name).copied()),
        report: (survey.nodes.get(&member.name)).map(|node| MemberReport {
            role: node.role.clone(),
            has_quorum: node.has_proof,
            term: node.term,
            applied_index: node.applied_index,
            admitted: series(&node.traffic, seconds.clone(), 0),
            refused: series(&node.traffic, seconds.clone(), 1),
        }),
    });
    Ok(json::answer(&Overview {
        node: survey.status.node.clone(),
        at: text::instant(survey.at),
        leader: leader.map(|(name, _)| name.clone()),
        traffic_from: text::instant(Time(seconds.start * 1000)),
        members: members.collect(),
        format: members::format(&survey.status),
    }))
}

fn series(traffic: &Traffic, seconds: Range<u64>, outcome: usize) -> Vec<u32> {
    let count = |second| traffic.get(&second).map_or(0, |counts| counts[outcome]);
    seconds.map(count).collect()
}
