//! The gateway on the embedded DynamoDB, through a driver and through a bare socket.

mod administration;
mod capped;
mod change_streams;
mod cursors;
mod dates;
mod definitions;
mod differential;
mod evaluation;
mod hints;
mod interruptions;
mod limits;
mod logins;
mod manual;
mod messages;
mod options;
mod order;
mod replies;
mod retries;
mod scripts;
mod searches;
mod snapshots;
mod socket;
mod tables;
mod topology;
mod transactions;
