//! What every HTTP client of pinfold's has in common.

use std::time::Duration;

use pinfold::Error;
use pinfold::entry::Machine;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

/// How long a connection may take to be made.
pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(30);

pub(crate) fn cryptography() -> rustls::crypto::CryptoProvider {
    #[expect(deprecated, reason = "the other provider sets itself up at each start of pinfold, a hook's too")]
    rustls::crypto::ring::default_provider()
}

/// The innermost of an error's causes, which is the one that says what to mend.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().map(ToString::to_string).unwrap_or_default()
}

/// The user's own headers, with each `${NAME}` filled in. No error shows a value.
pub(crate) fn configured(written: &[(String, String)], machine: &Machine) -> Result<HeaderMap, Error> {
    let header = |(name, value): &(String, String)| {
        let fail = |why: &str| Error::Input(format!("the header `{name}` {why}"));
        let filled = machine.fill(value).map_err(|why| fail(&why))?;
        let mut value =
            HeaderValue::try_from(filled.trim()).map_err(|_| fail("has a character that HTTP can't carry"))?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(|_| fail("has no valid name"))?, value))
    };
    written.iter().map(header).collect()
}
