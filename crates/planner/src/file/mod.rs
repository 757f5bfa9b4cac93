//! `plan.toml`: written for people to edit, and never written over once they have.

mod render;

use std::path::{Path, PathBuf};

use dynaport_layout::FORMAT_VERSION;
use dynaport_layout::plan::{CollectionPlan, Plan, ViewPlan};
use serde::Deserialize;
use sha2::{Digest, Sha256};

pub use render::render;

use crate::analysis::Analysis;
use crate::input::TomlFile;
use crate::{Blocker, Error};

/// Starts the first line of a plan that dynaport wrote. The line ends with a checksum of the rest.
const CHECKSUM_PREFIX: &str = "# dynaport replaces this file only while it is unedited. Checksum: ";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile {
    #[serde(rename = "format")]
    _format: u8,
    #[serde(default)]
    collection: Vec<CollectionPlan>,
    #[serde(default)]
    view: Vec<ViewPlan>,
    #[serde(default)]
    blocker: Vec<Blocker>,
}

/// Read by itself first, so that a newer plan is refused for its version and not for its contents.
#[derive(Deserialize)]
struct VersionHeader {
    format: toml::Spanned<u8>,
}

pub fn read(path: &Path) -> Result<Plan, Error> {
    read_with_blockers(path).map(|(plan, _)| plan)
}

pub fn read_with_blockers(path: &Path) -> Result<(Plan, Vec<Blocker>), Error> {
    let file = TomlFile::open(path)?;
    let VersionHeader { format } = file.parse()?;
    if !(1..=FORMAT_VERSION).contains(format.get_ref()) {
        return Err(file.invalid(
            format.span().start,
            format!("this dynaport reads plans of formats 1 to {FORMAT_VERSION} only"),
        ));
    }
    let PlanFile { collection, view, blocker, .. } = file.parse()?;
    Ok((Plan { collections: collection, views: view }, blocker))
}

/// Where a plan went.
#[derive(Debug)]
pub struct Written {
    pub path: PathBuf,
    /// The edited plan that stood in the usual place, and was left as it is.
    pub spared: Option<PathBuf>,
}

/// Writes `plan.toml` in the folder; if the user has edited that, `plan-2.toml`, and so on.
pub fn write(plan: &Plan, analysis: Option<&Analysis>, folder: &Path) -> Result<Written, Error> {
    let usual = folder.join("plan.toml");
    let others = (2..).map(|number| folder.join(format!("plan-{number}.toml")));
    let path = [usual.clone()]
        .into_iter()
        .chain(others)
        .find(|path| is_replaceable(path))
        .expect("the names never end");

    let body = render(plan, analysis);
    // Write to a temporary file and rename it: a half-written plan would be taken for an edited one.
    let draft = path.with_extension(format!("{}.tmp", std::process::id()));
    std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(&draft, format!("{CHECKSUM_PREFIX}{}\n{body}", checksum(&body))))
        .and_then(|()| std::fs::rename(&draft, &path))
        .map_err(|cause| Error::Write { path: path.clone(), cause })?;
    Ok(Written { spared: (path != usual).then_some(usual), path })
}

fn is_replaceable(path: &Path) -> bool {
    let is_sealed = |file: TomlFile| {
        file.text
            .strip_prefix(CHECKSUM_PREFIX)
            .and_then(|rest| rest.split_once('\n'))
            .is_some_and(|(sum, body)| sum == checksum(body))
    };
    !path.exists() || TomlFile::open(path).is_ok_and(is_sealed)
}

fn checksum(body: &str) -> String {
    hex::encode(&Sha256::digest(body)[..8])
}
