//! Copies of proposals, snapshots, and equal state from equal commands.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

#[test]
fn a_proposal_is_applied_at_most_once() {
    let mut scene = Scene::with(&["kind = 'quota', limit = 100, period = 'month'"]);
    let (incarnation, deadline) = (Incarnation(2), scene.now.plus(SECOND));
    let commands = vec![Command::Decide(scene.request(5))];
    let deliver = |scene: &mut Scene, sequence| {
        let proposals = vec![Proposal {
            incarnation,
            sequence,
            deadline,
            commands: commands.clone(),
        }];
        scene.ledger.apply(
            0,
            &Batch {
                stamp: scene.now.into(),
                sweep: false,
                proposals,
                ..Batch::default()
            },
            incarnation,
        );
        scene.ledger = reloaded(&scene.ledger);
        scene.used("a")
    };
    assert_eq!(
        [1, 1, 3, 2, 3].map(|sequence| deliver(&mut scene, sequence)),
        [5, 5, 10, 10, 10]
    );
    assert_eq!(deliver(scene.wait(SECOND), 3), 10);
    assert_eq!(
        [3, 4].map(|sequence| deliver(scene.wait(1), sequence)),
        [10, 10],
        "past the deadline"
    );
}

#[test]
fn a_stamp_alone_never_takes_cluster_time_back() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 1, window = '1s'"]);
    let stamp = scene.now.minus(DAY).into();
    scene.ledger.apply(
        0,
        &Batch {
            stamp,
            ..Batch::default()
        },
        ME,
    );
    assert_eq!(scene.ledger.stamp(), scene.now.into());
}

#[test]
fn a_snapshot_that_lacks_a_chunk_does_not_load() {
    let mut scene = Scene::with(&["kind = 'rate', limit = 1, window = '1h', per = ['user']"]);
    for user in 0..1000 {
        scene.ask(
            scene
                .request(1)
                .with(|part| part.keys = keys(&[("user", &format!("{user:1000}"))])),
        );
    }
    let chunks: Vec<_> = scene.ledger.freeze().collect();
    assert!(chunks.len() > 2);
    let mut loader = Loader::default();
    chunks[..chunks.len() - 1]
        .iter()
        .for_each(|chunk| loader.push(chunk).unwrap());
    assert!(loader.finish().is_err());
    assert!(Loader::default().finish().is_err());
}

/// Every kind of limit, with values and windows that `random` picks.
fn any_policy(random: &mut StdRng) -> String {
    let mut text = "notify.url = 'http://localhost'\n[limits]\n".to_owned();
    let kinds = [
        "'rate', window = '?s', counts = 'units'",
        "'rate', window = '?s', on_exceed = 'delay', counts = 'units'",
        "'rate', window = '?s', algorithm = 'sliding', counts = 'units', on_exceed = 'delay'",
        "'rate', window = '?s', algorithm = 'token_bucket', counts = 'units', on_exceed = 'delay'",
        [
            "'quota', period = 'day', overage = 'record'",
            "'quota', period = 'week', warn_at = [50]",
        ][random.random_range(0..2)],
        "'quota', period = 'forever'",
        "'concurrency'",
        "'lockout', lock = '?s'",
    ];
    for (index, kind) in kinds.iter().enumerate() {
        let kind = kind.replace('?', &random.random_range(1..9).to_string());
        let limit = ["0", "3", "20", "'unlimited'", "9007199254740991"]
            .choose(random)
            .unwrap();
        let shadow = random.random_ratio(1, 6);
        text += &format!(
            "l{index} = {{ kind = {kind}, limit = {limit}, per = ['account'], shadow = {shadow} }}\n"
        );
    }
    text += "[operations]\n";
    for index in 0..kinds.len() {
        text += &format!(
            "op{index}.limits = ['l{index}', 'l{}']\n",
            (index + 3) % kinds.len()
        );
    }
    text
}

fn any_command(random: &mut StdRng, scene: &Scene) -> Command {
    let id = *["x", "y"].choose(random).unwrap();
    let keys = keys(&[("account", id)]);
    let units = *[0, 1, 1, 2, 5, crate::policy::MAX_COUNT]
        .choose(random)
        .unwrap();
    let recent = ReservationId(0, scene.sequence.saturating_sub(random.random_range(0..12)));
    let idempotency = random.random_ratio(1, 4).then(|| Idempotency {
        key: [random.random_range(0..9); 16],
        content: [0; 16],
        cost: units,
        is_cost_stated: false,
        is_brief: false,
    });
    match random.random_range(0..40) {
        0 => Command::SetPolicy {
            text: any_policy(random).into(),
            force: true,
        },
        1 => {
            let account = Account {
                time_zone: Some("Asia/Tokyo".to_owned()),
                ..account()
            };
            Command::SetAccount {
                id: id.into(),
                account: random.random_bool(0.5).then(|| account.into()),
                only_if: None,
            }
        }
        2..5 => {
            let adjustments = [
                Adjustment::Reset,
                Adjustment::TopUp { units },
                Adjustment::Refund { units, at: None },
            ];
            let limit = format!("l{}", random.random_range(0..8));
            Command::Adjust {
                limit,
                keys,
                adjustment: *adjustments.choose(random).unwrap(),
                idempotency,
                reference: None,
            }
        }
        5..13 => Command::Settle(
            recent,
            Settlement::Confirm {
                units: Some(units),
                result: None,
                amounts: Default::default(),
            },
        ),
        13..17 => Command::Settle(recent, Settlement::Release { strike: true }),
        17 => Command::Settle(
            recent,
            Settlement::Extend {
                ttl_ms: Some(SECOND),
                units: None,
                amounts: Default::default(),
            },
        ),
        draw => Command::Decide(ResolvedRequest {
            first: ResolvedPart {
                operation: format!("op{}", random.random_range(0..8)).into(),
                keys,
                cost: units,
                ..ResolvedPart::default()
            },
            idempotency,
            ..if draw < 25 {
                scene.request(units)
            } else {
                scene.reserving(units, 3 * SECOND)
            }
        }),
    }
}

#[test]
fn equal_commands_give_equal_state_across_snapshots_formats_and_leaps() {
    for seed in 0..40 {
        let mut random = StdRng::seed_from_u64(seed);
        let policy = any_policy(&mut random);
        let [mut steady, mut restarting] = [(); 2].map(|()| Scene::in_format(Format::ONE, &policy));
        let (moves_at, mut ahead_ms) = (random.random_range(0..300), 0);
        let mut digests = BTreeSet::new();
        for step in 0..400 {
            let wait_ms = if random.random_ratio(1, 100) {
                DAY
            } else {
                random.random_range(0..400)
            };
            if step == moves_at {
                (steady.format, restarting.format) = (Format::TWO, Format::TWO);
                steady.run(Command::NOTHING).unwrap();
                restarting.restart().run(Command::NOTHING).unwrap();
            }
            if step > moves_at && random.random_ratio(1, 30) {
                let ms = match ahead_ms > 0 && random.random() {
                    true => -ahead_ms,
                    false => random.random_range(2 * HOUR..900 * DAY) as i64,
                };
                ahead_ms += ms;
                steady.leap(ms);
                restarting.leap(ms);
            }
            let command = any_command(&mut random, &steady);
            let sent = codec::decode(&codec::encode(&command)).unwrap();
            let rejections = [
                steady.wait(wait_ms).run(command).err(),
                restarting.wait(wait_ms).run(sent).err(),
            ];
            assert_eq!(rejections[0], rejections[1], "seed {seed}");
            if step % 40 == 39 {
                restarting.ledger = reloaded(&restarting.ledger);
                let digest = steady.ledger.freeze().digest();
                assert_eq!(restarting.ledger.freeze().digest(), digest, "seed {seed}");
                assert_eq!(
                    restarting.ledger.next_due(),
                    steady.ledger.next_due(),
                    "seed {seed}"
                );
                assert!(digests.insert(digest));
            }
        }
    }
}
