//! The audit trail, bans, the policy's versions and erasure.

use super::*;

const ID: &str = "acme";
const QUOTA: &str = r#"kind = "quota", limit = 100, period = "month", per = ["account"]"#;
const SHARED: &str = r#"kind = "quota", limit = 100, period = "month""#;
const RATE: &str = r#"kind = "rate", limit = 100, window = "1h", per = ["account"]"#;

impl Scene {
    fn run_by(&mut self, command: Command) -> Result<Outcome, Rejection> {
        self.run(Command::By {
            by: "ann".into(),
            edit: None,
            command: command.into(),
        })
    }

    fn publish(&mut self, text: &str, replaces: u64) -> Result<(), Rejection> {
        let (text, force, settings) = (text.to_owned().into(), true, Default::default());
        let command = Command::By {
            by: "ann".into(),
            edit: Some(PolicyEdit { replaces, settings }.into()),
            command: Command::SetPolicy { text, force }.into(),
        };
        self.run(command).map(drop)
    }

    fn ban(&mut self, pairs: &[(&str, &str)], ttl_ms: Option<u64>) -> Result<(), Rejection> {
        let (by, keys, terms) = ("ann".into(), keys(pairs), Some((ttl_ms, None)));
        self.run(Command::SetBan { by, keys, terms }).map(drop)
    }

    fn trail(&self) -> Vec<Change> {
        let own = self.appended.iter().filter(|it| it.segment > AUDIT_BASE);
        let blocks = own.flat_map(|it| Block::find(&it.bytes).map(|place| &it.bytes[place]));
        blocks.flat_map(|it| Block::read(it).unwrap().1).collect()
    }

    fn actions(&self) -> Vec<Action> {
        self.trail().iter().map(|it| it.action).collect()
    }

    fn begin_erasure(&mut self) {
        let (by, id) = ("ann".into(), ID.into());
        self.run(Command::Erase(Erase::Begin { by, id })).unwrap();
    }

    /// As a leader does, with a restart between the steps.
    fn finish_erasures(&mut self) {
        while let Some((serial, traces)) = self.ledger.search_traces().run(|| {}).pop_first() {
            let step = match traces.is_empty() {
                true => Erase::Finish(serial),
                false => Erase::Remove(serial, traces),
            };
            self.restart().run(Command::Erase(step)).unwrap();
        }
    }

    fn names_the_account(&self) -> bool {
        self.ledger.freeze().any(|chunk| has_id(&chunk))
    }
}

fn has_id(bytes: &[u8]) -> bool {
    bytes.windows(ID.len()).any(|it| it == ID.as_bytes())
}

fn set_seats(seats: u64) -> Command {
    Command::SetAccount {
        id: ID.into(),
        account: Some(Arc::new(Account { seats, ..account() })),
        only_if: None,
    }
}

#[test]
fn a_change_leaves_one_line_and_a_repeat_or_a_refusal_none() {
    let mut scene = Scene::with(&[QUOTA]);
    for seats in [2, 2, 3] {
        scene.run_by(set_seats(seats)).unwrap();
    }
    scene.run_by(Command::Void("none".into())).unwrap_err();
    assert_eq!(scene.admitted(5), 5);
    let seats = |it: &Option<Value>| match it {
        Some(Value::Account(account)) => account.seats,
        _ => 0,
    };
    let trail = scene.trail();
    let values = Vec::from_iter(trail.iter().map(|it| it.values.each_ref().map(seats)));
    assert_eq!(values, [[0, 2], [2, 3]]);
    assert_eq!(scene.ledger.journal().charges, 5);
}

#[test]
fn charges_do_not_push_the_trail_out() {
    let policy = policy_of(&[QUOTA]) + "[journal]\nkeep = \"1d\"\n";
    let mut scene = Scene::new(&policy);
    scene.run_by(set_seats(2)).unwrap();
    scene.check(1);
    scene.wait(399 * DAY).sweep();
    let dropped = |scene: &Scene| scene.ledger.manifests().map(Manifest::dropped);
    assert_eq!(dropped(&scene), [1, AUDIT_BASE]);
    scene.wait(2 * DAY).sweep();
    assert_eq!(dropped(&scene), [1, AUDIT_BASE + 1]);
}

#[test]
fn a_policy_replaces_only_the_version_that_it_was_made_for_and_fifty_are_kept() {
    let mut scene = Scene::with(&[QUOTA]);
    let text = |number: u64| format!("{}# {number}\n", policy_of(&[QUOTA]));
    for version in 1..=60 {
        scene.publish(&text(version), version).unwrap();
    }
    assert_eq!(scene.publish(&text(0), 60), Err(Rejection::Outdated));
    scene.publish(&text(60), 61).unwrap();
    let versions = scene.restart().ledger.versions().iter();
    assert!(versions.map(|it| it.version).eq((12..=61).rev()));
    assert_eq!(scene.trail().len(), 60);
}

impl Scene {
    fn send_piece(&mut self, draft: u64, index: usize, text: &str, is_last: bool) -> bool {
        let text = text.into();
        let piece = Piece {
            draft,
            index,
            turn_ms: is_last.then_some(0),
            text,
        };
        self.run(Command::Draft(piece)).is_ok()
    }

    fn set_draft(&mut self, draft: u64) -> Result<(), Rejection> {
        self.run(Command::SetDraft {
            draft,
            force: false,
        })
        .map(drop)
    }
}

#[test]
fn a_draft_outlives_restarts_and_other_drafts_and_is_set_once() {
    let (mut scene, text) = (Scene::with(&[QUOTA]), policy_of(&[QUOTA, RATE]));
    let (head, tail) = text.split_at(text.len() / 2);
    assert!(scene.send_piece(1, 0, head, false));
    assert!(scene.restart().send_piece(2, 0, "[limits]", true));
    assert!(scene.send_piece(1, 1, tail, true));
    assert_eq!(scene.ledger.policy().limits.len(), 1);
    assert_eq!(scene.restart().set_draft(1), Ok(()));
    assert_eq!(*scene.ledger.policy().text, text);
    assert_eq!(scene.set_draft(1), Err(Rejection::Busy));
    assert_eq!(scene.ledger.policy_version(), 2);
}

#[test]
fn a_draft_that_lacks_a_piece_is_never_set() {
    let (mut scene, text) = (Scene::with(&[QUOTA]), policy_of(&[QUOTA, RATE]));
    assert!(scene.send_piece(1, 0, &text, false));
    assert!(!scene.send_piece(1, 2, "", true));
    assert_eq!(scene.set_draft(1), Err(Rejection::Busy));

    // A fifth pushes out the one that has waited longest.
    for draft in [9, 2, 3, 4, 5] {
        assert!(scene.wait(1).send_piece(draft, 0, &text, false));
    }
    assert!(!scene.send_piece(9, 1, "", true));
    assert_eq!(scene.set_draft(9), Err(Rejection::Busy));
    assert_eq!(scene.ledger.policy_version(), 1);
}

#[test]
fn an_abandoned_draft_is_dropped_after_five_minutes() {
    let mut scene = Scene::with(&[QUOTA]);
    assert!(scene.send_piece(1, 0, &policy_of(&[RATE]), true));
    scene.wait(299_999).sweep();
    assert!(scene.ledger.drafts().whole(1).is_some());
    scene.wait(1).sweep();
    assert!(scene.ledger.drafts().0.is_empty());
}

#[test]
fn a_ban_covers_whatever_has_all_its_keys_until_it_ends() {
    let mut scene = Scene::with(&[QUOTA]);
    scene
        .ban(&[("ip", "1"), ("user", "u")], Some(MINUTE))
        .unwrap();
    let is_banned = |scene: &Scene, pairs| scene.ledger.is_banned(&keys(pairs), scene.now);
    let all = &[("account", "a"), ("ip", "1"), ("user", "u")];
    assert!(is_banned(scene.restart(), all));
    assert!(!is_banned(&scene, &[("ip", "1")]));
    assert!(!is_banned(&scene, &[("ip", "1"), ("user", "v")]));
    let typed = policy_of(&[QUOTA]) + "[keys]\nuser = { secret = true }\n";
    let refused = Rejection::WouldBreakBans("user".into());
    assert_eq!(scene.publish(&typed, 1), Err(refused));
    assert!(!is_banned(scene.wait(MINUTE), all));
    scene.sweep();
    assert!(!scene.ledger.has_bans());
    scene.publish(&typed, 1).unwrap();
}

#[test]
fn bans_have_only_so_many_shapes() {
    let mut scene = Scene::with(&[QUOTA]);
    for number in 0..32 {
        scene.ban(&[(&format!("k{number}"), "a")], None).unwrap();
    }
    assert_eq!(
        scene.ban(&[("z", "a")], None),
        Err(Rejection::TooManyBanShapes)
    );
    scene.ban(&[("k0", "b")], None).unwrap();
}

#[test]
fn an_erasure_leaves_no_trace_and_gives_back_what_was_held() {
    let mut scene = Scene::with(&[QUOTA, SHARED, RATE]);
    scene.run_by(set_seats(2)).unwrap();
    assert!(!scene.repeats(1, scene.request(7)));
    let other = ResolvedRequest {
        first: part("op", &[("account", "other")], 5),
        ..scene.request(0)
    };
    assert!(!scene.repeats(2, other.clone()));
    scene.reserve_for(3, SECOND);
    scene.wait(2 * SECOND).reserve_for(20, DAY);
    scene.ban(&[("account", ID), ("user", "u")], None).unwrap();
    scene.leap(2 * HOUR as i64);

    scene.begin_erasure();
    assert_eq!(
        scene.decide(scene.request(1)).unwrap_err(),
        Rejection::Banned
    );
    assert_eq!(scene.run_by(set_seats(3)).unwrap_err(), Rejection::Erasing);
    scene.finish_erasures();
    assert!(!scene.names_the_account());
    assert!(!scene.leap(-2 * HOUR as i64).names_the_account());
    assert_eq!((scene.level("b").used, scene.level("b").reserved), (12, 0));
    assert!(scene.repeats(2, other));

    let erased = scene.ledger.erased();
    for mut append in scene.appended.clone() {
        for (start, block) in erased.patches(append.segment, &append.bytes, || {}) {
            append.bytes[start..start + block.len()].copy_from_slice(&block);
        }
        assert!(!has_id(&append.bytes));
        let sound: usize = Block::find(&append.bytes).map(|it| it.len()).sum();
        assert_eq!(sound, append.bytes.len());
    }

    scene.begin_erasure();
    scene.finish_erasures();
    let expected = [Action::SetAccount, Action::Ban, Action::EraseAccount];
    assert_eq!(scene.actions(), expected);
    assert!(!scene.repeats(1, scene.request(7)));
    assert_eq!(scene.used("a"), 7);
    assert!(
        !scene
            .ledger
            .erased()
            .hides(scene.ledger.journal().charges, ID)
    );
}

#[test]
fn a_report_from_before_an_erasure_does_not_bring_the_account_back() {
    let mut scene = Scene::with(&[RATE]);
    let report = |scene: &Scene, number, at| {
        let admitted = Admitted {
            counter: CounterId {
                table: scene.ledger.table_id(0),
                key: Key::from_iter([ID]),
            },
            account: None,
            tenant: Tenant::NONE,
            spend: Spend {
                at,
                units: 1,
                ..Spend::default()
            },
        };
        Command::Report(Arc::new(Report {
            number,
            admitted: vec![admitted],
            joins_as: Some(1),
            ..Report::default()
        }))
    };
    let before = scene.now;
    scene.wait(SECOND).begin_erasure();
    scene.finish_erasures();
    let index = scene.ledger.erased_index();
    scene.run(report(&scene, 1, before)).unwrap();
    assert!(!scene.names_the_account() && index < scene.ledger.erased_index());
    let after = scene.wait(SECOND).now;
    scene.run(report(&scene, 2, after)).unwrap();
    assert!(scene.names_the_account());

    // It comes between the last search and the end.
    scene.begin_erasure();
    let (serial, traces) = scene.ledger.search_traces().run(|| {}).pop_first().unwrap();
    for command in [
        Command::Erase(Erase::Remove(serial, traces)),
        report(&scene, 3, after),
        Command::Erase(Erase::Finish(serial)),
    ] {
        scene.run(command).unwrap();
    }
    assert!(!scene.names_the_account());
}
