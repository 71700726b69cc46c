use std::sync::Arc;

use pinfold_sandbox::{Changes, Job, Outcome, Stage};
use pinfold_testkit::{assert_has, eventually};

use crate::files::BY_GLOB;
use crate::subject::{Subject, Text, WORKSPACE, denying};

fn staged(s: &Subject, policy: &str, job: Job) -> (Outcome, Result<Changes, String>, Arc<Stage>) {
    let safety = s.safety(policy);
    let stage = Arc::new(Stage::new(&safety).unwrap());
    let outcome = s.executor.run(&Job { stage: Some(Arc::clone(&stage)), ..job }, &stage.loosen(&safety)).unwrap();
    (outcome, stage.changes(), stage)
}

pub fn changes_are_kept_apart_until_they_are_applied(s: Subject) {
    let script = "echo more >> README.md; mkdir -p new/deep; echo x > new/deep/a; ln -s ../README.md new/link
        rm -r db; mkdir db; mv src/main.py src/app.py; touch gone; rm gone; cat new/link; ls db";
    let (safety, before) = (s.safety(WORKSPACE), s.listing());
    let (outcome, changes, _stage) = staged(&s, WORKSPACE, s.job(&["sh", "-ec", script]));
    assert_eq!(outcome.ok(), "readme\nmore\n");
    assert_eq!((s.listing(), s.read("README.md")), (before, "readme\n".to_owned()));

    let changes = changes.unwrap();
    let listed = Vec::from_iter(changes.list(&safety).iter().map(|it| format!("{} {}", it.kind, it.path)));
    let expected = "changed README.md, removed db/schema, removed db/schema/users.sql, created new, created new/deep, \
                    created new/deep/a, created new/link, created src/app.py, removed src/main.py";
    assert_eq!(listed.join(", "), expected);
    assert_has!(changes.diff(&safety), "--- a/README.md\n+++ b/README.md\n@@ -1 +1,2 @@\n readme\n+more\n");
    assert_eq!(changes.refusals(&safety), []);
    changes.apply().unwrap();

    // The result is that of the same script with no stage.
    let (plain, describe) = (s.afresh(), "find . -printf '%p %y %m %l\\n' | sort; cat README.md new/deep/a src/app.py");
    plain.sh(WORKSPACE, script).ok();
    assert_eq!(s.shell(describe), plain.shell(describe));
}

pub fn a_change_that_a_rule_forbids_is_named(s: Subject) {
    let denied = &denying("'file:later', 'file.delete:src'")[1];
    for (policy, script, refusal) in [
        (BY_GLOB, "echo x > a.py; echo x > a.txt", "file.write:a.txt is denied"),
        (denied, "echo x > later", "file.write:later is denied by `file:later`"),
        (denied, "rm src/main.py", "file.delete:src/main.py is denied"),
        (WORKSPACE, "ln -s ../outside out", "out is a link to what is neither staged nor open"),
        (WORKSPACE, "mkdir .cursor; echo x > .cursor/hooks.json", "file.write:.cursor/hooks.json is denied"),
    ] {
        let (outcome, changes, _stage) = staged(&s, policy, s.job(&["sh", "-ec", script]));
        // An executor may also refuse the change as it is made.
        let refusals = changes.unwrap().refusals(&s.safety(policy)).into_iter().chain(outcome.violations);
        assert_has!(String::from_iter(refusals.map(|it| it.reason)), refusal);
    }
    let (outcome, changes, _stage) = staged(&s, BY_GLOB, s.job(&["sh", "-ec", "mkdir lib; echo x > lib/a.py"]));
    assert_eq!((outcome.ok(), changes.unwrap().refusals(&s.safety(BY_GLOB))), (String::new(), vec![]));
}

pub fn what_cannot_be_read_stays_closed(s: Subject) {
    s.write(".env", "SECRET");
    for attempt in
        ["cat .env", "cat db/schema/users.sql", "mv .env open; cat open", "mv db moved; cat moved/schema/users.sql"]
    {
        for policy in denying("'file:.env', 'file:db/schema'") {
            staged(&s, &policy, s.job(&["sh", "-ec", attempt])).0.failed();
        }
        assert_has!(staged(&s, WORKSPACE, s.job(&["sh", "-ec", attempt])).0.ok(), "SECRET");
    }
    staged(&s, WORKSPACE, s.job(&["sh", "-ec", "echo x > ../outside/new"])).0.failed();
}

pub fn a_file_that_changes_outside_meanwhile_drops_the_set(s: Subject) {
    // The flags are in a folder that isn't staged.
    s.write("../state/home/notes", "");
    let (policy, home) = (format!("{WORKSPACE}\n[sandbox]\nhome = 'session'"), s.path("../state/home"));
    let script = "echo inside > README.md; touch ~/ready; until [ -e ~/go ]; do sleep 0.01; done; rm ~/ready ~/go";
    for (edited, is_dropped) in [("README.md", true), ("src/main.py", false)] {
        let job = Job { session_home: Some(home.clone()), ..s.job(&["sh", "-ec", script]) };
        let (job, has_written) = s.watching(&job, "README.md");
        let (outcome, changes, _stage) = std::thread::scope(|scope| {
            let running = scope.spawn(|| staged(&s, &policy, job));
            eventually("the program is ready", || {
                s.has("../state/home/ready") || has_written() || running.is_finished()
            });
            s.write(edited, "outside").write("../state/home/go", "");
            running.join().unwrap()
        });
        outcome.ok();
        assert_eq!(
            changes.err(),
            is_dropped.then(|| format!("{} was changed outside while the command ran", s.path(edited).display()))
        );
    }
}

pub fn what_may_be_written_and_not_read_loses_nothing(s: Subject) {
    let policy = &denying("'file.read:README.md', 'file.read:db/schema'")[1];
    let script = "echo more >> README.md; echo more >> db/schema/users.sql";
    let (outcome, changes, _stage) = staged(&s, policy, s.job(&["sh", "-ec", script]));
    let changes = changes.unwrap();
    assert!(!changes.diff(&s.safety(policy)).contains("SECRET"));
    changes.apply().unwrap();
    let added = if outcome.exit_code == 0 { "more\n" } else { "" };
    assert_eq!(s.read("README.md") + &s.read("db/schema/users.sql"), format!("readme\n{added}SECRET\n{added}"));
    staged(&s, policy, s.job(&["python3", "-c", "import os; os.rmdir('db/schema')"])).0.failed();
}

pub fn times_and_paths_are_as_with_no_stage(s: Subject) {
    s.shell("echo 1 > a; touch -d @1000000 a README.md");
    let code = "import os
open('a', 'w').write('2\\n'); os.utime('a', (1000000, 1000000)); os.utime('README.md', (5, 5))
open('where', 'w').write(os.getcwd()); os.symlink(os.getcwd() + '/a', 'link')";
    let (outcome, changes, _stage) = staged(&s, WORKSPACE, s.job(&["python3", "-c", code]));
    outcome.ok();
    changes.unwrap().apply().unwrap();
    assert_eq!(s.shell("cat link; stat -c %Y README.md; cat where"), format!("2\n5\n{}", s.workspace.display()));
}

pub fn without_a_stage_a_change_is_made_at_once(s: Subject) {
    s.during(WORKSPACE, &s.paused("true"), || assert!(s.write("go", "").has("ready"))).ok();
}
