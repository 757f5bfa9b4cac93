//! What drivers, shells and tools ask about the server when they connect.

use dynaport_mql::command::{Access, COMMANDS, Diagnostic};
use dynaport_mql::raw::{Builder, Doc, MAX_DOCUMENT_BYTES, OwnedValue};
use dynaport_mql::{Code, Error};

use super::hello::{VERSION, now, version};
use crate::context::CommandContext;
use crate::{Result, Role, Topology};

pub async fn run(context: &CommandContext<'_>, diagnostic: Diagnostic) -> Result<Builder> {
    Ok(match diagnostic {
        Diagnostic::Ping => Builder::new(),
        Diagnostic::BuildInfo => build_info(),
        Diagnostic::ConnectionStatus { shows_privileges } => connection_status(context, shows_privileges),
        Diagnostic::WhatsMyUri => Builder::new().with("you", &*context.client.address.to_string()),
        Diagnostic::ListCommands => list_commands(),
        Diagnostic::Parameters { names, shows_details } => {
            parameters(context, names.as_deref(), shows_details)?
        }
        Diagnostic::LogNames => {
            Builder::new().with("names", OwnedValue::array([OwnedValue::from("startupWarnings").as_value()]))
        }
        Diagnostic::StartupWarnings => {
            Builder::new().with("totalLinesWritten", 0).with("log", OwnedValue::array([]))
        }
        Diagnostic::CommandLine => command_line(),
        Diagnostic::HostInfo => host_info(context),
        Diagnostic::ServerStatus(command) => {
            let status = server_status(context).finish();
            let is_shown = |(name, _): &(&[u8], _)| {
                command.as_doc().field(name).is_none_or(dynaport_mql::options::is_true)
            };
            status
                .as_doc()
                .fields()
                .filter(is_shown)
                .fold(Builder::new(), |shown, (name, value)| shown.with(name, value))
        }
        Diagnostic::ReplicaSetStatus => replica_set_status(context)?,
    })
}

fn replica_set_status(context: &CommandContext<'_>) -> Result<Builder> {
    let Topology::ReplicaSet { name, address } = &context.gateway.topology else {
        // Shells know a router by this detail.
        let details = Some(Builder::new().with("info", "mongos").finish());
        return Err(Error {
            details,
            ..Error::new(Code::CommandNotFound, "replSetGetStatus is not supported through a router")
        });
    };
    let member = (Builder::new().with("_id", 0).with("name", &**address).with("health", 1.0))
        .with("state", 1)
        .with("stateStr", "PRIMARY")
        .with("uptime", context.gateway.started.elapsed().as_secs() as i32)
        .with("self", true)
        .finish();
    let status = Builder::new().with("set", &**name).with("date", now(context)).with("myState", 1);
    Ok(status.with("members", OwnedValue::array([member.as_doc().into()])))
}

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

fn connection_status(context: &CommandContext<'_>, shows_privileges: bool) -> Builder {
    let user = context.client.user.get();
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
    if shows_privileges {
        status.push_array("authenticatedUserPrivileges", []);
    }
    Builder::new().with("authInfo", status.finish())
}

fn list_commands() -> Builder {
    let listing = COMMANDS.iter().fold(Builder::new(), |listing, command| {
        let facts = Builder::new().with("help", "").with("requiresAuth", command.access > Access::Anyone);
        listing.with(command.name(), facts.finish())
    });
    Builder::new().with("commands", listing.finish())
}

fn parameters(
    context: &CommandContext<'_>,
    names: Option<&[String]>,
    shows_details: bool,
) -> Result<Builder> {
    let compatibility = Builder::new().with("version", &*format!("{}.{}", VERSION[0], VERSION[1]));
    let lifetime = context.gateway.limits.transaction_lifetime.as_secs() as i32;
    let mechanism = OwnedValue::from(crate::auth::MECHANISM);
    let parameters: [(_, OwnedValue); 7] = [
        ("authenticationMechanisms", OwnedValue::array([mechanism.as_value()])),
        ("cursorTimeoutMillis", (context.gateway.limits.cursor_idle.as_millis() as i64).into()),
        ("enableTestCommands", false.into()),
        ("logLevel", i32::from(tracing::enabled!(tracing::Level::DEBUG)).into()),
        ("notablescan", (context.store().settings().scans == dynaport_store::Scans::Deny).into()),
        ("featureCompatibilityVersion", compatibility.finish().into()),
        ("transactionLifetimeLimitSeconds", lifetime.into()),
    ];
    let mut wanted = parameters
        .into_iter()
        .filter(|(name, _)| names.is_none_or(|names| names.iter().any(|wanted| wanted == name)))
        .peekable();
    wanted.peek().ok_or_else(|| Error::new(Code::InvalidOptions, "no option found to get"))?;
    let describe = |value: OwnedValue| match shows_details {
        true => Builder::new()
            .with("value", value)
            .with("settableAtRuntime", false)
            .with("settableAtStartup", true)
            .finish()
            .into(),
        false => value,
    };
    Ok(wanted.fold(Builder::new(), |reply, (name, value)| reply.with(name, describe(value))))
}

/// The real arguments are withheld, since they name the target and files with secrets.
fn command_line() -> Builder {
    let mut reply = Builder::new();
    reply.push_array("argv", [OwnedValue::from("dynaport").as_value()]);
    reply.push("parsed", Doc::EMPTY.into());
    reply
}

fn host_info(context: &CommandContext<'_>) -> Builder {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
    let system = (Builder::new().with("currentTime", now(context)).with("hostname", &*context.host()))
        .with("cpuAddrSize", usize::BITS as i32)
        .with("numCores", cores)
        .with("cpuArch", std::env::consts::ARCH);
    let os = Builder::new().with("type", std::env::consts::OS);
    Builder::new()
        .with("system", system.finish())
        .with("os", os.finish())
        .with("extra", Builder::new().finish())
}

fn server_status(context: &CommandContext<'_>) -> Builder {
    let gateway = context.gateway;
    let available = gateway.connection_permits.available_permits();
    let connections = Builder::new()
        .with("current", (gateway.limits.connections - available) as i32)
        .with("available", available as i32)
        .with("totalCreated", gateway.operations.connections_made() as i32);
    let counts = crate::operations::KINDS.iter().zip(&gateway.operations.counts);
    let counts = counts.fold(Builder::new(), |all, (kind, count)| {
        all.with(kind, count.load(std::sync::atomic::Ordering::Relaxed).cast_signed())
    });
    let open = Builder::new().with("total", gateway.cursors.count() as i64);
    let metrics = Builder::new().with("cursor", Builder::new().with("open", open.finish()).finish());
    Builder::new()
        .with("host", &*context.host())
        .with("version", &*version())
        .with("process", "dynaport")
        .with("pid", i64::from(std::process::id()))
        .with("uptime", gateway.started.elapsed().as_secs_f64().floor())
        .with("uptimeMillis", gateway.started.elapsed().as_millis() as i64)
        .with("uptimeEstimate", gateway.started.elapsed().as_secs() as i64)
        .with("localTime", now(context))
        .with("connections", connections.finish())
        .with("opcounters", counts.finish())
        .with("metrics", metrics.finish())
}
