//! "On this day": a user's posts of one date, from every year. See docs/guides/services.md.
//!
//! ```sh
//! cargo run --release --example timeline
//! ```

mod failure;
mod routes;

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use dynaport_buffer::{Buffer, Redis};
use dynaport_dynamo::{Dynamo, Target};
use dynaport_layout::names::Prefix;
use dynaport_store::{Settings, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use routes::Timeline;

/// An "on this day" service on DynamoDB
#[derive(Parser)]
struct Args {
    /// local[:PATH] (the embedded DynamoDB), aws[:REGION], or an endpoint URL
    #[arg(long, default_value = "local")]
    target: String,

    /// The address and port; port 0 takes any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8722")]
    listen: SocketAddr,

    /// Put posts only into this Redis or Valkey, for `dynaport drain` to write
    #[arg(long, value_name = "URL", env = "DYNAPORT_REDIS", hide_env_values = true)]
    redis: Option<String>,

    /// Use that Redis although it may lose what it has accepted
    #[arg(long, requires = "redis")]
    allow_volatile: bool,

    /// How many posts may wait there
    #[arg(long, value_name = "N", default_value_t = Buffer::DEFAULT_CAP)]
    cap: u64,

    /// The first year that takes posts; each year since costs a read one Query
    #[arg(long, value_name = "YEAR", default_value_t = 1990, value_parser = 1..=9999)]
    since: i64,
}

#[tokio::main]
async fn main() -> ExitCode {
    serve(Args::parse()).await.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn serve(args: Args) -> Result<(), Box<dyn std::error::Error>> {
    let (target, prefix) =
        (Target::parse(&args.target, Path::new("dynaport-out/local.db"))?, Prefix::default());
    let redis = args.redis.map(|url| Redis::new(&url, &prefix)).transpose()?;
    let redis = if args.allow_volatile { redis.map(Redis::allow_volatile) } else { redis };
    let listener = TcpListener::bind(args.listen)
        .await
        .map_err(|cause| format!("cannot listen on {}: {cause}", args.listen))?;
    let store = Store::open(Dynamo::connect(&target).await?, prefix, Settings::default()).await?;

    let posts = routes::create_posts(&store).await?;
    let buffer = match &redis {
        Some(redis) => Some(Buffer::open(redis, &posts).await?.with_cap(args.cap)),
        None => None,
    };
    let service = Timeline { posts, buffer, since: args.since.try_into()? }.router();

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    };
    println!("Listening on http://{}", listener.local_addr()?);
    axum::serve(listener, service).with_graceful_shutdown(stop).await?;
    store.close().await;
    Ok(())
}
