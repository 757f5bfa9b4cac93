//! What drivers, shells and tools ask about the server when they connect.

use dynaport_mql::raw::{Builder, Doc, MAX_DOCUMENT_BYTES, OwnedValue};
use dynaport_mql::{Code, Error};

use super::COMMANDS;
use super::hello::{VERSION, now, version};
use crate::request::Request;
use crate::{Access, Command, InTransaction, Options, Result, Role};

/// These commands only report, so their options can do no more than choose what is shown.
macro_rules! report {
    ($names:expr, $access:ident, $report:expr) => {
        Command {
            names: &$names,
            access: Access::$access,
            in_transaction: InTransaction::Allowed,
            options: Options { ignored: &["*"], ..Options::NONE },
            run: |request| Box::pin(std::future::ready($report(request))),
        }
    };
}

pub const PING: Command = report!(["ping"], Anyone, |_| Ok(Builder::new()));
pub const BUILD_INFO: Command = report!(["buildInfo", "buildinfo"], Anyone, |_| Ok(build_info()));
pub const CONNECTION_STATUS: Command = report!(["connectionStatus"], Anyone, connection_status);
pub const WHATS_MY_URI: Command = report!(["whatsmyuri"], Anyone, whats_my_uri);
pub const LIST_COMMANDS: Command = report!(["listCommands"], Read, |_| Ok(list_commands()));
pub const GET_PARAMETER: Command = report!(["getParameter"], Read, get_parameter);
pub const GET_LOG: Command = report!(["getLog"], Read, get_log);
pub const GET_CMD_LINE_OPTS: Command = report!(["getCmdLineOpts"], Read, |_| Ok(command_line()));
pub const HOST_INFO: Command = report!(["hostInfo"], Read, |request| Ok(host_info(request)));
pub const SERVER_STATUS: Command = report!(["serverStatus"], Read, server_status);
pub const REPL_SET_GET_STATUS: Command = report!(["replSetGetStatus"], Read, |_| Err(Error::new(
    Code::NoReplicationEnabled,
    "not running with --replSet"
)));

fn build_info() -> Builder {
    let parts = [VERSION[0], VERSION[1], VERSION[2], 0].map(OwnedValue::from);
    Builder::new()
        .with("version", &*version())
        .with("versionArray", OwnedValue::array(parts.iter().map(OwnedValue::as_value)))
        .with("dynaport", env!("CARGO_PKG_VERSION"))
        .with("gitVersion", "")
        .with("modules", OwnedValue::array([]))
        .with("bits", usize::BITS as i32)
        .with("debug", false)
        .with("maxBsonObjectSize", MAX_DOCUMENT_BYTES as i32)
}

fn connection_status(request: &Request<'_>) -> Result<Builder> {
    let user = request.client.user.get();
    let listed = |field, name: Option<&str>| {
        let entry = name.map(|name| Builder::new().with(field, name).with("db", "admin").finish());
        OwnedValue::array(entry.iter().map(|entry| entry.as_doc().into()))
    };
    let role = user.map(|user| match user.role {
        Role::ReadOnly => "readAnyDatabase",
        Role::ReadWrite => "readWriteAnyDatabase",
    });
    let mut status = Builder::new()
        .with("authenticatedUsers", listed("user", user.map(|user| &*user.name)))
        .with("authenticatedUserRoles", listed("role", role));
    if request.arguments.flag("showPrivileges")? {
        status.push_array("authenticatedUserPrivileges", []);
    }
    Ok(Builder::new().with("authInfo", status.finish()))
}

fn whats_my_uri(request: &Request<'_>) -> Result<Builder> {
    Ok(Builder::new().with("you", &*request.client.address.to_string()))
}

fn list_commands() -> Builder {
    let listing = COMMANDS.iter().fold(Builder::new(), |listing, command| {
        let facts = Builder::new().with("help", "").with("requiresAuth", command.access > Access::Anyone);
        listing.with(command.name(), facts.finish())
    });
    Builder::new().with("commands", listing.finish())
}

fn get_parameter(request: &Request<'_>) -> Result<Builder> {
    request.require_admin_database()?;
    let compatibility = Builder::new().with("version", &*format!("{}.{}", VERSION[0], VERSION[1]));
    let lifetime = request.gateway.limits.transaction_lifetime.as_secs() as i32;
    let parameters: [(_, OwnedValue); 2] = [
        ("featureCompatibilityVersion", compatibility.finish().into()),
        ("transactionLifetimeLimitSeconds", lifetime.into()),
    ];
    let wants_all = request.arguments.subject().as_str() == Some("*");
    let mut wanted = parameters
        .into_iter()
        .filter(|(name, _)| wants_all || request.arguments.value(name).is_some())
        .peekable();
    wanted.peek().ok_or_else(|| Error::new(Code::InvalidOptions, "no option found to get"))?;
    Ok(wanted.fold(Builder::new(), |reply, (name, value)| reply.with(name, value)))
}

/// The gateway's log is its standard error, so it has only the list that shells show on connecting.
fn get_log(request: &Request<'_>) -> Result<Builder> {
    match request.arguments.subject().as_str() {
        Some("startupWarnings") => {
            Ok(Builder::new().with("totalLinesWritten", 0).with("log", OwnedValue::array([])))
        }
        _ => Err(Error::not_implemented("`getLog` for any log but startupWarnings")),
    }
}

/// The real arguments are none of a client's business.
fn command_line() -> Builder {
    let mut reply = Builder::new();
    reply.push_array("argv", [OwnedValue::from("dynaport").as_value()]);
    reply.push("parsed", Doc::EMPTY.into());
    reply
}

fn host_info(request: &Request<'_>) -> Builder {
    let system = Builder::new().with("currentTime", now(request)).with("cpuArch", std::env::consts::ARCH);
    let os = Builder::new().with("type", std::env::consts::OS);
    Builder::new()
        .with("system", system.finish())
        .with("os", os.finish())
        .with("extra", Builder::new().finish())
}

fn server_status(request: &Request<'_>) -> Result<Builder> {
    let gateway = request.gateway;
    let available = gateway.room.available_permits();
    let connections = Builder::new()
        .with("current", (gateway.limits.connections - available) as i32)
        .with("available", available as i32);
    let open = Builder::new().with("total", gateway.cursors.count() as i64);
    let metrics = Builder::new().with("cursor", Builder::new().with("open", open.finish()).finish());
    Ok(Builder::new()
        .with("version", &*version())
        .with("process", "dynaport")
        .with("pid", i64::from(std::process::id()))
        .with("uptime", gateway.started.elapsed().as_secs_f64().floor())
        .with("localTime", now(request))
        .with("connections", connections.finish())
        .with("metrics", metrics.finish()))
}
