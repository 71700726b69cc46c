//! A database's URL, and how the connection to it is secured.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::describe;

pub(super) struct Address {
    pub config: Config,
    /// The file of the authorities to trust, in place of the system's.
    roots: Option<String>,
}

impl Address {
    /// No error quotes the URL, which may hold a password.
    pub(super) fn parse(url: &str) -> Result<Self, String> {
        let (base, query) = url.rsplit_once('?').unwrap_or((url, ""));
        let own = |key: &str| query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
        let rest = query.split('&').filter(|pair| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert="));
        let config = format!("{base}?{}", rest.collect::<Vec<_>>().join("&")).parse::<Config>();
        let mut config = config.map_err(|error| format!("the store's URL is invalid: {}", describe(&error)))?;
        let is_here = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback()),
            #[cfg(unix)]
            Host::Unix(_) => true,
        };
        let mode = match own("sslmode") {
            None if config.get_hosts().iter().all(is_here) && own("sslrootcert").is_none() => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some("prefer" | "allow") => SslMode::Prefer,
            Some("disable") => SslMode::Disable,
            Some(_) => return Err("the store's `sslmode` is `disable`, `prefer` or `verify-full`".to_owned()),
        };
        config.ssl_mode(mode).application_name("pinfold");
        let roots = own("sslrootcert").filter(|file| *file != "system");
        let roots = roots.map(|file| percent_encoding::percent_decode_str(file).decode_utf8_lossy().into_owned());
        Ok(Self { config, roots })
    }

    /// For messages.
    pub(super) fn name(&self) -> String {
        let host = self.config.get_hosts().first().map(|host| match host {
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        });
        let port = self.config.get_ports().first().copied().unwrap_or(5432);
        format!("PostgreSQL at {}:{port}/{}", host.unwrap_or_default(), self.config.get_dbname().unwrap_or_default())
    }

    /// A server's certificate is always checked, and its name too.
    pub(super) fn tls(&self) -> Result<ClientConfig, String> {
        #[expect(deprecated, reason = "the other provider sets itself up at each start of pinfold, a hook's too")]
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().map_err(|error| describe(&error))?;
        let mut roots = RootCertStore::empty();
        let builder = match &self.roots {
            Some(file) => {
                let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
                roots.add_parsable_certificates(read.map_err(|error| format!("`sslrootcert` {file}: {error}"))?);
                builder.with_root_certificates(roots)
            }
            None if self.config.get_ssl_mode() == SslMode::Disable => builder.with_root_certificates(roots),
            None => builder.with_platform_verifier().map_err(|error| describe(&error))?,
        };
        Ok(builder.with_no_client_auth())
    }
}
