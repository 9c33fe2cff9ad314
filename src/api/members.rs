//! The membership and the lead.

use axum::Extension;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::access::Detail;
use super::{Failure, Shared, json};
use crate::consensus::{self, Cause, Change, Objection};
use crate::ledger::Format;
use crate::limiter::Limiter;
use crate::wire::{self, AddBody, LeaderBody, ReplaceBody, names};

pub fn describe(status: &consensus::Status) -> Vec<wire::Member> {
    let members = status.members.iter().cloned().map(|member| wire::Member {
        name: member.name,
        address: member.address,
        voter: member.voter,
        reachable: member.reachable,
        lag: member.lag,
        newest_format: member.build.as_ref().map(|it| it.newest_format.0),
        hold_format: member.build.as_ref().and_then(|it| Some(it.hold_format?.0)),
        version: member.build.map(|it| it.version),
    });
    members.collect()
}

pub fn format(status: &consensus::Status) -> wire::Format {
    wire::Format {
        active: status.format.0,
        newest: Format::NEWEST.0,
        held_by: status.holders().map(|it| it.name.clone()).collect(),
    }
}

fn members(limiter: &Limiter, changed: Option<bool>) -> Response {
    let status = limiter.status().cluster;
    json::answer(&wire::Members {
        changed,
        members: describe(&status),
        leader: status.leader,
    })
}

pub async fn list(State(limiter): Shared) -> Response {
    members(&limiter, None)
}

pub async fn add(State(limiter): Shared, body: Body) -> Result<Response, Failure> {
    let AddBody { name, address } = json::read(body).await?;
    change(&limiter, addition(&name, address, false)?).await
}

pub async fn replace(
    State(limiter): Shared,
    name: Result<Path<String>, PathRejection>,
    body: Body,
) -> Result<Response, Failure> {
    let ReplaceBody { address } = json::read(body).await?;
    change(&limiter, addition(&name?.0, address, true)?).await
}

pub async fn remove(
    State(limiter): Shared,
    name: Result<Path<String>, PathRejection>,
) -> Result<Response, Failure> {
    change(&limiter, Change::Remove(name?.0)).await
}

pub async fn transfer(State(limiter): Shared, body: Body) -> Result<Response, Failure> {
    let LeaderBody { name } = json::read(body).await?;
    change(&limiter, Change::Transfer(name)).await
}

fn addition(name: &str, address: Option<String>, may_replace: bool) -> Result<Change, Failure> {
    let address = address.as_deref().map(names::address).transpose();
    Ok(Change::Add {
        name: names::node(name).map_err(|why| Failure::invalid(format!("name: {why}")))?,
        address: address.map_err(|why| Failure::invalid(format!("address: {why}")))?,
        may_replace,
    })
}

async fn change(limiter: &Limiter, change: Change) -> Result<Response, Failure> {
    let detail = Extension(Detail(match &change {
        Change::Add {
            name,
            address: Some(address),
            ..
        } => format!("{name}={address}"),
        Change::Add { name, .. } | Change::Remove(name) | Change::Transfer(Some(name)) => {
            name.clone()
        }
        Change::Transfer(None) => "to any voter".to_owned(),
    }));
    let changed = limiter.admin.change_members(change).await??;
    Ok((detail, members(limiter, Some(changed))).into_response())
}

impl From<Objection> for Failure {
    fn from(objection: Objection) -> Failure {
        let (status, code) = match objection.cause {
            Cause::UnknownMember => (StatusCode::NOT_FOUND, "unknown_member"),
            Cause::NameTaken => (StatusCode::CONFLICT, "name_taken"),
            Cause::NodeUnreachable => (StatusCode::CONFLICT, "node_unreachable"),
            Cause::Unsuitable => (StatusCode::CONFLICT, "node_unsuitable"),
            Cause::WouldLoseQuorum => (StatusCode::CONFLICT, "would_lose_quorum"),
        };
        Failure::new(status, code, objection)
    }
}
