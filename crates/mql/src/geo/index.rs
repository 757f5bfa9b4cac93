//! 2dsphere and 2d indexes. Only the first geospatial field has keys; the filter tests any others.

use std::collections::BTreeSet;

use super::cells::{self, Area, REGION_LEVEL};
use super::{Geometry, Pair, parse};
use crate::expression::{Result, fail};
use crate::options::Unsupported;
use crate::raw::{Doc, Kind, OwnedValue};
use crate::{Code, Comparison, Error, Path, Test};

#[derive(Debug, PartialEq)]
pub struct GeoIndex {
    /// Each of its geospatial fields.
    pub paths: Vec<Path>,
    /// The least and the greatest coordinate of a 2d index. Unset for 2dsphere.
    pub(super) bounds: Option<Pair>,
}

impl GeoIndex {
    pub const KEY_FIELDS: [&str; 2] = ["$region", "$cell"];

    pub(crate) fn parse(spec: Doc<'_>, key: Doc<'_>, plugin: &str) -> Result<Self, Unsupported> {
        let fields = key.fields().filter(|(_, kind)| kind.as_str() == Some(plugin));
        let paths =
            fields.map(|(name, _)| Path::parse(&String::from_utf8_lossy(name))).collect::<Result<_, _>>()?;
        let bound = |name, default| spec.get(name).and_then(parse::number).unwrap_or(default);
        let bounds = (plugin == "2d").then(|| [bound("min", -180.0), bound("max", 180.0)]);
        match bounds {
            Some([min, max]) if !(max - min).is_normal() || min > max => {
                Err(Unsupported("the `min` of a 2d index must be less than its `max`".into()))
            }
            _ => Ok(Self { paths, bounds }),
        }
    }

    pub fn is_flat(&self) -> bool {
        self.bounds.is_some()
    }

    pub(crate) fn validate(&self, doc: Doc<'_>) -> Result<()> {
        self.paths.iter().try_for_each(|path| self.cells(path, doc).map(drop))
    }

    pub(crate) fn keys(&self, doc: Doc<'_>) -> Vec<Vec<OwnedValue>> {
        let key = |cell: String| vec![cell[..=REGION_LEVEL].into(), cell.as_str().into()];
        self.cells(&self.paths[0], doc).unwrap_or_default().into_iter().map(key).collect()
    }

    /// A test of each of its [`KEY_FIELDS`](Self::KEY_FIELDS), for each range that has to be read.
    pub(crate) fn lookups(&self, area: Area) -> Option<Vec<Vec<Test>>> {
        let cells = self.bounds.map_or_else(|| area.cells(), |bounds| Some(area.flat_cells(bounds)))?;
        let equal = |name: &str| Test::Compare(Comparison::Equal, name.into());
        let coarser = BTreeSet::from_iter(
            cells.iter().filter(|_| !self.is_flat()).flat_map(|cell| cells::coarser(cell)),
        );
        let within = cells.iter().map(|cell| (&**cell, Test::Regex { prefix: Some(cell.clone()) }));
        let tests = within.chain(coarser.into_iter().map(|cell| (cell, equal(cell))));
        Some(tests.map(|(cell, test)| vec![equal(&cell[..=REGION_LEVEL]), test]).collect())
    }

    fn cells(&self, path: &Path, doc: Doc<'_>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for value in path.values(doc) {
            let members = parse::members(value);
            match self.bounds {
                Some(bounds) => {
                    let pairs = members.map_or(Ok(Vec::new()), |members| flat_pairs(members, bounds))?;
                    names.extend(pairs.into_iter().map(|pair| cells::of_pair(pair, bounds)))
                }
                None if matches!(value.kind(), Kind::Null | Kind::Undefined) => {}
                None if members.is_some_and(Doc::is_empty) => {}
                None => {
                    let shape = parse::stored(value).and_then(|geometry| match geometry {
                        Geometry::Legacy(pair) => parse::on_sphere(pair).map(|_| geometry),
                        geometry => Ok(geometry),
                    });
                    let unfit = |cause| {
                        Error::new(Code(16755), format!("Can't extract geo keys from `{path}`: {cause}"))
                    };
                    let shape = shape.map_err(unfit)?.on_sphere().unwrap_or_default();
                    names.extend(shape.points.iter().map(cells::of_point));
                    names.extend(shape.extents().flat_map(Area::index_cells));
                }
            }
        }
        Ok(names)
    }
}

/// A 2d index takes a pair, or an array or an object of pairs.
fn flat_pairs(members: Doc<'_>, [min, max]: Pair) -> Result<Vec<Pair>> {
    let pair = |members: Doc<'_>| {
        let mut values = members.values().map(parse::number);
        match [values.next(), values.next()] {
            [_, None] => fail!(13068, "geo field only has 1 element"),
            [Some(Some(x)), Some(Some(y))] if [x, y].iter().all(|at| (min..=max).contains(at)) => Ok([x, y]),
            [Some(Some(_)), Some(Some(_))] => fail!(13027, "point not in interval of [ {min}, {max} ]"),
            _ => fail!(13026, "geo values must be 'legacy coordinate pairs' for 2d indexes"),
        }
    };
    if members.values().next().and_then(parse::number).is_some() {
        return Ok(vec![pair(members)?]);
    }
    let listed = members.values().filter_map(|value| match parse::members(value) {
        Some(members) => (!members.is_empty()).then(|| pair(members)),
        None => Some(Err(Error::new(
            Code(16804),
            "location object expected, location array not in correct format",
        ))),
    });
    listed.collect()
}
