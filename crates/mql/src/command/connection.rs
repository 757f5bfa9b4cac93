//! The handshake, the login, and what drivers, shells and tools ask about the server when they connect.

use std::time::Duration;

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::raw::{Doc, DocBuf, Value};
use crate::{Code, Error};

pub(super) const HELLO: CommandSpec = CommandSpec {
    names: &["hello", "isMaster", "ismaster"],
    category: Category::Other,
    access: Access::Anyone,
    in_transaction: InTransaction::Joins,
    // Drivers offer features here, and use only those that the reply confirms.
    options: Options {
        honoured: &[
            "helloOk",
            "loadBalanced",
            "saslSupportedMechs",
            "compression",
            "topologyVersion",
            "maxAwaitTimeMS",
        ],
        ignored: &["*"],
        ..Options::NONE
    },
    stable_api: Some(&[]),
    parse: hello,
};

pub(super) const SASL_START: CommandSpec = CommandSpec {
    names: &["saslStart"],
    in_transaction: InTransaction::Refused,
    options: Options {
        honoured: &["mechanism", "payload", "options"],
        ignored: &["autoAuthorize"],
        ..Options::NONE
    },
    parse: sasl_start,
    ..HELLO
};

pub(super) const SASL_CONTINUE: CommandSpec = CommandSpec {
    names: &["saslContinue"],
    options: Options { honoured: &["payload"], ignored: &["conversationId", "mechanism"], ..Options::NONE },
    parse: |parser| Ok(Body::SaslContinue { payload: payload(parser)? }),
    ..SASL_START
};

/// These commands only report, so their options can do no more than choose what is shown.
macro_rules! diagnostic {
    ($names:expr, $access:ident, |$parser:pat_param| $diagnostic:expr) => {
        CommandSpec {
            names: &$names,
            access: Access::$access,
            options: Options { ignored: &["*"], ..Options::NONE },
            stable_api: None,
            parse: |$parser| Ok(Body::Diagnostic($diagnostic)),
            ..HELLO
        }
    };
}

pub(super) const PING: CommandSpec = CommandSpec {
    stable_api: Some(&[]),
    options: Options::NONE,
    ..diagnostic!(["ping"], Anyone, |_| Diagnostic::Ping)
};
pub(super) const BUILD_INFO: CommandSpec =
    diagnostic!(["buildInfo", "buildinfo"], Anyone, |_| Diagnostic::BuildInfo);
pub(super) const CONNECTION_STATUS: CommandSpec = CommandSpec {
    options: Options { honoured: &["showPrivileges"], ..Options::NONE },
    ..diagnostic!(["connectionStatus"], Anyone, |parser| {
        Diagnostic::ConnectionStatus { shows_privileges: parser.arguments.flag("showPrivileges")? }
    })
};
pub(super) const WHATS_MY_URI: CommandSpec = diagnostic!(["whatsmyuri"], Anyone, |_| Diagnostic::WhatsMyUri);
pub(super) const LIST_COMMANDS: CommandSpec =
    diagnostic!(["listCommands"], Read, |_| Diagnostic::ListCommands);
pub(super) const GET_PARAMETER: CommandSpec =
    diagnostic!(["getParameter"], Read, |parser| get_parameter(parser)?);
pub(super) const GET_LOG: CommandSpec = diagnostic!(["getLog"], Read, |parser| get_log(parser)?);
pub(super) const GET_CMD_LINE_OPTS: CommandSpec = diagnostic!(["getCmdLineOpts"], Read, |parser| parser
    .require_admin_database()
    .map(|()| Diagnostic::CommandLine)?);
pub(super) const HOST_INFO: CommandSpec =
    CommandSpec { options: Options::NONE, ..diagnostic!(["hostInfo"], Read, |_| Diagnostic::HostInfo) };
pub(super) const SERVER_STATUS: CommandSpec =
    diagnostic!(["serverStatus"], Read, |parser| Diagnostic::ServerStatus(parser.arguments.body().into()));
pub(super) const REPL_SET_GET_STATUS: CommandSpec =
    diagnostic!(["replSetGetStatus"], Read, |_| Diagnostic::ReplicaSetStatus);

#[derive(Clone, Debug)]
pub struct Hello {
    /// Whether it was spelled `isMaster`, whose reply has other names.
    pub is_legacy: bool,
    pub is_hello_ok: bool,
    pub is_load_balanced: bool,
    pub asks_for_mechanisms: bool,
    /// The names of the compressors that the client offers.
    pub compressors: Option<Vec<String>>,
    /// The `topologyVersion` that the client has seen, and how long to wait for another.
    pub awaits: Option<(DocBuf, Duration)>,
}

#[derive(Clone, Debug)]
pub struct SaslStart {
    pub mechanism: String,
    pub payload: Vec<u8>,
    pub skips_empty_exchange: bool,
}

#[derive(Clone, Debug)]
pub enum Diagnostic {
    Ping,
    BuildInfo,
    ConnectionStatus {
        shows_privileges: bool,
    },
    WhatsMyUri,
    ListCommands,
    /// `getParameter`, with the names that it asks for. Unset means all.
    Parameters {
        names: Option<Vec<String>>,
        shows_details: bool,
    },
    /// `getLog: "startupWarnings"`.
    StartupWarnings,
    /// `getLog: "*"`.
    LogNames,
    CommandLine,
    HostInfo,
    /// With the command, in which a section can be switched off.
    ServerStatus(DocBuf),
    ReplicaSetStatus,
}

fn hello(parser: &CommandParser<'_>) -> Result<Body> {
    let arguments = parser.arguments;
    let awaits = match (arguments.document("topologyVersion")?, arguments.count("maxAwaitTimeMS")?) {
        (Some(version), Some(millis)) => Some((version.into(), Duration::from_millis(millis))),
        (None, None) => None,
        _ => {
            return Err(Error::new(
                Code(31368),
                "'topologyVersion' and 'maxAwaitTimeMS' must be given together",
            ));
        }
    };
    let names = |offered: Doc<'_>| offered.values().filter_map(Value::as_str).map(String::from).collect();
    Ok(Body::Hello(Hello {
        awaits,
        compressors: arguments.array("compression")?.map(names),
        is_legacy: arguments.body().get("hello").is_none(),
        is_hello_ok: arguments.flag("helloOk")?,
        is_load_balanced: arguments.flag("loadBalanced")?,
        asks_for_mechanisms: arguments.value("saslSupportedMechs").is_some(),
    }))
}

fn sasl_start(parser: &CommandParser<'_>) -> Result<Body> {
    let options = Arguments::new("options", parser.arguments.document("options")?.unwrap_or(Doc::EMPTY));
    Ok(Body::SaslStart(SaslStart {
        mechanism: parser.arguments.required("mechanism", Arguments::text)?.into(),
        payload: payload(parser)?,
        skips_empty_exchange: options.flag("skipEmptyExchange")?,
    }))
}

fn payload(parser: &CommandParser<'_>) -> Result<Vec<u8>> {
    parser.arguments.required("payload", Arguments::binary).map(Vec::from)
}

fn get_parameter(parser: &CommandParser<'_>) -> Result<Diagnostic> {
    parser.require_admin_database()?;
    let (subject, named) = (parser.arguments.subject(), parser.arguments.fields());
    let flags = Arguments::new("getParameter", subject.as_document().unwrap_or(Doc::EMPTY));
    if flags.fields().any(|(name, _)| !matches!(name, b"showDetails" | b"allParameters" | b"setAt")) {
        return Err(Error::new(
            Code::IDLUnknownField,
            "getParameter has no option but showDetails, allParameters and setAt",
        ));
    } else if flags.text("setAt")?.is_some_and(|time| time != "startup") {
        return Err(Error::new(Code::BadValue, "the gateway's parameters are all set at `startup`"));
    }
    let is_all = subject.as_str() == Some("*") || flags.flag("allParameters")?;
    Ok(Diagnostic::Parameters {
        names: (!is_all).then(|| named.map(|(name, _)| String::from_utf8_lossy(name).into_owned()).collect()),
        shows_details: flags.flag("showDetails")?,
    })
}

/// The gateway logs to its standard error, so it has only the list that shells show on connecting.
fn get_log(parser: &CommandParser<'_>) -> Result<Diagnostic> {
    parser.require_admin_database()?;
    match parser.arguments.required("getLog", Arguments::text)? {
        "startupWarnings" => Ok(Diagnostic::StartupWarnings),
        "*" => Ok(Diagnostic::LogNames),
        _ => Err(Error::not_implemented("`getLog` for any log but startupWarnings")),
    }
}
