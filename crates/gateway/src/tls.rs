//! The server's side of TLS 1.2 and 1.3.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};
use tokio_rustls::server::TlsStream;

use crate::socket::Socket;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

#[derive(Debug, thiserror::Error)]
pub enum InvalidTls {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} holds no {1} in PEM form")]
    Missing(PathBuf, &'static str),
    #[error("the certificate and the key cannot be used together: {0}")]
    Unusable(#[from] rustls::Error),
}

impl Tls {
    /// Reads a chain of certificates, the server's own first, and its key. They may be in one file.
    pub fn from_pem_files(certificates: &Path, key: &Path) -> Result<Self, InvalidTls> {
        let chain = CertificateDer::pem_file_iter(certificates)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
            .map_err(|error| invalid(certificates, "certificate", error))?;
        let key = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| invalid(key, "unencrypted private key", error))?;
        let config =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, key)?;
        Ok(Self(Arc::new(config).into()))
    }

    pub(crate) async fn accept(&self, stream: Socket) -> io::Result<TlsStream<Socket>> {
        tokio::time::timeout(HANDSHAKE_TIME, self.0.accept(stream)).await?
    }
}

/// The parser's own errors can quote the file, and so the key.
fn invalid(path: &Path, wanted: &'static str, error: pem::Error) -> InvalidTls {
    match error {
        pem::Error::Io(error) => InvalidTls::Unreadable(path.into(), error),
        _ => InvalidTls::Missing(path.into(), wanted),
    }
}
