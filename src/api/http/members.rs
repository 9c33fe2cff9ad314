//! The membership and the lead.

use axum::Extension;
use serde_json::json;

use crate::api::access::Role::{Admin, Read};
use crate::api::access::Token;
use crate::api::failure::Failure;
use crate::api::json::{Json, merge};
use crate::api::route::{Body, Reply, Route, Segment, Shared, examples, schemas};
use crate::consensus::{self, Change};
use crate::ledger::Format;
use crate::limiter::Limiter;
use crate::wire::{self, AddBody, Code::*, LeaderBody, Members, ReplaceBody, names};

pub fn routes() -> Vec<Route> {
    let (address, members) = ("127.0.0.1:7503", examples::members());
    let changes = [
        Route::new(Admin, "POST /v1/members", add_member)
            .summary("Add a node")
            .note(
                "The node must be running, on an empty directory. It votes once it has caught up.",
            )
            .takes(json!({"name": "n4", "address": address}))
            .fails([NameTaken]),
        Route::new(Admin, "POST /v1/members/{name}/replace", replace_member)
            .summary("Replace a member")
            .note("Removes the member, and adds the empty node that now has its name.")
            .takes(json!({"address": address}))
            .fails([UnknownMember, WouldLoseQuorum]),
        Route::new(Admin, "DELETE /v1/members/{name}", remove_member)
            .summary("Remove a member")
            .note("If it is running, it stops.")
            .fails([UnknownMember, WouldLoseQuorum]),
        Route::new(Admin, "POST /v1/leader", pass_lead)
            .summary("Pass the lead to another voter")
            .takes(json!({"name": "n2"}))
            .fails([UnknownMember, WouldLoseQuorum]),
    ];
    let changed = merge(json!({"changed": true}), members.clone());
    let changes = changes.map(|it| {
        it.in_path("A member's name.", schemas::node_name(), "n4")
            .gives("The members afterwards.", changed.clone())
            .fails([NodeUnreachable, NodeUnsuitable])
    });
    let list = Route::new(Read, "GET /v1/members", list_members)
        .without_quorum()
        .summary("List the members")
        .gives("As this node sees them, with or without a quorum.", members);
    [list].into_iter().chain(changes).collect()
}

async fn list_members(limiter: Shared) -> Reply<Members> {
    Ok(members(&limiter, None))
}

async fn add_member(
    limiter: Shared,
    token: Extension<Token>,
    body: Body<AddBody>,
) -> Reply<Members> {
    let Json(AddBody { name, address }) = body?;
    change(&limiter, &token, addition(&name, address, false)?).await
}

async fn replace_member(
    limiter: Shared,
    token: Extension<Token>,
    name: Segment,
    body: Body<ReplaceBody>,
) -> Reply<Members> {
    let Json(ReplaceBody { address }) = body?;
    change(&limiter, &token, addition(&name?, address, true)?).await
}

async fn remove_member(limiter: Shared, token: Extension<Token>, name: Segment) -> Reply<Members> {
    change(&limiter, &token, Change::Remove(name?.0)).await
}

async fn pass_lead(
    limiter: Shared,
    token: Extension<Token>,
    body: Body<LeaderBody>,
) -> Reply<Members> {
    change(&limiter, &token, Change::Transfer(body?.0.name)).await
}

fn addition(name: &str, address: Option<String>, may_replace: bool) -> Result<Change, Failure> {
    let address = address.as_deref().map(names::address).transpose();
    Ok(Change::Add {
        name: names::node(name).map_err(|why| Failure::invalid(format!("name: {why}")))?,
        address: address.map_err(|why| Failure::invalid(format!("address: {why}")))?,
        may_replace,
    })
}

async fn change(limiter: &Limiter, token: &Token, change: Change) -> Reply<Members> {
    let changed = limiter
        .admin
        .change_members(change, &token.name())
        .await??;
    Ok(members(limiter, Some(changed)))
}

fn members(limiter: &Limiter, changed: Option<bool>) -> Json<Members> {
    let status = limiter.status().cluster;
    Json(Members {
        changed,
        members: describe(&status),
        leader: status.leader,
    })
}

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
