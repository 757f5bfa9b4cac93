//! Puts a workload's reads to a server again.

use bson::RawDocumentBuf;
use dynaport_mql::raw::Doc;
use futures::TryStreamExt;
use mongodb::error::{Error as DriverError, ErrorKind};

use crate::Error;
use crate::live::{Server, documents_in, failure};

/// Anything that speaks MongoDB's protocol.
pub struct ReplayClient(Server);

/// The error that a server gave in place of an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declined {
    pub code: i32,
    pub message: String,
}

impl ReplayClient {
    pub async fn connect(uri: &str) -> Result<Self, Error> {
        Ok(Self(Server::connect(uri).await?))
    }

    /// `visit` gets each document of a cursor, or the whole reply to a command that opens none.
    pub async fn ask(
        &self,
        database: &str,
        command: Doc<'_>,
        visit: &mut (dyn FnMut(Doc<'_>) + Send),
    ) -> Result<Result<(), Declined>, Error> {
        self.classify(database, self.run(database, command, visit).await)
    }

    /// Opens a cursor and closes it unread, to learn whether the command is taken at all.
    pub async fn open(&self, database: &str, command: Doc<'_>) -> Result<Result<(), Declined>, Error> {
        let opening = async {
            self.0.cursor(database, RawDocumentBuf::from_bytes(command.as_bytes().into())?).await.map(drop)
        };
        self.classify(database, opening.await)
    }

    fn classify(
        &self,
        database: &str,
        outcome: Result<(), DriverError>,
    ) -> Result<Result<(), Declined>, Error> {
        let Err(error) = outcome else { return Ok(Ok(())) };
        match &*error.kind {
            ErrorKind::Command(refusal)
                if !failure::is_transient(&error) && !failure::is_unauthorized(&error) =>
            {
                Ok(Err(Declined { code: refusal.code, message: refusal.message.clone() }))
            }
            _ => Err(self.0.error_in(database, &error)),
        }
    }

    async fn run(
        &self,
        database: &str,
        command: Doc<'_>,
        visit: &mut (dyn FnMut(Doc<'_>) + Send),
    ) -> Result<(), DriverError> {
        let mut visit = |bytes: &[u8]| Doc::parse(bytes).map(&mut *visit).map_err(std::io::Error::other);
        let opens_cursor = command.get("find").or(command.get("aggregate")).is_some();
        let command = RawDocumentBuf::from_bytes(command.as_bytes().into())?;
        if !opens_cursor {
            let reply = self.0.client.database(database).run_raw_command(command).await?;
            return Ok(visit(RawDocumentBuf::try_from(&reply)?.as_bytes())?);
        }
        let mut cursor = self.0.cursor(database, command).await?;
        while let Some(reply) = cursor.try_next().await? {
            documents_in(&reply)?.into_iter().try_for_each(|document| visit(document.as_bytes()))?;
        }
        Ok(())
    }
}
