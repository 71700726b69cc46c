//! Real clients that know nothing of proxies, against real servers.

use std::fs;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::Arc;

use pinfold_testkit::{Server, assert_has, eventually, free_port, missing, need};

use crate::user::{Background, CODING, User};

fn allowing(rules: &str) -> String {
    format!("{CODING}\nallow = [{rules}]")
}

/// Servers refuse to run as root, or need more set up if they do.
fn unprivileged() -> Option<User> {
    User::each().last()
}

#[test]
fn nodes_fetch_reaches_an_allowed_host() {
    need!("node");
    let Some(user) = User::with_sandbox() else { return };
    let server = Server::http();
    user.write(
        "fetch.mjs",
        format!("console.log(await (await fetch('http://api.localhost:{}/')).text())", server.port),
    );
    user.policy(CODING).sh("pinfold run -- node fetch.mjs").failed();
    assert!(server.heard().is_empty());
    assert_eq!(user.policy(&allowing("'network:api.localhost'")).sh("pinfold run -- node fetch.mjs").ok(), "hello\n");
}

#[test]
fn psql_reaches_an_allowed_database() {
    need!("psql");
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let Some(bin) = versions.map(|version| version.path().join("bin")).find(|bin| bin.join("initdb").exists()) else {
        return missing("PostgreSQL's server");
    };
    let Some(user) = unprivileged() else { return };
    let (bin, port) = (bin.display(), free_port());
    user.sh(&format!("{bin}/initdb --no-sync -U test -A trust ../data")).ok();
    let serve = format!("exec {bin}/postgres -D ../data -h 127.0.0.1 -p {port} -k \"$PWD/../outside\"");
    let server = Background(user.start(&serve).stderr(Stdio::null()).spawn().unwrap());
    eventually("PostgreSQL is up", || user.sh(&format!("{bin}/pg_isready -h 127.0.0.1 -p {port}")).code == 0);

    let socket = format!("'network:unix:../outside/.s.PGSQL.{port}'");
    for (host, rule) in [("db.localhost", format!("'network:db.localhost:{port}'")), ("$PWD/../outside", socket)] {
        let query = format!("pinfold run -- psql -XAt -h {host} -p {port} -U test postgres -c 'select 6 * 7'");
        user.policy(CODING).sh(&query.replace("psql", "unseen psql")).failed();
        assert_eq!(user.policy(&allowing(&rule)).sh(&query).ok(), "42\n");
    }
    // Killed outright, it would leave its shared memory behind.
    user.sh(&format!("{bin}/pg_ctl -D ../data -m fast -W stop")).ok();
    { server }.0.wait().unwrap();
}

#[test]
fn ssh_reaches_an_allowed_host_with_a_key_that_only_the_agent_holds() {
    need!("ssh", "ssh-agent", "sshd");
    let Some(mut user) = unprivileged() else { return };
    // Where agents usually are, and where the sandbox has a folder of its own.
    let folder = pinfold_testkit::Site::under("/tmp");
    folder.shell("chmod 777 .");
    user.set("SSH_AUTH_SOCK", folder.path("agent.sock"));
    let _agent = Background(user.start("exec ssh-agent -D -a $SSH_AUTH_SOCK").stdout(Stdio::null()).spawn().unwrap());
    eventually("the agent is up", || folder.has("agent.sock"));
    user.sh(
        "for key in host user; do ssh-keygen -qt ed25519 -N '' -f ../outside/$key; done; ssh-add -q ../outside/user",
    )
    .ok();

    let user = Arc::new(user);
    let (owner, behind) = (Arc::clone(&user), Server::http());
    let server = Server::new(move |client: TcpStream| {
        let options = "-f /dev/null -h $PWD/../outside/host -o AuthorizedKeysFile=$PWD/../outside/user.pub -o StrictModes=no -o UsePAM=yes";
        let mut sshd = owner.start(&format!("exec $(command -v sshd) -i {options}"));
        sshd.stdin(OwnedFd::from(client.try_clone().unwrap()))
            .stdout(OwnedFd::from(client))
            .status()
            .unwrap()
            .to_string()
    });
    let options =
        format!("-o BatchMode=yes -o StrictHostKeyChecking=accept-new -p {} -W 127.0.0.1:{}", server.port, behind.port);
    let ssh = format!("printf 'GET / HTTP/1.0\\r\\n\\r\\n' | pinfold run -- ssh {options} git.localhost");
    let (host, agent) = (format!("'network:git.localhost:{}'", server.port), "'network:unix:$SSH_AUTH_SOCK'");
    assert_has!(user.policy(&allowing(agent)).sh(&ssh).failed(), "pinfold: network:");
    assert_has!(user.policy(&allowing(&host)).sh(&ssh).failed(), "Permission denied (publickey");
    assert_has!(user.policy(&allowing(&format!("{host}, {agent}"))).sh(&ssh).ok(), "hello");
}

/// In a network of the test's own, where a name resolves to an address that counts as public.
#[test]
fn a_name_is_resolved_outside_and_its_address_is_checked() {
    need!("unshare", "ip", "curl", "python3");
    let Some(user) = User::with_sandbox() else { return };
    user.write("../outside/hosts", "203.0.113.5 api.example.test other.example.test\n");
    let allow = "allow = ['exec', 'network:api.example.test:8080']";
    user.write("named.toml", allow).write("checked.toml", format!("{allow}\ndeny = ['network:203.0.113.0/24']"));
    user.write("inside.sh", r#"
        ip link set lo up; ip address add 203.0.113.5/32 dev lo; mount --bind ../outside/hosts /etc/hosts
        python3 -m http.server 8080 --bind 203.0.113.5 > /dev/null 2>&1 &
        trap "kill $!" EXIT
        until curl -so /dev/null http://other.example.test:8080/; do sleep 0.05; done
        for proxy in '' '*'; do
            for attempt in 'named api.example.test' 'named other.example.test' 'named 203.0.113.5' 'checked api.example.test'; do
                set -- $attempt
                pinfold run --policy $1.toml -- curl -sf --noproxy "$proxy" http://$2:8080/README.md || echo refused
            done
        done"#);
    let ran = user.sh("unshare --map-root-user --net --mount sh -e inside.sh");
    assert_has!(ran.err, "api.example.test:8080 resolves to an address that is refused");
    assert_eq!(ran.ok(), "readme\nrefused\nrefused\nrefused\n".repeat(2));
}
