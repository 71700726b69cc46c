//! What only a container engine has, and the fallback inside a container of that engine's.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use pinfold_sandbox::{Docker, Executor};
use pinfold_testkit::{IMAGE, Server, Site, again_unprivileged, assert_has, engine};

use crate::subject::{OPEN, Subject, Text, WORKSPACE};

pub fn executor() -> Option<Docker> {
    Some(Docker { socket: Some(engine()?), image: Some(IMAGE.into()) })
}

fn subject() -> Option<Subject> {
    Subject::new(executor()?, "/var/tmp")
}

#[test]
fn the_contract_holds_in_docker_for_an_unprivileged_user() {
    again_unprivileged("docker::");
}

#[test]
fn a_folder_among_the_systems_is_mounted_where_a_glob_allows_writing() {
    let Some(s) = executor().and_then(|docker| Subject::new(docker, "/run/lock")) else { return };
    let policy = "allow = ['file.read:.', 'file.write:../outside/*.log']";
    s.sh(policy, "echo x > ../outside/a.log").ok();
    assert_eq!(s.read("../outside/a.log"), "x\n");
    for attempt in ["cat ../outside/notes.txt", "echo x > ../outside/a.txt"] {
        assert_has!(s.sh(policy, attempt).failed(), "Permission denied");
    }
}

#[test]
fn the_fallback_takes_over_inside_a_default_docker_container() {
    let Some(socket) = engine() else { return };
    let site = Site::default();
    site.shell(&format!("install '{}' tests", std::env::current_exe().unwrap().display()));
    let inside = |user: &str, command: &[&str]| {
        let mut docker = Command::new("/usr/bin/docker");
        docker.env("DOCKER_HOST", format!("unix://{}", socket.display()));
        docker.args(["run", "--rm", "--init", "--network=none", "--user", user, "-e", "PINFOLD_TEST_STRICT=1", "-v"]);
        let ran = docker
            .arg(format!("{}:/tests:ro", site.path("tests").display()))
            .arg(IMAGE)
            .args(command)
            .output()
            .unwrap();
        String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap()
    };
    assert_has!(inside("0", &["unshare", "-r", "true"]), "Operation not permitted");
    for (user, tests) in [("0", "native::"), ("65534", "native_on_an_older_kernel::")] {
        let report = inside(user, &["/tests", tests]);
        assert!(report.contains("test result: ok.") && !report.contains("ok. 0 passed"), "{report}");
    }
}

#[test]
fn a_docker_container_has_no_privilege_and_a_read_only_root() {
    let Some(s) = subject() else { return };
    let status = s.sh(OPEN, "touch made; cat /proc/self/status").ok();
    ["CapBnd:\t0000000000000000", "NoNewPrivs:\t1"].iter().for_each(|line| assert_has!(status, line));
    assert_eq!(s.shell("stat -c %u:%g made"), s.shell("stat -c %u:%g README.md"));
    assert_has!(s.sh(OPEN, "touch /etc/new").failed(), "Read-only file system");
}

#[test]
fn without_a_docker_engine_the_error_says_what_to_do() {
    let Some(mut s) = subject() else { return };
    let dead = s.path("dead.sock");
    drop(std::os::unix::net::UnixListener::bind(&dead).unwrap());
    for (host, fix) in [
        (format!("unix://{}", s.path("absent").display()), "; start it, or correct DOCKER_HOST"),
        (format!("unix://{}", dead.display()), "; start it, or correct DOCKER_HOST"),
        ("tcp://127.0.0.1:1".to_owned(), "DOCKER_HOST must be a `unix://` socket"),
    ] {
        s.set("DOCKER_HOST", host);
        assert_has!(Docker::default().run(&s.job(&["touch", "ran"]), &s.safety(WORKSPACE)).unwrap_err(), fix);
    }
    s.set("DOCKER_HOST", format!("unix://{}", engine().unwrap().display()));
    let found = Docker { socket: None, ..executor().unwrap() };
    found.run(&s.job(&["true"]), &s.safety(WORKSPACE)).unwrap().ok();
}

#[test]
fn docker_pulls_a_missing_image() {
    let Some(s) = subject() else { return };
    s.shell(
        r#"mkdir -p root blobs; for file in /bin/echo $(ldd /bin/echo | grep -o '/[^ ]*'); do cp -L --parents $file root; done
        tar -C root -cf layer .
        name() { echo sha256:$(sha256sum < $1 | cut -c1-64); }
        printf '{"architecture":"%s","os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["%s"]}}' \
            $(dpkg --print-architecture) $(name layer) > config
        gzip layer
        blob() { cp $1 blobs/$(name $1); printf '{"mediaType":"application/vnd.docker.%s","size":%s,"digest":"%s"}' $2 $(wc -c < $1) $(name $1); }
        printf '{"schemaVersion":2,"mediaType":"application/vnd.docker.distribution.manifest.v2+json","config":%s,"layers":[%s]}' \
            $(blob config container.image.v1+json) $(blob layer.gz image.rootfs.diff.tar.gzip) > blobs/latest
        cp blobs/latest blobs/$(name blobs/latest)"#,
    );
    let blobs = s.path("blobs");
    let registry = Server::new(move |mut client| {
        let mut reader = BufReader::new(client.try_clone().unwrap());
        // The engine tries TLS first.
        let is_plain = reader.fill_buf().is_ok_and(|first| first.first().is_some_and(u8::is_ascii_uppercase));
        let head = Vec::from_iter(
            is_plain
                .then(|| reader.lines().map_while(Result::ok).take_while(|it| !it.is_empty()))
                .into_iter()
                .flatten(),
        );
        let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let body = match path.strip_prefix("/v2/tool/") {
            Some(rest) => std::fs::read(blobs.join(rest.rsplit('/').next().unwrap())).ok(),
            None => (path == "/v2/").then(Vec::new),
        };
        let (status, body) = (if body.is_some() { 200 } else { 404 }, body.unwrap_or_default());
        let kind = "Content-Type: application/vnd.docker.distribution.manifest.v2+json";
        write!(client, "HTTP/1.0 {status} -\r\n{kind}\r\nContent-Length: {}\r\n\r\n", body.len()).ok();
        client.write_all(&body).ok();
        path.to_owned()
    });
    let on = |name| s.safety(&format!("[sandbox]\nimage = '127.0.0.1:{}/{name}'", registry.port));
    let job = s.job(&["echo", "pulled"]);
    assert_eq!(s.executor.run(&job, &on("tool")).unwrap().ok(), "pulled\n");
    let requests = registry.heard().len();
    assert_eq!(s.executor.run(&job, &on("tool")).unwrap().ok(), "pulled\n");
    assert_eq!(registry.heard().len(), requests);
    assert_has!(s.executor.run(&job, &on("absent")).unwrap_err(), "can't pull the image 127.0.0.1");
}
