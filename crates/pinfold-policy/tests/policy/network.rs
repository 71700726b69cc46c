use std::sync::Arc;

use pinfold_policy::{Caller, Reach, SafetyPolicy};
use pinfold_testkit::Site;

use crate::{expect, load};

fn safety(text: &str) -> SafetyPolicy {
    SafetyPolicy::new(&Arc::new(load(&Site::default(), text)), Caller::agent("default"))
}

#[test]
fn a_rule_without_a_port_opens_every_port_and_a_wildcard_only_subdomains() {
    let policy = load(
        &Site::default(),
        "allow = ['network:example.org', 'network:api.test:443', 'network:*.wikipedia.org', 'network:bücher.test']",
    );
    expect(
        &policy,
        "
        allow network:example.org:22
        allow network:EXAMPLE.org.
        allow network:https://example.org/a
        deny  network:https://example.org@evil.test/
        deny  network:www.example.org
        allow network:api.test:443
        deny  network:api.test:80
        deny  network:api.test
        allow network:en.m.wikipedia.org
        deny  network:wikipedia.org
        deny  network:notwikipedia.org
        allow network:xn--bcher-kva.test",
    );
}

const LOCAL: &str = "localhost a.localhost 127.0.0.1 127.1 2130706433 0x7f.1 0.0.0.0 [::1] [::ffff:127.0.0.1] 10.1.2.3 172.16.0.1 \
    192.168.1.1 169.254.169.254 [fd00:ec2::254] [fe80::1] [64:ff9b::a9fe:a9fe] 100.100.100.200 listen:3000 unix:/run/a.sock unix:@a";

#[test]
fn local_addresses_open_only_by_being_named() {
    let denied: String = LOCAL.split_whitespace().map(|target| format!("deny network:{target}\n")).collect();
    for wide in ["network", "network:*", "network:0.0.0.0/0", "*"] {
        expect(
            &load(&Site::default(), &format!("allow = ['{wide}']")),
            &format!("{denied}allow network:93.184.216.34"),
        );
    }
    let named =
        "allow = ['network:localhost:5432', 'network:10.0.0.0/8', 'network:listen:3000', 'network:unix:/run/a.sock']";
    let table =
        "network:127.0.0.1:5432\nnetwork:[::1]:5432\nnetwork:10.1.2.3\nnetwork:listen:3000\nnetwork:unix:/run/a.sock";
    let with = |verdict| table.lines().map(|effect| format!("{verdict} {effect}\n")).collect::<String>();
    expect(&load(&Site::default(), named), &(with("allow") + "deny network:localhost:22\ndeny network:listen:80"));
    expect(&load(&Site::default(), &format!("{named}\ndeny = ['network']")), &with("deny"));
}

#[test]
fn an_allowed_name_is_not_dialled_at_an_address_that_is_private_or_denied() {
    let network =
        safety("allow = ['network:*.example.org', 'network:10.0.0.5:5432']\ndeny = ['network:203.0.113.0/24']")
            .allow_network;
    let refuses = |address: &str| network.refuses_address(address.parse().unwrap()).is_some();
    for address in ["169.254.169.254:80", "127.0.0.1:443", "[::ffff:10.0.0.1]:443", "10.0.0.5:22", "203.0.113.9:443"] {
        assert!(refuses(address), "{address}");
    }
    assert!(!refuses("93.184.216.34:443") && !refuses("10.0.0.5:5432"));
    // A setting that lists the only hosts says nothing against their public addresses.
    let narrowed = safety("default = 'allow'\n[sandbox]\nallow_network = ['example.org']").allow_network;
    assert!(narrowed.refuses_address("93.184.216.34:443".parse().unwrap()).is_none());
    assert!(narrowed.refuses_address("169.254.169.254:80".parse().unwrap()).is_some());
}

#[test]
fn the_reach_of_a_sandbox_follows_the_rules() {
    for (text, reach) in [
        ("", Reach::Nothing),
        ("default = 'ask'", Reach::Nothing),
        ("default = 'allow'\ndeny = ['network']", Reach::Nothing),
        ("allow = ['network:listen:3000']", Reach::Nothing),
        ("allow = ['network']", Reach::Listed),
        ("default = 'allow'\nask = ['network:example.org']", Reach::Listed),
        ("default = 'allow'\ndeny = [{ on = 'network', except = ['example.org'] }]", Reach::Listed),
        ("default = 'allow'", Reach::Everything),
    ] {
        assert_eq!(safety(text).allow_network.reach(), reach, "{text}");
    }
}
