//! Commands sent as they are. A driver would retry them, and hide what became of each attempt.

use std::io;
use std::time::Duration;

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, Document, doc};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

pub const DATABASE: &str = "history";
pub const WRITE_CONFLICT: i32 = 112;
pub const DUPLICATE_KEY: i32 = 11000;

const OP_MSG: usize = 2013;
/// Length, request id, the id answered, operation and flags, and then the kind of the one section.
const HEADER_BYTES: usize = 5 * 4 + 1;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no reply")]
    NoReply(#[from] io::Error),
    #[error("code {code}: {message}")]
    Refused { code: i32, message: String, labels: Vec<String> },
}

impl Failure {
    pub fn code(&self) -> Option<i32> {
        if let Failure::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the gateway has promised that nothing was written.
    pub fn is_definite(&self) -> bool {
        let Failure::Refused { code, labels, .. } = self else { return false };
        let promises = ["TransientTransactionError", "NoWritesPerformed"];
        [WRITE_CONFLICT, DUPLICATE_KEY].contains(code)
            || labels.iter().any(|label| promises.contains(&&**label))
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// Dropping it hangs up.
pub struct Connection {
    stream: Box<dyn Stream>,
    timeout: Duration,
    /// What each command of the transaction carries, and what only its first does.
    transaction: (Document, Document),
}

impl Connection {
    /// It waits up to `timeout` for each reply.
    pub fn new(stream: Box<dyn Stream>, timeout: Duration) -> Connection {
        Connection { stream, timeout, transaction: Default::default() }
    }

    /// The commands from here on are one retryable write.
    pub fn number(&mut self, (session, number): (u128, i64)) {
        let id = Binary { subtype: BinarySubtype::Uuid, bytes: session.to_le_bytes().into() };
        self.transaction.0 = doc! { "lsid": { "id": id }, "txnNumber": number };
    }

    /// They are the rest of a transaction.
    pub fn join(&mut self, transaction: (u128, i64)) {
        self.number(transaction);
        self.transaction.0.insert("autocommit", false);
    }

    /// They are one transaction.
    pub fn begin(&mut self, transaction: (u128, i64)) {
        self.join(transaction);
        self.transaction.1 = doc! { "startTransaction": true, "readConcern": { "level": "snapshot" } };
    }

    pub async fn commit(&mut self) -> Result<Document, Failure> {
        self.run_on("admin", doc! { "commitTransaction": 1 }).await
    }

    /// A write error is a failure too.
    pub async fn run(&mut self, command: Document) -> Result<Document, Failure> {
        self.run_on(DATABASE, command).await
    }

    /// Runs a command that opens a cursor, and reads that to its end in batches of the same size.
    pub async fn all(&mut self, command: Document) -> Result<Vec<Document>, Failure> {
        let mut options = doc! { "collection": command.values().next() };
        options.extend(command.get("batchSize").map(|size| ("batchSize".to_owned(), size.clone())));
        let (mut reply, mut found) = (self.run(command).await?, Vec::new());
        loop {
            let cursor = reply.get_document("cursor").unwrap();
            let batch = cursor.get_array("firstBatch").or_else(|_| cursor.get_array("nextBatch")).unwrap();
            found.extend(batch.iter().filter_map(Bson::as_document).cloned());
            let id = cursor.get_i64("id").unwrap();
            if id == 0 {
                return Ok(found);
            }
            let mut more = doc! { "getMore": id };
            more.extend(options.clone());
            reply = self.run(more).await?;
        }
    }

    async fn run_on(&mut self, database: &str, mut command: Document) -> Result<Document, Failure> {
        command.extend(self.transaction.0.clone());
        command.extend(std::mem::take(&mut self.transaction.1));
        command.insert("$db", database);
        let reply = timeout(self.timeout, self.exchange(&command.to_vec().unwrap()))
            .await
            .map_err(io::Error::from)??;

        let write_error = reply.get_array("writeErrors").ok().and_then(|errors| errors[0].as_document());
        let error = write_error.unwrap_or(&reply);
        let Ok(code) = error.get_i32("code") else { return Ok(reply) };
        let labels = reply.get_array("errorLabels").into_iter().flatten().filter_map(Bson::as_str);
        let message = error.get_str("errmsg").unwrap_or_default().to_owned();
        Err(Failure::Refused { code, message, labels: labels.map(String::from).collect() })
    }

    async fn exchange(&mut self, command: &[u8]) -> io::Result<Document> {
        let words = [HEADER_BYTES + command.len(), 1, 0, OP_MSG, 0].map(|word| (word as u32).to_le_bytes());
        self.stream.write_all(&[words.as_flattened(), &[0], command].concat()).await?;
        let mut header = [0; HEADER_BYTES];
        self.stream.read_exact(&mut header).await?;
        let mut reply = vec![0; u32::from_le_bytes(*header.first_chunk().unwrap()) as usize - HEADER_BYTES];
        self.stream.read_exact(&mut reply).await?;
        Ok(Document::from_reader(&*reply).unwrap())
    }
}
