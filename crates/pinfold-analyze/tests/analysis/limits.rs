//! Input that is too large, too deep or made to be slow. Each must end, with a refusal that names the limit.

use pinfold_policy::{Decision, Verdict};
use pinfold_testkit::assert_has;
use serde_json::json;

use crate::world::{NARROW, World};

fn nest(open: &str, middle: &str, close: &str, depth: usize) -> String {
    format!("{}{middle}{}", open.repeat(depth), close.repeat(depth))
}

#[track_caller]
fn assert_refused(decision: &Decision, limit: &str) {
    assert_has!(decision.reason, limit);
    assert_eq!(decision.verdict, Verdict::Deny);
}

#[test]
fn a_command_past_a_limit_is_refused_by_name() {
    let world = World::new(NARROW);
    for (command, limit) in [
        (format!("echo {}", "a".repeat(1 << 20)), "1 MiB at most"),
        (nest("echo $(", "ls", ")", 100), "64 deep"),
        (nest("echo $(", "ls", ")", 50_000), "64 deep"),
        (nest("echo ${a:-", "b", "}", 1000), "64 deep"),
        (nest("( ", "ls", " )", 100_000), "64 deep"),
        (nest("( ", "ls", " )", 11), "10 deep"),
        (nest("{ ", "ls", "; }", 100), "64 deep"),
        (nest("{ ", "ls", "; }", 100_000), "more than 100000"),
        (nest("{ ", "ls", "; }", 10_000), "8192 of `if`"),
        (nest("case a in a) ", "ls", ";; esac", 11), "10 deep"),
        (nest("env ", "ls", "", 100), "64 deep"),
        (nest("eval ", "ls", "", 100), "64 deep"),
        ("ls;".repeat(200_000), "more than 100000"),
    ] {
        assert_refused(&world.shell(&command), limit);
    }
}

#[test]
fn large_and_deep_commands_within_the_limits_are_read_to_the_end() {
    let world = World::new(NARROW);
    let body = "print('a (line) of $text') # \"quoted\"\n".repeat(20_000);
    let script = "echo \"${HOME} $(pwd)\" >> build/out.txt\n".repeat(1500);
    for command in [
        format!("cat > build/a.py <<'EOF'\n{body}EOF\n@"),
        format!("cat > build/a.js <<'EOF'\n{}EOF\n@", "let a = `${b} ${c}`; $(d);\n".repeat(20_000)),
        format!("{script}@"),
        format!("{}@", "true && ".repeat(2000)),
        format!("{}@", "sort | ".repeat(2000)),
        format!("echo {}; @", "word ".repeat(20_000)),
        nest("echo $(", "@", ")", 8),
        nest("if true; then ", "@", "; fi", 20),
        nest("for a in 1 2; do ", "@", "; done", 6),
        nest("env ", "@", "", 30),
    ] {
        let decision = world.shell(&command.replace('@', "ls"));
        assert_eq!(decision.verdict, Verdict::Allow, "{}: {}", &command[..40], decision.reason);
        assert_has!(world.shell(&command.replace('@', "git push")).reason, "denied by `exec:git push`");
    }
}

#[test]
fn a_command_that_multiplies_is_stopped() {
    let world = World::new(NARROW);
    let functions: String = (1..40).map(|n| format!("f{n}() {{ f{0}; f{0}; }}; ", n - 1)).collect();
    for command in [
        format!("cat {}", "{a,b}".repeat(60)),
        "cat {1..99999999999} .env".to_owned(),
        format!("a=xxxxxxxx; {} cat $a", "a=$a$a$a$a; ".repeat(100)),
        format!("a=(x x); {} cat \"${{a[@]}}\" .env", "a=(\"${a[@]}\" \"${a[@]}\"); ".repeat(100)),
        format!("set -- x x; {} cat \"$@\" .env", "set -- \"$@\" \"$@\"; ".repeat(100)),
        format!("a=xxxxxxxx; {} cat {} .env", "a=$a$a$a$a; ".repeat(7), "$a".repeat(200_000)),
        format!("f0() {{ cat .env; }}; {functions} f39"),
        nest("for a in 1 2 3 4 5 6 7 8 9; do ", "cat $a .env", "; done", 15),
        nest("while true; do a=${a}x; ", "cat $a", "; done", 15),
        "a='eval $a'; eval $a".to_owned(),
        "cat .env; cat <<'' $(".to_owned(),
        format!("{} cat .env", (0..40_000).map(|n| format!("a{n}=1; ")).collect::<String>()),
        format!("{} cat .env", "pushd src; cd a; ".repeat(30_000)),
        format!("echo {} $(cat .env)", "$(( '(' ) )".repeat(50_000)),
        format!("{} cat .env", "cp -r src/app build/a; ln -s a build/b; ".repeat(20_000)),
        nest("case a in a) :;; esac|a) ", "cat .env", "", 200),
        format!("x {} .env", "-- sh ".repeat(40_000)),
        format!("cat {} .env", "*/../".repeat(60)),
        nest("((", "cat .env", " ) )", 30),
        nest("a[", "cat .env", "]", 200),
        nest("echo $((", "cat .env", "", 200),
        format!("echo $(cat .env {}", "\")\" ".repeat(50_000)),
        format!("[[ {} ]]; cat .env", nest("( ! ", "a", " )", 500)),
        format!("find . {} -exec cat {{}} +", "! ".repeat(50_000)),
    ] {
        let decision = world.shell(&command);
        assert_ne!(decision.verdict, Verdict::Allow, "{command}");
        assert!(!decision.reason.contains("bug in pinfold") && decision.reason.len() < 2000, "{}", decision.reason);
    }
}

#[test]
fn python_past_a_limit_is_refused_by_name() {
    let world = World::new(NARROW);
    let python = |code: String| world.call("run_python", &json!({ "code": code }));
    assert_refused(&python("a = 1\n".repeat(200_000)), "1 MiB at most");
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("-", ""),
        ("not ", ""),
        ("lambda: ", ""),
        ("", "+1"),
        ("", ".a"),
        ("", "()"),
        ("f'{", "}'"),
        ("1 if 1 else ", ""),
    ] {
        assert_refused(&python(nest(open, "a", close, 50_000)), "1000 deep at most");
    }
    let doubling: String = (1..200).map(|n| format!("a{n} = a{0} + a{0}\n", n - 1)).collect();
    assert_ne!(python(format!("a0 = 'x'\n{doubling}open(a199)")).verdict, Verdict::Allow);
    assert_ne!(python("a = input()\n".repeat(40_000) + &"open(a)\n".repeat(40_000)).verdict, Verdict::Allow);
    for code in [
        "print(1)\n".repeat(20_000),
        nest("(", "1", ")", 190),
        format!("a = [{}]", "1, ".repeat(200_000)),
        format!("if a: pass\n{}", "elif a: pass\n".repeat(20_000)),
    ] {
        assert_eq!(python(code.clone()).verdict, Verdict::Allow);
        assert_has!(python(code + "\nopen('.env')").reason, "file.read:.env is denied");
    }
}

#[test]
fn sql_past_a_limit_is_refused_by_name() {
    let world = World::new("default = 'allow'\ndeny = ['db:secrets']");
    let sql = |sql: String| world.call("run_sql", &json!({ "sql": sql }));
    assert_refused(&sql("SELECT 1;".repeat(200_000)), "1 MiB at most");
    assert_refused(&sql(nest("SELECT * FROM (", "SELECT 1", ") t", 10_000)), "32 deep at most");
    assert_refused(&sql(format!("SELECT {}1", "1+".repeat(100_000))), "2000");
    assert_refused(&sql(format!("SELECT * FROM a{}", " JOIN a".repeat(100_000))), "4000 keywords at most");
    for chain in [
        "SELECT * FROM a|| JOIN a",
        "SELECT a::||ARRAY<",
        "SELECT ||INTERVAL ",
        "||EXPLAIN ",
        "SELECT 1|| UNION SELECT 1",
    ] {
        let (start, link) = chain.split_once("||").unwrap();
        assert_ne!(sql(format!("{start}{}; TABLE secrets", link.repeat(1990))).verdict, Verdict::Allow);
    }
    for odd in [
        nest("NOT ", "1", "", 50_000),
        nest("CASE WHEN ", "1", " THEN 1 END", 20_000),
        nest("CAST(", "", "", 30),
        nest("POSITION(", "", "", 30),
        nest("INTERVAL ", "", "", 200),
    ] {
        assert_ne!(sql(format!("SELECT {odd} FROM secrets")).verdict, Verdict::Allow);
    }
    for large in [
        format!("INSERT INTO t VALUES {}(0)", "(1, 'a'), ".repeat(20_000)),
        format!("{}SELECT 1", "SELECT 1 UNION ".repeat(500)),
        nest("SELECT * FROM (", "SELECT 1", ") t", 15),
    ] {
        assert_eq!(sql(large.clone()).verdict, Verdict::Allow);
        assert_has!(sql(large + "; SELECT * FROM secrets").reason, "db.read:secrets is denied");
    }
}

#[test]
fn an_argument_with_too_many_values_is_refused() {
    let world = World::new(NARROW);
    let load = |count| world.call("load_files", &json!({ "files": vec!["README.md"; count] }));
    assert_eq!(load(2000).verdict, Verdict::Allow);
    assert_refused(&load(2001), "more than 2000 values");
}

#[test]
fn only_a_call_that_lists_folders_is_marked_as_slow() {
    thread_local! {
        static IS_SLOW: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    }
    pinfold_policy::relieve_with(|_| IS_SLOW.set(true));
    let world = World::new(NARROW);
    for (command, is_slow) in [("cat src/a", false), ("cat */*.txt", true), ("cat **/a", true), ("grep -r a .", true)] {
        world.shell(command);
        assert_eq!(IS_SLOW.replace(false), is_slow, "{command}");
    }
}
