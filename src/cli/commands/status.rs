//! `quorate status`: the cluster as one node sees it.

use std::process::ExitCode;

use bytesize::ByteSize;

use crate::cli::failure::exit_code;
use crate::cli::flags::connection::Connection;
use crate::cli::output::{
    BAD, GOOD, clean, counted, fields, key_pairs, or_blank, paint, shorten, table,
};
use crate::wire::{Bearer, Format, Holding, Journal, Leap, Member, Notify, Records, Status};

pub async fn run(connection: &Connection) -> anyhow::Result<ExitCode> {
    let status = connection.client()?.status().await?;
    connection.show(&status, describe)?;
    Ok(exit_code(status.value.has_quorum))
}

fn describe(status: &Status) -> String {
    let mut details = vec![
        ("Node", format!("{} ({})", status.node, status.role)),
        ("Version", status.version.clone()),
        ("Cluster", or_blank(status.cluster_id.as_ref())),
        ("Policy", format!("version {}", status.policy_version)),
        (
            "Log",
            format!(
                "term {}, applied to {}, checkpoint at {}",
                status.term, status.applied_index, status.checkpoint_index
            ),
        ),
        ("Records", records(&status.records)),
    ];
    let Records {
        bytes,
        max_bytes,
        largest,
        ..
    } = &status.records;
    let size = format!("{} of at most {}", ByteSize(*bytes), ByteSize(*max_bytes));
    details.extend((*max_bytes > 0).then_some(("Size", size)));
    let largest = largest.iter().filter(|it| it.percent > 0);
    details.extend(largest.map(|it| ("Holds most", holding(it))));
    details.extend(status.journal.iter().map(|it| ("Journal", journal(it))));
    let format = |it| ("Format", format(it, &status.members));
    details.extend(status.format.iter().map(format));
    details.extend(status.notify.iter().map(|it| ("Webhooks", webhooks(it))));
    let caller = |it: &Bearer| ("Token", format!("{} ({})", it.name, it.role));
    details.extend(status.token.iter().map(caller));
    details.extend(status.leap.iter().map(|it| ("Clock", leap(it))));
    let details = fields(details);
    format!(
        "{}\n\n{}\n\n{details}",
        headline(status),
        members(&status.members, status.leader.as_ref())
    )
}

fn headline(status: &Status) -> String {
    let node = clean(&status.node);
    if status.has_quorum {
        let leader = clean(&or_blank(status.leader.as_ref()));
        let verdict = paint("Ready:", GOOD);
        return format!("{verdict} {node} has a quorum, and the leader is {leader}.");
    }
    let verdict = paint("No quorum:", BAD);
    if status.role == "forming" {
        return format!(
            "{verdict} {node} is in a new cluster, which forms once all its members are up."
        );
    }
    if status.role == "joining" {
        return format!("{verdict} {node} is not a member yet. Its log says what it waits for.");
    }
    format!("{verdict} {node} answers 503 to every decision until it can reach a majority.")
}

pub fn members(members: &[Member], leader: Option<&String>) -> String {
    // Only the leader knows how far behind each member is.
    let knows_lag = members.iter().any(|member| member.lag.is_some());
    let mut header = vec!["MEMBER", "ROLE", "PEER ADDRESS", "REACHABLE", "VERSION"];
    header.extend(knows_lag.then_some("ENTRIES BEHIND"));
    let row = |member: &Member| {
        let role = match member.voter {
            true if leader == Some(&member.name) => "leader",
            true => "voter",
            false => "learner",
        };
        let address = or_blank(Some(&member.address).filter(|it| !it.is_empty()));
        let reachable = if member.reachable { "yes" } else { "no" };
        let mut row = vec![
            member.name.clone(),
            role.to_owned(),
            address,
            reachable.to_owned(),
            or_blank(member.version.as_ref()),
        ];
        row.extend(knows_lag.then(|| or_blank(member.lag)));
        row
    };
    table(&header, members.iter().map(row))
}

fn format(format: &Format, members: &[Member]) -> String {
    let Format {
        active,
        newest,
        held_by,
    } = format;
    let why = |member: &Member| match (member.newest_format, member.hold_format) {
        (Some(known), _) if known <= *active => {
            format!("version {}", or_blank(member.version.as_ref()))
        }
        (_, Some(hold)) if hold <= *active => format!("--hold-format {hold}"),
        _ => "not answering".to_owned(),
    };
    let holders = members
        .iter()
        .filter(|member| held_by.contains(&member.name));
    let holders: Vec<_> = holders
        .map(|it| format!("{} ({})", it.name, why(it)))
        .collect();
    match holders.is_empty() {
        _ if active >= newest => active.to_string(),
        true => format!("{active}, about to move to {newest}"),
        false => format!("{active}; {newest} is held back by {}", holders.join(", ")),
    }
}

fn journal(journal: &Journal) -> String {
    let mut text = counted(journal.charges as usize, "charge");
    if let Some(at) = &journal.oldest_at {
        text += &format!(" since {at}");
    }
    let (bytes, most) = (ByteSize(journal.bytes), ByteSize(journal.max_bytes));
    text += &format!(", {bytes} of at most {most}");
    if journal.missing_bytes > 0 {
        let missing = ByteSize(journal.missing_bytes);
        text += &format!("; this node has yet to fetch {missing}");
    }
    if journal.enabled {
        text
    } else {
        format!("off; {text}")
    }
}

fn leap(leap: &Leap) -> String {
    let fate = match (&leap.undone_at, &leap.undoable_until) {
        (Some(at), _) => format!("undone at {at}"),
        (None, until) => format!(
            "if the clocks are wrong, putting them right before {} undoes it",
            or_blank(until.as_ref())
        ),
    };
    format!("a leap from {} to {}; {fate}", leap.from, leap.to)
}

fn webhooks(notify: &Notify) -> String {
    let mut parts = vec![format!("{} waiting", counted(notify.waiting, "event"))];
    parts.extend((notify.dropped > 0).then(|| format!("{} dropped", notify.dropped)));
    if let Some(why) = &notify.last_error {
        let failures = counted(notify.failures as usize, "failure");
        parts.push(match notify.unreachable {
            true => format!("receiver unreachable: {why}"),
            false => format!("{failures} in a row: {why}"),
        });
    }
    parts.join(", ")
}

fn holding(it: &Holding) -> String {
    let name = shorten(key_pairs(&it.keys));
    let records = counted(it.records as usize, "record");
    let (tag, bytes, percent) = (&it.tag, ByteSize(it.bytes), it.percent);
    let limit = it.limit.iter().map(|name| format!("{name}'s "));
    let cap = String::from_iter(limit) + &it.cap;
    format!("{name} (tag {tag}): {percent}% of {cap}; about {records} and {bytes} in all")
}

fn records(records: &Records) -> String {
    let kinds = [
        (records.counters, "counter"),
        (records.accounts, "account"),
        (records.open_reservations, "open reservation"),
        (records.ended_reservations, "ended reservation"),
        (records.idempotency_keys, "idempotency key"),
    ];
    let present = kinds.into_iter().filter(|(count, _)| *count > 0);
    let present: Vec<String> = present.map(|(count, noun)| counted(count, noun)).collect();
    let total = format!("{} of at most {}", records.total, records.max);
    if present.is_empty() {
        return total;
    }
    format!("{total}: {}", present.join(", "))
}
