//! The gateway on the embedded DynamoDB, through a driver and through a bare socket.

mod cursors;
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
mod socket;
mod transactions;
