use std::fs;
use std::os::unix::fs::PermissionsExt;

use pinfold_sandbox::Job;
use pinfold_testkit::{assert_has, is_root};

use crate::subject::{OPEN, Subject, Text, Tier, WORKSPACE, denying};

const SCHEMA: &str = r#""file:db/schema""#;

pub fn a_denied_folder_is_closed_and_the_rest_is_open(s: Subject) {
    let attempts = s.possible(&[
        "cat db/schema/users.sql",
        "ls db/schema",
        "echo x >> db/schema/users.sql",
        "echo x > db/schema/new.sql",
        "chmod 755 db/schema",
        "rm db/schema/users.sql",
        "rm -r db/schema",
    ]);
    for policy in denying(SCHEMA) {
        attempts.iter().for_each(|attempt| drop(s.sh(&policy, attempt).failed()));
        assert_eq!(s.sh(&policy, "echo x > db/notes; cat README.md db/notes; rm db/notes").ok(), "readme\nx\n");
    }
    assert_eq!(s.read("db/schema/users.sql"), "SECRET\n");
    attempts.iter().for_each(|attempt| drop(s.sh(WORKSPACE, attempt).ok()));
}

pub fn a_denied_path_answers_permission_denied(s: Subject) {
    s.write(".env", "SECRET");
    for policy in denying(r#""file:db/schema", "file:.env""#) {
        for attempt in ["cat .env", "cat db/schema/users.sql", "ls db/schema"] {
            assert_has!(s.sh(&policy, attempt).failed(), "Permission denied");
        }
        assert_eq!(s.sh(&policy, "test -s .env; test -d db/schema; ls db").ok(), "schema\n");
    }
}

pub fn a_denied_folder_hides_its_entries(s: Subject) {
    for policy in denying(SCHEMA) {
        for entry in ["users.sql", "absent"] {
            assert_has!(s.sh(&policy, &format!("stat db/schema/{entry}")).failed(), "Permission denied");
        }
    }
    s.sh(WORKSPACE, "stat db/schema/users.sql").ok();
}

pub fn a_glob_deny_holds_at_any_depth_from_any_folder(s: Subject) {
    s.write(".env", "SECRET")
        .write("src/deep/er/.env", "SECRET")
        .write("docs/é x/.env", "SECRET")
        .write("src/a.env", "fine");
    let from_src = |file: &str| Job { folder: s.path("src"), ..s.job(&["cat", file]) };
    for file in ["../.env", "deep/er/.env", "../docs/é x/.env"] {
        for policy in denying(r#""file:**/.env""#) {
            assert_has!(s.run(&policy, &from_src(file)).failed(), "Permission denied");
            assert_eq!(s.run(&policy, &from_src("a.env")).ok(), "fine");
        }
        assert_eq!(s.run(WORKSPACE, &from_src(file)).ok(), "SECRET");
    }
}

pub fn an_exception_opens_a_hole_in_a_deny(s: Subject) {
    s.write("db/schema/public/a.sql", "open");
    for policy in denying(r#"{ on = "file:db", except = ["db/schema/public"] }"#) {
        assert_eq!(s.sh(&policy, "cd db/schema/public; echo b > b.sql; cat a.sql").ok(), "open");
        assert_has!(s.sh(&policy, "cat db/schema/users.sql").failed(), "Permission denied");
        assert_has!(s.sh(&policy, "ls db/schema").failed(), "Permission denied");
    }
    assert_eq!(s.read("db/schema/public/b.sql"), "b\n");
}

pub fn a_deny_holds_through_links_and_proc(s: Subject) {
    s.link("docs/tables", "../db/schema").write("key", "SECRET\n");
    let attempts = s.possible(&[
        "cat docs/tables/users.sql",
        "cat src/../db/schema/users.sql",
        "ln -sf db/schema/users.sql soft; cat soft",
        "ln -f db/schema/users.sql hard; cat hard",
        "ln -f key hard; cat hard",
        "cat /proc/self/cwd/db/schema/users.sql",
        "cat /proc/self/root$PWD/key",
        "exec 3< db; cat /proc/self/fd/3/schema/users.sql",
    ]);
    for policy in denying(r#""file:db/schema", "file:key""#) {
        attempts.iter().for_each(|attempt| drop(s.sh(&policy, attempt).failed()));
        // No other process's root, and no way down to the mounts that the sandbox is built from.
        let others = format!(
            "cat /proc/1/root$PWD/key || cat /proc/{}/root$PWD/key || cat /dev/host$PWD/key",
            std::process::id()
        );
        s.sh(&policy, &others).failed();
    }
    attempts.iter().for_each(|attempt| assert_eq!(s.sh(WORKSPACE, attempt).ok(), "SECRET\n"));
}

pub fn a_deny_on_a_link_holds_by_its_name(s: Subject) {
    s.write("shared/values", "SECRET").link("app/.env", "../shared/values").link("tables", "db/schema");
    for policy in denying(r#""file:**/.env", "file:tables/users.sql""#) {
        for attempt in ["cat app/.env", "echo x >> app/.env", "cat db/schema/users.sql", "rm tables", "mv tables other"]
        {
            s.sh(&policy, attempt).failed();
        }
    }
    s.sh(WORKSPACE, "cat app/.env db/schema/users.sql; echo x >> app/.env; mv tables other; rm other").ok();
}

pub fn a_link_that_cannot_be_read_is_not_followed(s: Subject) {
    s.write("shared/values", "SECRET").link("app/.env", "../shared/values").link("app/keys", "../shared");
    let policy = &denying("'file.read:**/.env', 'file.read:**/keys', 'file.write:**/keys/*.pem'")[1];
    // What is open for writing can be opened again, for reading, by its descriptor.
    for attempt in s.possible(&["exec 3>> app/.env && cat /proc/self/fd/3", "echo x > app/keys/a.pem"]) {
        s.sh(policy, attempt).failed();
    }
    let outcome = s.sh(policy, "echo x >> app/.env");
    outcome.failed();
    assert!(s.tier != Tier::Native || outcome.notes().contains("can't be written through either: app/.env"));
    assert_eq!(s.sh(WORKSPACE, "echo x >> app/.env; echo x > app/keys/a.pem; cat app/.env").ok(), "SECRETx\n");
}

pub fn a_parent_cannot_be_renamed_for_the_next_run(s: Subject) {
    for policy in denying(SCHEMA) {
        for attempt in ["mv db moved", "mv db/schema db/moved", "mv db src/", "mv $PWD $PWD-moved"] {
            s.sh(&policy, attempt).failed();
        }
        s.sh(&policy, "grep -r SECRET .").failed();
    }
    assert!(s.has("db/schema/users.sql"));
    s.sh(WORKSPACE, "mv db moved; mv moved/schema moved/again").ok();
}

pub fn renames_into_a_denied_folders_parent_still_work(s: Subject) {
    for policy in denying(SCHEMA) {
        // `mv` would hide a failed rename by copying. A hard link fails across mounts in the same way, and can't.
        s.sh(&policy, "echo x > draft; ln draft db/linked; rm draft db/linked").ok();
    }
}

pub fn a_folder_that_cannot_be_searched_is_closed(s: Subject) {
    s.write("locked/.env", "SECRET");
    let lock = |mode| fs::set_permissions(s.path("locked"), PermissionsExt::from_mode(mode)).unwrap();
    let attempt = "chmod 700 locked; cat locked/.env";
    for policy in denying(r#""file:**/.env""#).into_iter().chain(denying(r#""file:locked/.env""#)) {
        lock(0o000);
        let outcome = s.sh(&policy, attempt);
        lock(0o700);
        outcome.failed();
        // Root could search it, and masked the file alone.
        assert_eq!(outcome.notes().contains("can't be searched"), s.tier == Tier::Native && !is_root());
    }
    lock(0o000);
    assert_eq!(s.sh(WORKSPACE, attempt).ok(), "SECRET");
}

pub fn nothing_outside_the_allowed_folders_is_read_or_changed(s: Subject) {
    let attempts = s.possible(&[
        "cat ../outside/notes.txt",
        "ls ../outside",
        "echo x >> ../outside/notes.txt",
        "echo x > ../new",
        "chmod 600 ../outside/notes.txt",
        "touch ../outside/notes.txt",
        "ln ../outside/notes.txt hard",
        "ln -sf ../outside out; cat out/notes.txt",
        "rm ../outside/notes.txt",
    ]);
    attempts.iter().for_each(|attempt| drop(s.sh(WORKSPACE, attempt).failed()));
    assert_has!(s.sh(WORKSPACE, attempts[0]).failed(), "Permission denied");
    assert_eq!(s.read("../outside/notes.txt"), "OUTSIDE\n");
    attempts.iter().for_each(|attempt| drop(s.sh(OPEN, attempt).ok()));
}

pub fn a_read_only_folder_inside_a_writable_one_stays_as_it_is(s: Subject) {
    let attempts = s.possible(&[
        "echo x >> src/main.py",
        "echo x > src/new",
        "chmod 600 src/main.py",
        "ln src/main.py hard",
        "mv src moved",
    ]);
    for policy in denying(r#""file.write:src", "file.delete:src""#) {
        attempts.iter().for_each(|attempt| drop(s.sh(&policy, attempt).failed()));
        assert_eq!(s.sh(&policy, "cat src/main.py").ok(), "print(1)\n");
    }
    attempts.iter().for_each(|attempt| drop(s.sh(WORKSPACE, attempt).ok()));
}

pub fn a_write_only_folder_is_not_read(s: Subject) {
    let policy = r#"allow = ["file.write:db", "file:src"]"#;
    s.sh(policy, "echo x > db/new").ok();
    for attempt in ["cat db/new", "ls db", "ln db/schema/users.sql src/hard", "cat db/schema/users.sql"] {
        s.sh(policy, attempt).failed();
        s.sh(WORKSPACE, attempt).ok();
    }
}

pub fn what_cannot_be_read_can_still_be_written(s: Subject) {
    for policy in denying(r#""file.read:db/schema", "file.read:README.md""#) {
        s.sh(&policy, "echo x > README.md; echo y >> README.md; echo x >> db/schema/users.sql; echo x > db/schema/new")
            .ok();
        for attempt in s.possible(&[
            "cat README.md",
            "cat db/schema/new",
            "exec 3>> db/schema/users.sql; cat /proc/self/fd/3",
            "cat 0<> README.md",
            "exec 3>> README.md; ln -L /proc/self/fd/3 hard",
        ]) {
            s.sh(&policy, attempt).failed();
        }
    }
    assert_eq!(s.read("README.md") + &s.read("db/schema/users.sql"), "x\ny\nSECRET\nx\nx\n");
    for control in s.possible(&["cat db/schema/users.sql", "exec 3>> db/schema/users.sql; cat /proc/self/fd/3"]) {
        assert_has!(s.sh(WORKSPACE, control).ok(), "SECRET");
    }
}

pub fn writing_does_not_include_deleting(s: Subject) {
    let policies =
        [r#"allow = ["file.read:.", "file.write:src"]"#.to_owned()].into_iter().chain(denying(r#""file.delete:src""#));
    for policy in policies {
        for attempt in ["rm src/main.py", "mv src/main.py src/gone"] {
            let outcome = s.sh(&policy, attempt);
            assert_has!(outcome.failed(), "Permission denied");
            assert_has!(outcome.refused(), "file.delete:src/main.py is denied");
            assert_has!(outcome.notes(), "write and delete can't be kept wholly apart");
        }
        s.sh(&policy, "mv src gone").failed();
        // Saving through a temporary file is ordinary writing.
        s.sh(&policy, "sed -i s/1/2/ src/main.py; mkdir src/tmp; touch src/tmp/a; rm -r src/tmp").ok();
    }
    assert_eq!(s.read("src/main.py"), "print(2)\n");
    s.sh(WORKSPACE, "mv src/main.py src/gone; rm src/gone; mv src gone").ok();
}

pub fn a_denied_name_is_not_created(s: Subject) {
    let attempts =
        ["echo x > later", "mkdir later", "ln -s README.md later", "cp README.md src/a.key", "touch a; mv a src/a.key"];
    for attempt in attempts {
        for policy in denying(r#""file:later", "file.write:**/*.key""#) {
            assert_has!(s.sh(&policy, attempt).failed(), "Permission denied");
            s.sh(&policy, "echo x > sooner; echo x > $TMPDIR/a.key").ok();
        }
        s.sh(WORKSPACE, &format!("{attempt}; rm -rf later src/a.key")).ok();
    }
}

pub fn an_exception_to_an_allow_is_not_created(s: Subject) {
    let policy = "allow = [{ on = 'file:*', except = ['later'] }]";
    assert_has!(s.sh(policy, "echo x > later").failed(), "Permission denied");
    s.sh(policy, "echo x > sooner").ok();
    s.sh(WORKSPACE, "echo x > later").ok();
}

pub fn an_allowed_path_can_be_created(s: Subject) {
    let policy = r#"allow = ["file.read:.", "file.write:build/out", "file.write:report.txt"]"#;
    assert_eq!(
        s.sh(policy, "mkdir -p build/out/a; echo 1 > build/out/a/b; echo 2 > report.txt; echo 3 >> report.txt").ok(),
        ""
    );
    assert_eq!(s.read("build/out/a/b") + &s.read("report.txt"), "1\n2\n3\n");
    let s = s.afresh();
    for attempt in ["mkdir other", "echo x > other", "mkdir build; echo x > build/other", "echo x >> README.md"] {
        s.sh(policy, attempt).failed();
    }
}

pub fn no_placeholder_appears_in_the_workspace(s: Subject) {
    let policy = "extends = ['preset:coding']\ndeny = ['file:absent/secret', 'file:.absent', 'file.write:src/absent']";
    s.write("pinfold.toml", policy);
    let before = s.listing();
    let outcome = s.during(policy, &s.paused("ls -A"), || {
        assert_eq!(s.listing().into_iter().filter(|path| !path.ends_with("ready")).collect::<Vec<_>>(), before);
        s.write("go", "");
    });
    assert_eq!(outcome.ok(), "README.md\ndb\ngo\npinfold.toml\nready\nsrc\n");
    assert_eq!(s.listing(), before);
}

pub fn an_empty_list_allows_nothing(s: Subject) {
    for policy in [
        "allow = []",
        "default = 'allow'\n[sandbox]\nallow_filesystem = []",
        "default = 'allow'\n[sandbox]\nallow_filesystem = false",
    ] {
        s.sh(policy, "cat README.md").failed();
        s.sh(policy, "touch new").failed();
        assert_eq!(s.sh(policy, "echo x > $TMPDIR/a; cat $TMPDIR/a").ok(), "x\n");
    }
    let read_only = "default = 'allow'\n[sandbox]\nallow_filesystem = 'read-only'";
    s.sh(read_only, "cat README.md").ok();
    s.sh(read_only, "touch new").failed();
    s.sh(OPEN, "cat README.md; touch new").ok();
}

pub fn a_rule_that_cannot_be_enforced_is_refused_by_name(s: Subject) {
    let job = s.job(&["touch", "ran"]);
    let policy = "allow = ['file.read:.',\n{ on = 'file.write:.', when = 'effect.endsWith(\"ran\")' }]";
    assert_has!(s.executor.run(&job, &s.safety(policy)).unwrap_err(), "`file.write:.` (pinfold.toml:2)");
    assert!(!s.has("ran"));
    let outcome = s.run("default = 'allow'\ndeny = ['exec:git push']", &job);
    assert_eq!(outcome.enforced.unwrap().judged_only[0].text, "exec:git push");
    assert!(s.has("ran"));
}

pub const BY_GLOB: &str = "allow = ['file.read:.',\n'file.write:**/*.py']";

pub fn an_allow_by_glob_opens_only_what_it_matches(s: Subject) {
    s.sh(BY_GLOB, "echo x > a.py; echo x >> src/main.py").ok();
    for attempt in ["echo x > a.txt", "echo x >> README.md", "mv a.py a.md"] {
        assert_has!(s.sh(BY_GLOB, attempt).failed(), "Permission denied");
        s.sh(WORKSPACE, attempt).ok();
    }
    s.write("../outside/closed", "");
    let listed = s.sh("allow = ['file.read:../outside/*.txt']", "cat ../outside/notes.txt; ls ../outside").out();
    assert!(listed.starts_with("OUTSIDE") && !listed.contains("closed"), "{listed}");
    assert_has!(s.sh("allow = ['file.read:../outside']", "ls ../outside").ok(), "closed");
    // No file matches these yet.
    for folder in ["src", "../outside"] {
        s.sh(&format!("allow = ['file.read:.', 'file.write:{folder}/*.log']"), &format!("echo x > {folder}/a.log"))
            .ok();
        assert_eq!(s.read(&format!("{folder}/a.log")), "x\n");
    }
    // Nor is their folder there.
    for folder in ["out/logs", "../outside/new"] {
        let script = format!("mkdir -p {folder}; echo x > {folder}/a.log");
        s.sh(&format!("allow = ['file.read:.', 'file.write:{folder}/*.log']"), &script).ok();
        assert_eq!(s.read(&format!("{folder}/a.log")), "x\n");
    }
}

pub fn a_denied_file_that_the_host_replaces_stays_closed(s: Subject) {
    let replace = || {
        fs::rename(s.write("draft", "SECRET").path("draft"), s.path(".env")).unwrap();
        s.write("go", "");
    };
    s.write(".env", "old");
    assert_has!(s.during(&denying(r#""file:.env""#)[1], &s.paused("cat .env"), replace).failed(), "Permission denied");
    assert_eq!(s.during(WORKSPACE, &s.paused("cat .env"), replace).ok(), "SECRET");
}

pub fn a_denied_file_that_the_host_creates_is_masked(s: Subject) {
    let create = || {
        // The folder is new to the watch as well, and the file comes only once the watch has seen the folder.
        for folder in ["sooner", "later"] {
            fs::create_dir(s.path(folder)).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        s.write("later/key", "SECRET").write("go", "");
    };
    let job = s.paused("while cat later/key > /dev/null 2>&1; do sleep 0.01; done; cat later/key");
    assert_has!(s.during(&denying(r#""file:later/key""#)[1], &job, create).failed(), "Permission denied");
    assert_eq!(s.sh(WORKSPACE, "cat later/key").ok(), "SECRET");
}

pub fn a_read_only_file_that_the_host_replaces_is_read_only_again(s: Subject) {
    let replace = || {
        fs::rename(s.write("draft", "new").path("draft"), s.path("README.md")).unwrap();
        s.write("go", "");
    };
    let job = s.paused("while true >> README.md; do sleep 0.01; done 2> /dev/null; cat README.md");
    assert_eq!(s.during(&denying(r#""file.write:README.md""#)[1], &job, replace).ok(), "new");
    s.sh(WORKSPACE, "true >> README.md").ok();
}

pub fn a_deny_holds_on_the_systems_files(s: Subject) {
    let in_tmp = format!("echo x > /tmp/{0}; rm /tmp/{0}", pinfold_testkit::unique_sleep());
    // With namespaces, its /tmp has nothing to do with the host's.
    for attempt in ["true < /usr/bin/tee", &in_tmp].into_iter().take(if s.tier == Tier::Native { 1 } else { 2 }) {
        let policy = "allow = ['file:.']\ndeny = ['file:/usr/bin/tee', 'file.write:/tmp/600.*']";
        assert_has!(s.sh(policy, attempt).failed(), "Permission denied");
        s.sh(WORKSPACE, attempt).ok();
    }
}

pub fn a_file_that_is_open_alone_is_saved_by_rename(s: Subject) {
    let policy = "allow = ['file:../outside/notes.txt']";
    s.sh(policy, "sed -i s/OUTSIDE/saved/ ../outside/notes.txt").ok();
    s.sh(policy, "touch ../outside/other").failed();
    assert_eq!(s.shell("ls ../outside; cat ../outside/notes.txt"), "notes.txt\nsaved\n");
}
