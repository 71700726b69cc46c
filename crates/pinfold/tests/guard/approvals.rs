//! `ask`.

use std::time::Duration;

use pinfold::{Answer, Call, Verdict};
use pinfold_testkit::{assert_has, eventually};
use serde_json::json;

use crate::office::{Office, fetch, make, read, shell, token, write};

const URL: &str = "https://example.org/a";

#[track_caller]
fn asks(office: &Office, call: &Call) -> String {
    let decision = office.make(call);
    assert_eq!(decision.verdict, Verdict::Ask, "{}", decision.reason);
    let id = decision.approval.unwrap();
    assert_has!(decision.reason, format!("`pinfold approve {id}`"));
    id
}

#[test]
fn an_approval_is_for_the_exact_call_and_is_used_once() {
    let office = Office::new("ask = ['network']\nlimits.max_calls = 9");
    let id = asks(&office, &fetch(URL));
    assert_eq!((asks(&office, &fetch(URL)), office.used()), (id.clone(), vec![0]));
    assert_eq!(
        office.guard().approvals().unwrap().iter().map(|it| &it.asked).collect::<Vec<_>>(),
        [&["network:example.org:443"]]
    );
    office.guard().answer(&id, Answer::Once).unwrap();

    asks(&office, &fetch("https://example.org/b"));
    assert_eq!(make(&office.builder().agent("other").build().unwrap(), &fetch(URL)).verdict, Verdict::Ask);
    assert_eq!(office.guard().check(&fetch(URL)).verdict, Verdict::Allow);
    office.allows(&fetch(URL));
    assert_ne!(asks(&office, &fetch(URL)), id);
    assert_has!(office.guard().answer(&id, Answer::Once).unwrap_err(), "expired or been used");
    assert_eq!(office.used(), [1]);
}

#[test]
fn an_approval_does_not_follow_a_link_that_has_changed_nor_lift_a_deny() {
    let office = Office::new("ask = ['file:../outside']");
    office.site.link("a", "../outside/notes.txt");
    office.guard().answer(&asks(&office, &read("a")), Answer::Once).unwrap();
    office.site.shell("ln -sf ../outside/other.txt a");
    office.guard().answer(&asks(&office, &read("a")), Answer::Always).unwrap();
    office.site.write("pinfold.toml", "deny = ['file:../outside']");
    office.denies(&read("a"));
}

#[test]
fn a_question_and_its_answer_each_expire() {
    let office = Office::new("ask = ['network']\napproval.expires = '10min'");
    let id = asks(&office, &fetch(URL));
    office.pass(600_000);
    assert!(office.guard().approvals().unwrap().is_empty() && office.guard().answer(&id, Answer::Once).is_err());
    for (pause, verdict) in [(599_999, Verdict::Allow), (600_000, Verdict::Ask)] {
        office.guard().answer(&asks(&office, &fetch(URL)), Answer::Once).unwrap();
        office.pass(pause);
        assert_eq!(office.make(&fetch(URL)).verdict, verdict);
    }
}

#[test]
fn a_rejection_is_told_and_counts_as_a_failure() {
    let office = Office::new("ask = ['network']\n[trust]");
    office.guard().answer(&asks(&office, &fetch(URL)), Answer::Reject).unwrap();
    assert_has!(office.denies(&fetch(URL)), "a person has rejected this call");
    assert_eq!(office.guard().status().unwrap().trust, Some(0.4));
    let answer = &office.records()[1];
    assert_eq!(json!([answer["type"], answer["answer"]]), json!(["approval", "rejected"]));
}

#[test]
fn always_is_remembered_for_the_effect_in_this_workspace_until_it_is_taken_back() {
    let (office, mut other) = (Office::new("ask = ['network']"), Office::new("ask = ['network']"));
    other.site.set("PINFOLD_STATE_DIR", office.site.path("../state"));
    let id = asks(&office, &fetch(URL));
    other.guard().answer(&id, Answer::Always).unwrap();
    office.pass(1 << 40);
    [URL, URL, "https://example.org/b"].iter().for_each(|url| office.allows(&fetch(url)));
    asks(&office, &fetch("https://example.com"));
    asks(&other, &fetch(URL));
    assert_eq!(
        (office.records()[1]["answer"].as_str(), office.guard().remembered().unwrap().len()),
        (Some("remembered"), 1)
    );
    office.guard().answer(&id, Answer::Reject).unwrap();
    asks(&office, &fetch(URL));
}

#[test]
fn always_for_a_tool_or_a_condition_is_only_for_that_call() {
    for rule in ["'tool:Write'", "{ on = 'file.write', when = 'size(args.content) > 0' }"] {
        let office = Office::new(&format!("ask = [{rule}]"));
        office.guard().answer(&asks(&office, &write("a", "1")), Answer::Always).unwrap();
        (0..2).for_each(|_| office.allows(&write("a", "1")));
        asks(&office, &write("a", "2"));
    }
}

#[test]
fn a_call_waits_only_while_an_approver_is_there() {
    type Step = fn(&Office, &str);
    let steps: [(Step, &str); 4] = [
        (|office, id| drop(office.guard().answer(id, Answer::Once).unwrap()), "has approved"),
        (|office, id| drop(office.guard().answer(id, Answer::Reject).unwrap()), "has rejected"),
        (|office, _| office.pass(120_000), "pinfold approve"),
        (|office, _| office.guard().attend(Duration::ZERO).unwrap(), "pinfold approve"),
    ];
    for (step, reason) in steps {
        let office = Office::new("ask = ['network']");
        office.guard().attend(Duration::from_secs(3600)).unwrap();
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| office.make(&fetch(URL)));
            eventually("it is in the queue", || !office.guard().approvals().unwrap().is_empty());
            step(&office, &office.guard().approvals().unwrap()[0].id);
            let decision = waiting.join().unwrap();
            assert_has!(decision.reason, reason);
            assert_eq!(decision.verdict == Verdict::Allow, reason == "has approved");
        });
    }
}

#[test]
fn an_approver_of_the_callers_own_is_asked_and_no_answer_is_a_denial() {
    for (answer, setting, verdict) in [
        (Some(Answer::Once), "", Verdict::Allow),
        (Some(Answer::Reject), "", Verdict::Deny),
        (None, "", Verdict::Deny),
        (Some(Answer::Once), "approval.prompt = false", Verdict::Ask),
    ] {
        let office = Office::new(&format!("ask = ['file.write']\n{setting}"));
        let guard = office.builder().approver(move |request, patience| {
            assert_eq!((request.arguments["content"].as_str(), patience.as_secs()), (Some("ghp_[REDACTED]"), 120));
            answer
        });
        assert_eq!(make(&guard.build().unwrap(), &write("a", &token())).verdict, verdict);
    }
}

#[test]
fn nobody_is_asked_about_a_call_that_a_budget_refuses_and_the_queue_is_bounded() {
    let office = Office::new("ask = ['network']\nrates.'network:example.com' = '0/s'");
    office.denies(&fetch("https://example.com"));
    let guard = office.guard();
    let verdicts: Vec<_> = (0..201).map(|number| make(&guard, &fetch(&format!("{URL}{number}"))).verdict).collect();
    assert_eq!((&verdicts[199..], guard.approvals().unwrap().len()), (&[Verdict::Ask, Verdict::Deny][..], 200));
}

#[test]
fn always_for_a_command_covers_neither_hidden_words_nor_another_folder() {
    let office = Office::new("ask = ['exec:rm']");
    office.guard().answer(&asks(&office, &shell("rm \"$(cat list)\"")), Answer::Always).unwrap();
    office.allows(&shell("rm \"$(cat list)\""));
    asks(&office, &shell("rm \"$(cat other)\""));

    let id = asks(&office, &shell("rm a"));
    office.guard().answer(&id, Answer::Always).unwrap();
    assert_has!(office.guard().answer(&id, Answer::Once).unwrap_err(), "approved for always");
    (0..2).for_each(|_| office.allows(&shell("true; rm a")));
    asks(&office, &shell("cd src; rm a"));
}

#[test]
fn the_approver_and_the_log_get_a_long_command_to_its_end() {
    let office = Office::new("ask = ['exec:rm']");
    let command = format!(": {}; rm a # THE END", "a".repeat(9000));
    asks(&office, &shell(&command));
    assert_eq!(office.guard().approvals().unwrap()[0].arguments["command"], command);
    assert_eq!(office.records()[0]["arguments"]["command"], command);
}

#[test]
fn an_answer_in_the_queue_counts_while_a_prompt_waits_and_a_no_wins() {
    let office = Office::new("ask = ['network']");
    for (queued, typed, verdict) in [
        (Answer::Once, None, Verdict::Allow),
        (Answer::Reject, Some(Answer::Once), Verdict::Deny),
        (Answer::Once, Some(Answer::Reject), Verdict::Deny),
    ] {
        let operator = office.guard();
        let prompting =
            office.builder().approver(move |request, _| operator.answer(&request.id, queued).ok().and(typed));
        assert_eq!(make(&prompting.build().unwrap(), &fetch(URL)).verdict, verdict);
    }
}
