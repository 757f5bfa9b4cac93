//! How a command ends: an exit code, and a result for people or for scripts.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use dynaport_transfer::{Error, ErrorClass};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::log::LogFormat;
use crate::{advice, secrets};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    /// Finished, but with differences, rejected documents, unread files or blockers.
    NeedsAttention = 3,
    HistoryLost = 4,
}

#[derive(Debug)]
pub struct Outcome {
    exit: Exit,
    fields: Map<String, Value>,
    text: Text,
}

#[derive(Debug)]
enum Text {
    Summary(String),
    Error(String),
    AlreadyPrinted,
}

impl Outcome {
    pub fn finished(is_clean: bool, result: &impl Serialize, summary: String) -> Self {
        let exit = if is_clean { Exit::Done } else { Exit::NeedsAttention };
        // Serializing fails only for a path that is not UTF-8.
        match serde_json::to_value(result) {
            Ok(Value::Object(fields)) => Self { exit, fields, text: Text::Summary(summary) },
            _ => Self { exit, fields: Map::new(), text: Text::Summary(summary) },
        }
    }

    pub fn failure(exit: Exit, error: impl Display) -> Self {
        let message = secrets::hide(dynaport_gateway::name_flags(&error.to_string()));
        Self { exit, fields: Map::new(), text: Text::Error(format!("error: {message}\n")) }
            .with("error", message)
    }

    pub fn from_usage(error: clap::Error, variables: &[String]) -> Self {
        let mut text = secrets::hide_in_usage(error);
        if !variables.is_empty() {
            text += &format!("These variables count as options too: {}.\n", variables.join(", "));
        }
        let message = text.trim_start_matches("error: ").trim_end().to_owned();
        Self { exit: Exit::Usage, fields: Map::new(), text: Text::Error(text) }.with("error", message)
    }

    /// A command that left some of its source's data unread is incomplete, whatever else it found.
    pub fn with_unread(mut self, unread: &[String]) -> Self {
        let Text::Summary(summary) = &mut self.text else { return self };
        if !unread.is_empty() {
            self.exit = Exit::NeedsAttention;
            *summary += "\nNot all of the source was read:\n";
            summary.extend(unread.iter().map(|line| format!("  {line}\n")));
        }
        self.with("unread", unread)
    }

    pub fn already_printed() -> Self {
        Self { exit: Exit::Done, fields: Map::new(), text: Text::AlreadyPrinted }
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    /// A closed stdout, as under `head`, does not change the exit code.
    pub fn print(self, as_json: bool, log: LogFormat, warnings: &[String]) -> ExitCode {
        match (&self.text, log) {
            (Text::Error(text), LogFormat::Text) => {
                _ = std::io::stderr().write_all(printable(text).as_bytes())
            }
            (Text::Error(_), LogFormat::Json) => {
                let message = self.fields["error"].as_str().unwrap_or_default();
                tracing::error!(exit_code = self.exit as u8, "{message}");
            }
            _ => {}
        }
        let exit = ExitCode::from(self.exit as u8);
        let _ = std::io::stdout().write_all(self.result(as_json, warnings).as_bytes());
        exit
    }

    /// What goes to stdout.
    pub fn result(self, as_json: bool, warnings: &[String]) -> String {
        match self.text {
            Text::AlreadyPrinted => String::new(),
            _ if as_json => {
                let mut object = json!({ "ok": self.exit == Exit::Done, "exit_code": self.exit as u8, "warnings": warnings });
                self.fields.into_iter().for_each(|(name, value)| object[name] = value);
                format!("{object}\n")
            }
            Text::Summary(text) => printable(&text),
            Text::Error(_) => String::new(),
        }
    }
}

impl From<dynaport_assess::Error> for Outcome {
    fn from(error: dynaport_assess::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        let exit = match error.class() {
            ErrorClass::Failure => Exit::Failed,
            ErrorClass::Usage => Exit::Usage,
            ErrorClass::Blocker => Exit::NeedsAttention,
            ErrorClass::HistoryLost => Exit::HistoryLost,
        };
        Self::failure(exit, format!("{error}{}", advice::on(&error)))
    }
}

/// Names come from users' data, and must not be able to send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "\u{FFFD}")
}
