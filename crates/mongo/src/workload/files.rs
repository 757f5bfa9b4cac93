//! Workloads on disk.

use std::path::Path;

use dynaport_mql::json;

use super::EvidenceKind;
use super::reader::Reader;
use crate::files::frames::Frames;
use crate::files::input::Input;
use crate::files::names::{FileName, Role};
use crate::{Error, Place};

pub fn read(path: &Path, reader: &mut Reader) -> Result<(), Error> {
    let source = reader.begin(path.display().to_string(), EvidenceKind::Profile);
    let file = FileName::parse(path);
    if file.role == Role::Bson {
        let input = Input::by_name(&file);
        let mut frames = Frames::open(&input)?;
        while let Some((bson, place)) = frames.next_document()? {
            reader.take_profiled(source, &bson, place);
        }
        return Ok(());
    }
    for parsed in json::Documents::new(Input::by_content(path)?.open()?) {
        let parsed = parsed.map_err(|cause| Error::at(path.display(), cause))?;
        reader.take_profiled(source, &parsed.bson, Place::Line(parsed.line));
    }
    Ok(())
}
