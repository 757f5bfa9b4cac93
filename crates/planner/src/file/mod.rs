//! `plan.toml`: written for people to edit, and never written over once they have.

mod render;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use dynaport_layout::FORMAT_VERSION;
use dynaport_layout::plan::{CollectionPlan, Plan, ViewPlan};
use serde::Deserialize;
use sha2::{Digest, Sha256};

pub use render::render;

/// Starts the first line of a plan that dynaport wrote. The line ends with a checksum of the rest.
const SEAL: &str = "# dynaport replaces this file only while it is unedited. Checksum: ";

/// Room for 2,500 tables, the most that an account has by default, with 64 indexes each.
const MAX_BYTES: u64 = 64 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the plan {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {problem}", path.display())]
    Invalid { path: PathBuf, line: usize, problem: String },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile {
    #[serde(rename = "format")]
    _format: u8,
    #[serde(default)]
    collection: Vec<CollectionPlan>,
    #[serde(default)]
    view: Vec<ViewPlan>,
}

/// Read by itself first, so that a newer plan is refused for its version and not for its contents.
#[derive(Deserialize)]
struct Versioned {
    format: toml::Spanned<u8>,
}

pub fn read(path: &Path) -> Result<Plan, Error> {
    let text = read_text(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    parse(&text).map_err(|(offset, problem)| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Error::Invalid { path: path.into(), line, problem }
    })
}

/// Where a plan went.
#[derive(Debug)]
pub struct Written {
    pub path: PathBuf,
    /// The edited plan that stood in the usual place, and was left as it is.
    pub spared: Option<PathBuf>,
}

/// Writes `plan.toml` in the folder; if the user has edited that, `plan-2.toml`, and so on.
pub fn write(plan: &Plan, folder: &Path) -> Result<Written, Error> {
    let usual = folder.join("plan.toml");
    let others = (2..).map(|number| folder.join(format!("plan-{number}.toml")));
    let path = [usual.clone()]
        .into_iter()
        .chain(others)
        .find(|path| is_replaceable(path))
        .expect("the names never end");

    let body = render(plan);
    // By way of another name: a half-written plan would pass for an edited one.
    let draft = path.with_extension(format!("{}.tmp", std::process::id()));
    std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(&draft, format!("{SEAL}{}\n{body}", checksum(&body))))
        .and_then(|()| std::fs::rename(&draft, &path))
        .map_err(|cause| Error::Write { path: path.clone(), cause })?;
    Ok(Written { spared: (path != usual).then_some(usual), path })
}

/// On failure, the offset of the problem and what it is.
fn parse(text: &str) -> Result<Plan, (usize, String)> {
    let placed =
        |error: toml::de::Error| (error.span().map_or(0, |span| span.start), error.message().to_owned());
    let Versioned { format } = toml::from_str(text).map_err(placed)?;
    if *format.get_ref() != FORMAT_VERSION {
        return Err((
            format.span().start,
            format!("this dynaport reads plans of format {FORMAT_VERSION} only"),
        ));
    }
    let file: PlanFile = toml::from_str(text).map_err(placed)?;
    Ok(Plan { collections: file.collection, views: file.view })
}

fn read_text(path: &Path) -> io::Result<String> {
    let file = std::fs::File::open(path)?;
    if file.metadata()?.len() > MAX_BYTES {
        return Err(io::Error::other("it is over 64 MB, more than any plan needs"));
    }
    io::read_to_string(encoding_rs_io::DecodeReaderBytes::new(file.take(MAX_BYTES)))
}

fn is_replaceable(path: &Path) -> bool {
    let is_sealed = |text: String| {
        text.strip_prefix(SEAL)
            .and_then(|rest| rest.split_once('\n'))
            .is_some_and(|(sum, body)| sum == checksum(body))
    };
    !path.exists() || read_text(path).is_ok_and(is_sealed)
}

fn checksum(body: &str) -> String {
    hex::encode(&Sha256::digest(body)[..8])
}
