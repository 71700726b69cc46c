//! What every store must do. A back end is a function that gives any number of handles to one new store.

use pinfold_store::{Approval, ApprovalState, Draft, Owner, Rotation, Store, Wanted};

pub const ANN: Owner<'_> = Owner { workspace: "/work", agent: "ann" };

type Connect<'a> = &'a (dyn Fn() -> Box<dyn Store> + Sync);

pub fn approval(id: &str, state: ApprovalState, expires: i64) -> Approval {
    Approval {
        id: id.to_owned(),
        state,
        workspace: "/work".to_owned(),
        agent: "ann".to_owned(),
        tool: "fetch".to_owned(),
        arguments: serde_json::json!({ "url": "https://example.org/'; DROP TABLE approvals; --" }),
        effects: vec!["network:example.org:443".to_owned()],
        asked: vec!["network:example.org:443".to_owned()],
        reason: "it needs approval".to_owned(),
        digest: format!("digest of {id}"),
        keys: vec!["network:example.org:443".to_owned()],
        created: 0,
        expires,
        lasts: 1000,
    }
}

fn changes_last_only_if_they_are_committed(connect: Connect<'_>) {
    let (store, other) = (connect(), connect());
    store.begin(ANN).unwrap().set("a", 1).unwrap();
    let mut open = store.begin(ANN).unwrap();
    assert_eq!(open.number("a").unwrap(), None);
    open.set("a", 2).unwrap();
    open.commit().unwrap();
    assert_eq!(other.begin(ANN).unwrap().number("a").unwrap(), Some(2));
    assert!(!other.is_new());
}

fn each_workspace_and_agent_has_its_own(connect: Connect<'_>) {
    let (store, others) = (connect(), [Owner { agent: "bob", ..ANN }, Owner { workspace: "/other", ..ANN }]);
    for owner in others.into_iter().chain([ANN]) {
        let mut open = store.begin(owner).unwrap();
        assert_eq!((open.number("a").unwrap(), open.sum("s", 0).unwrap()), (None, 0));
        open.set("a", 1).and_then(|()| open.add("s", 1, 0, 10)).unwrap();
        open.commit().unwrap();
    }
    let mut open = store.begin(ANN).unwrap();
    assert_eq!([open.clear().unwrap(), open.clear().unwrap()], [true, false]);
    assert_eq!((open.number("a").unwrap(), open.sum("s", 0).unwrap()), (None, 0));
    open.commit().unwrap();
    for owner in others {
        let mut open = store.begin(owner).unwrap();
        assert_eq!((open.number("a").unwrap(), open.sum("s", 0).unwrap()), (Some(1), 1));
    }
}

fn numbers_are_found_by_a_plain_prefix(connect: Connect<'_>) {
    let store = connect();
    let mut open = store.begin(ANN).unwrap();
    for name in ["l_ a", "l_ é'", "l_ \u{10ffff}", "lx a", "l_", "m"] {
        open.set(name, 1).unwrap();
    }
    let names: Vec<String> = open.numbers("l_ ").unwrap().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["a", "é'", "\u{10ffff}"]);
}

fn a_series_slides(connect: Connect<'_>) {
    let store = connect();
    let mut open = store.begin(ANN).unwrap();
    for (at, amount) in [(0, 5), (10, 1), (10, 2), (30, 0), (40, 4)] {
        open.add("s", amount, at, at + 100).unwrap();
    }
    assert_eq!([40, 99, 100, 110, 139, 140].map(|now| open.sum("s", now).unwrap()), [12, 12, 7, 4, 4, 0]);
    let freed = [1, 5, 6, 8, 12, 13].map(|amount| open.freed_at("s", 50, amount).unwrap());
    assert_eq!(freed, [Some(100), Some(100), Some(110), Some(110), Some(140), None]);
    open.add("s", 3, 120, 220).unwrap();
    assert_eq!((open.sum("s", 120).unwrap(), open.freed_at("s", 120, 5).unwrap()), (7, Some(220)));
}

fn old_amounts_are_dropped_whoever_adds_next(connect: Connect<'_>) {
    let store = connect();
    let mut open = store.begin(ANN).unwrap();
    (0..100).for_each(|at| open.add("s", 1, 0, 10 + at).unwrap());
    open.commit().unwrap();
    let mut open = store.begin(Owner { agent: "bob", ..ANN }).unwrap();
    (0..10).for_each(|_| open.add("other", 1, 1000, 2000).unwrap());
    open.commit().unwrap();
    assert_eq!(store.begin(ANN).unwrap().sum("s", 0).unwrap(), 0);
}

fn a_clock_that_goes_back_frees_nothing(connect: Connect<'_>) {
    let store = connect();
    let mut open = store.begin(ANN).unwrap();
    open.add("s", 1, 1000, 1100).and_then(|()| open.add("s", 1, 0, 100)).unwrap();
    assert_eq!([0, 500, 1100].map(|now| open.sum("s", now).unwrap()), [2, 2, 0]);
}

fn approvals_are_found_by_id_call_and_state_until_they_expire(connect: Connect<'_>) {
    let store = connect();
    let mut open = store.begin(ANN).unwrap();
    let elsewhere = Approval { workspace: "/other".to_owned(), ..approval("d", ApprovalState::Remembered, i64::MAX) };
    let pending = approval("a", ApprovalState::Pending, 100);
    for new in [
        &pending,
        &approval("b", ApprovalState::Approved, 200),
        &approval("c", ApprovalState::Remembered, i64::MAX),
        &elsewhere,
    ] {
        open.put(new, 0).unwrap();
    }
    assert_eq!(open.approvals(Wanted::Id("a"), 0).unwrap(), [pending]);
    let mut ids =
        |wanted, now| open.approvals(wanted, now).unwrap().into_iter().map(|found| found.id).collect::<String>();
    assert_eq!([ids(Wanted::Pending, 99), ids(Wanted::Pending, 100), ids(Wanted::Remembered, 0)], ["a", "", "c"]);
    assert_eq!(
        [ids(Wanted::Call("digest of b"), 0), ids(Wanted::Call("digest of c"), 0), ids(Wanted::Id("d"), 0)],
        ["b", "", "d"]
    );
    open.put(&approval("a", ApprovalState::Rejected, 300), 0).and_then(|()| open.remove("b")).unwrap();
    assert!([Wanted::Pending, Wanted::Id("b")].iter().all(|wanted| open.approvals(*wanted, 0).unwrap().is_empty()));
}

fn transactions_take_turns(connect: Connect<'_>) {
    let shared = connect();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let shared = &shared;
            scope.spawn(move || {
                let own = connect();
                for _ in 0..25 {
                    let mut open = (if thread < 4 { shared } else { &own }).begin(ANN).unwrap();
                    let count = open.number("count").unwrap().unwrap_or(0);
                    open.set("count", count + 1).and_then(|()| open.commit()).unwrap();
                }
            });
        }
    });
    assert_eq!(shared.begin(ANN).unwrap().number("count").unwrap(), Some(200));
}

fn notes_are_each_owners_own_until_they_expire(connect: Connect<'_>) {
    let store = connect();
    let mut open = store.begin(ANN).unwrap();
    for (name, text, expires) in [("t a", "old", 10), ("t a", "1\0é", 20), ("t b\0", "2", 30), ("u", "3", 30)] {
        open.keep(name, text, 0, expires).unwrap();
    }
    assert_eq!([19, 20].map(|now| open.note("t a", now).unwrap()), [Some("1\0é".to_owned()), None]);
    assert_eq!(open.notes("t ", 20).unwrap(), [("b\0".to_owned(), "2".to_owned())]);
    open.keep("u", "", 25, 0).unwrap();
    assert_eq!((open.note("u", 0).unwrap(), open.note("t a", 0).unwrap()), (None, None));
    open.commit().unwrap();
    assert_eq!(store.begin(Owner { agent: "bob", ..ANN }).unwrap().notes("", 0).unwrap(), []);
}

fn an_approval_is_used_once_though_another_owner_looks_at_it(connect: Connect<'_>) {
    let store = connect();
    let mut open = store.begin(ANN).unwrap();
    (0..20).for_each(|id| open.put(&approval(&id.to_string(), ApprovalState::Approved, 10), 0).unwrap());
    open.commit().unwrap();
    let take = |agent| {
        let own = connect();
        let is_taken = |id: &String| {
            let mut open = own.begin(Owner { agent, ..ANN }).unwrap();
            let found = open.approvals(Wanted::Id(id), 0).unwrap();
            open.remove(id).and_then(|()| open.commit()).unwrap();
            !found.is_empty()
        };
        (0..20).map(|id| id.to_string()).filter(is_taken).count()
    };
    let taken = std::thread::scope(|scope| ["a", "b", "c"].map(|it| scope.spawn(move || take(it))).map(|it| it.join()));
    assert_eq!(taken.map(Result::unwrap).iter().sum::<usize>(), 20);
}

fn the_log_is_one_chain_that_rotates_and_is_read_from_any_record(connect: Connect<'_>) {
    let (log, rotation) = (connect().log("/work"), Rotation { max_size: 3000, keep: 4, sync: false });
    let numbers = |after| {
        let mut reader = log.reader(after).unwrap();
        std::iter::from_fn(|| reader.next_record().unwrap()).map(|it| it["seq"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    assert!(log.last().unwrap() == 0 && numbers(0).is_empty() && log.verify().unwrap().valid);
    std::thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                let (store, fields) = (connect(), serde_json::json!({ "text": "é\0\n".repeat(writer * 5) }));
                let _open = (writer == 0).then(|| store.begin(ANN).unwrap());
                (0..25).for_each(|_| {
                    store
                        .log("/work")
                        .append(&[Draft::new("note", fields.as_object().unwrap(), 0).unwrap()], rotation)
                        .unwrap()
                });
            });
        }
    });
    let (first, last, found) = (numbers(0)[0], log.last().unwrap(), log.verify().unwrap());
    assert!(first > 1 && last > 100 && found.valid && found.records == last + 1 - first, "{found:?}");
    for after in 0..last + 2 {
        assert_eq!(numbers(after), (first.max(after + 1)..=last).collect::<Vec<_>>());
    }
    assert_eq!(connect().log("/other").last().unwrap(), 0);
}

macro_rules! contract {
    ($back_end:ident: $with:expr) => {
        contract!($back_end: $with;
            changes_last_only_if_they_are_committed, each_workspace_and_agent_has_its_own,
            numbers_are_found_by_a_plain_prefix, a_series_slides, old_amounts_are_dropped_whoever_adds_next,
            a_clock_that_goes_back_frees_nothing, approvals_are_found_by_id_call_and_state_until_they_expire,
            transactions_take_turns, notes_are_each_owners_own_until_they_expire,
            an_approval_is_used_once_though_another_owner_looks_at_it,
            the_log_is_one_chain_that_rotates_and_is_read_from_any_record);
    };
    ($back_end:ident: $with:expr; $($test:ident),*) => {
        mod $back_end {
            $(#[test]
            fn $test() {
                $with(super::$test);
            })*
        }
    };
}

fn with_sqlite(test: fn(Connect<'_>)) {
    let folder = tempfile::tempdir().unwrap();
    test(&|| Box::new(pinfold_store::Sqlite::new(&folder.path().join("state"))));
}

contract!(sqlite: super::with_sqlite);

#[cfg(unix)]
fn with_postgres(test: fn(Connect<'_>)) {
    let Some(database) = pinfold_testkit::postgres::Database::new() else { return };
    test(&|| Box::new(pinfold_store::Postgres::new(&database.url()).unwrap()));
}

#[cfg(unix)]
contract!(postgres: super::with_postgres);
