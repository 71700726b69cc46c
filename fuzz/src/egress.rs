//! What a sandbox sends to the egress proxy and to its DNS. No connection is made.

use std::io::Read;

use pinfold_policy::{Endpoint, SafetyPolicy};
use pinfold_sandbox::fuzzing::{dns_answer, proxy_request};
use pinfold_testkit::Site;

pub(crate) fn target(input: &[u8]) -> bool {
    thread_local!(static POLICY: SafetyPolicy = crate::safety(&Site::default(), "allow = ['network:*.example.org']"));
    let answer = POLICY.with(|policy| dns_answer(policy, input));
    assert!(answer.as_ref().is_none_or(|answer| answer[..2] == input[..2] && answer.len() <= 1024));

    let (first, second) = input.split_at(input.len() / 2);
    let (whole, cut) = (proxy_request(input).ok(), proxy_request(first.chain(second)).ok());
    assert_eq!(whole.as_ref().map(|it| &it.0), cut.as_ref().map(|it| &it.0));
    let Some((endpoint, false, opening)) = whole else { return answer.is_some() || cut.is_some() };
    // The server must take it for a request to the host that was judged.
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut head = httparse::Request::new(&mut headers);
    assert!(head.parse(&opening).unwrap().is_complete() && head.path.unwrap().starts_with('/'));
    let hosts = Vec::from_iter(head.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host")));
    let named = format!("http://{}/", str::from_utf8(hosts[0].value).unwrap());
    assert_eq!((hosts.len(), named.parse::<Endpoint>()), (1, Ok(endpoint)));
    true
}
