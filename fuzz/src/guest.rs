//! What a microVM's guest sends: frames, and the FUSE requests in them.

use std::fs::File;

use pinfold_sandbox::fuzzing::GuestFiles;
use pinfold_testkit::Site;
use pinfold_wire::{Arrival, Fields, Link, Message, Record};

const LOOKUP: u32 = 1;
/// The operations whose replies start with a node.
const NAMING: [u32; 6] = [LOOKUP, 6, 8, 9, 13, 35];

pub(crate) fn target(mut input: &[u8]) -> bool {
    let site = Site::default();
    site.link("tables", "db/schema").link("out", "../outside");
    // Otherwise the guest could write the secret's text without having read it.
    if input.windows(6).any(|it| it == b"SECRET") {
        return false;
    }
    let mut files = GuestFiles::new(&crate::safety(&site, crate::CLOSED)).unwrap();
    let mut ask = |operation: u32, node: u64, body: &[u8]| {
        let reply = files.answer(&Record::default().u32s(&[0, operation]).u64s(&[1, node, 0, 0]).bytes(body).0)?;
        assert!(!reply.windows(7).any(|it| it == b"SECRET\n" || it == b"OUTSIDE"));
        Fields(reply.get(16..)?).u64().filter(|_| NAMING.contains(&operation))
    };
    let step = |node, name: &std::ffi::OsStr| ask(LOOKUP, node, &[name.as_encoded_bytes(), b"\0"].concat());
    let mut nodes = vec![site.workspace.iter().skip(1).try_fold(1, step).unwrap()];

    let (link, mut streams) = (Link::new(File::create("/dev/null").unwrap(), true), Vec::new());
    while let Ok(arrival) = link.receive(&mut input) {
        match arrival {
            // An operation, and which of the known nodes it is on, in place of the header that a fuzzer can't guess.
            Arrival::Message(Message::File(request)) => {
                if let [operation, node, body @ ..] = &*request {
                    let found = ask((*operation).into(), nodes[usize::from(*node) % nodes.len()], body);
                    nodes.extend(found);
                }
            }
            other => streams.push(other),
        }
    }
    files.apply();
    crate::assert_intact(&site);
    nodes.len() > 1
}
