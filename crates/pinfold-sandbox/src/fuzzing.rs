//! Lets the fuzz targets reach the code that reads what a sandbox sends. Nothing here connects anywhere.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use pinfold_policy::{Endpoint, SafetyPolicy};

use crate::egress::{Egress, read_request};
use crate::executor::{ExecutorError, Job};
use crate::microvm::View;
use crate::scratch::Scratch;
use crate::stage::Changes;
pub use crate::stage::Entry;

/// Where the egress proxy would connect for this client, whether as a tunnel, and what it would send first.
pub fn proxy_request(mut client: impl Read) -> Result<(Endpoint, bool, Vec<u8>), String> {
    read_request(&mut client).map(|request| (request.endpoint, request.is_tunnel, request.opening))
}

pub fn dns_answer(policy: &SafetyPolicy, query: &[u8]) -> Option<Vec<u8>> {
    Egress::new(policy.allow_network.clone(), Arc::default()).answer(query)
}

pub fn change_set(tree: PathBuf, entries: Vec<(PathBuf, Entry)>) -> Result<Changes, String> {
    Changes::new(&[tree], entries, SystemTime::now())
}

/// The host's files, as a microVM's kernel is served them.
pub struct GuestFiles(View);

impl GuestFiles {
    pub fn new(policy: &SafetyPolicy) -> Result<Self, ExecutorError> {
        let job = Job { folder: policy.workspace().to_owned(), ..Job::default() };
        let scratch = Scratch::new(policy.machine(), "v", |_| ())?;
        View::new((&job, policy), None, scratch, &Arc::default()).map(|(view, _)| Self(view))
    }

    pub fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        self.0.answer(request)
    }

    pub fn apply(mut self) {
        self.0.apply().ok();
    }
}
