//! `$near`, `$nearSphere` and what `$geoNear` has of them: the documents in a ring around a point, nearest first.

use std::f64::consts::PI;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use super::{Area, EARTH_RADIUS, GeoIndex, Geometry, Pair, parse, plane, sphere};
use crate::expression::{Result, fail};
use crate::operand::{bad_value, text};
use crate::raw::{Doc, Value};
use crate::{Code, Path};

#[derive(Debug)]
pub struct Near {
    /// A `$geoNear` with no `key` has it only once it is [bound](Self::bind).
    path: OnceLock<Path>,
    center: Pair,
    unit: Unit,
    distances: RangeInclusive<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    /// That of the plane.
    Flat,
    Radians,
    Metres,
}

impl Near {
    pub const OPERATORS: [&str; 3] = ["$near", "$nearSphere", "$geoNear"];

    /// `operators` are all that the filter has for the field.
    pub(crate) fn parse(path: &[u8], operators: Doc<'_>) -> Result<Self> {
        let (mut center, mut limits, mut is_spherical) = (None, [0.0, f64::MAX], false);
        let mut nested = None;
        for (name, value) in operators.fields() {
            match &*text(name) {
                name if Self::OPERATORS.contains(&name) => {
                    is_spherical = name == "$nearSphere";
                    let members =
                        parse::members(value).ok_or_else(|| bad_value("geo near query is not an object"))?;
                    let numbers = members.values().map(parse::number).collect::<Option<Vec<_>>>();
                    match (parse::center(value), numbers.as_deref()) {
                        (Ok(point), _) => center = Some(point),
                        (_, Some(&[x, y, most])) if most >= 0.0 => {
                            (center, limits[1]) = (Some(Geometry::Legacy([x, y])), most)
                        }
                        (_, Some([_, _, _])) => fail!(18522, "max distance must be non-negative"),
                        _ => nested = Some(members),
                    }
                }
                "$minDistance" => limits[0] = limit(value, [16893, 16894])?,
                "$maxDistance" => limits[1] = limit(value, [16895, 16896])?,
                "$uniqueDocs" => {}
                name => fail!(34413, "invalid argument in geo near query: {name}"),
            }
        }
        if let Some(nested) = nested {
            if operators.fields().count() > 1 {
                fail!(Code::BadValue, "geo near accepts just one argument when querying for a GeoJSON point");
            }
            for (name, value) in nested.fields() {
                match name {
                    b"$geometry" => match parse::center(value).map_err(bad_value)? {
                        Geometry::Legacy(_) => fail!(Code::BadValue, "$near requires a GeoJSON point"),
                        point => center = Some(point),
                    },
                    _ if parse::number(value) == Some(f64::INFINITY) => {
                        fail!(Code::BadValue, "a distance must be finite")
                    }
                    b"$minDistance" => limits[0] = limit(value, [2; 2])?,
                    b"$maxDistance" => limits[1] = limit(value, [2; 2])?,
                    _ => fail!(Code::BadValue, "invalid argument in geo near query: {}", text(name)),
                }
            }
        }
        let center = center.ok_or_else(|| bad_value("$geometry is required for geo near query"))?;
        Self::new(Some(Path::parse(&text(path))?), &center, is_spherical, limits)
    }

    /// For `$geoNear`.
    pub(crate) fn around(
        path: Option<Path>,
        center: Value<'_>,
        is_spherical: bool,
        limits: Pair,
    ) -> Result<Self> {
        Self::new(path, &parse::center(center).map_err(bad_value)?, is_spherical, limits)
    }

    fn new(path: Option<Path>, center: &Geometry, is_spherical: bool, [least, most]: Pair) -> Result<Self> {
        let unit = match center {
            Geometry::Legacy(pair) if is_spherical => {
                parse::on_sphere(*pair).map(|_| Unit::Radians).map_err(bad_value)?
            }
            Geometry::Legacy(_) => Unit::Flat,
            _ => Unit::Metres,
        };
        let center = center.pair().expect("a center is a point");
        Ok(Self { path: path.map(OnceLock::from).unwrap_or_default(), center, unit, distances: least..=most })
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.get()
    }

    /// As in MongoDB, there must be an index that could serve it.
    pub(crate) fn bind(&self, indexes: &[&GeoIndex]) -> Result<()> {
        if self.path().is_none() {
            let of_kind = |is_flat| Vec::from_iter(indexes.iter().filter(|index| index.is_flat() == is_flat));
            match [true, false].map(of_kind).iter().find(|found| !found.is_empty()).map(Vec::as_slice) {
                Some([only]) => _ = self.path.set(only.paths[0].clone()),
                Some(_) => fail!(
                    Code::IndexNotFound,
                    "there is more than one geospatial index; give $geoNear a `key`"
                ),
                None => fail!(
                    Code::IndexNotFound,
                    "$geoNear requires a 2d or 2dsphere index, but none were found"
                ),
            }
        }
        let serves = |index: &&&GeoIndex| {
            let is_suited = if index.is_flat() { self.unit != Unit::Metres } else { self.unit != Unit::Flat };
            is_suited && self.path().is_some_and(|path| index.paths.contains(path))
        };
        match indexes.iter().find(serves).map(|index| index.bounds) {
            None => fail!(Code::NoQueryExecutionPlans, "unable to find index for $geoNear query"),
            Some(Some([min, max])) if !self.center.iter().all(|at| (min..=max).contains(at)) => {
                fail!(16433, "point not in interval of [ {min}, {max} ]")
            }
            Some(_) => Ok(()),
        }
    }

    /// The distance and the value of the document's nearest place in the ring, if it has one there.
    pub fn nearest<'d>(&self, doc: Doc<'d>) -> Option<(f64, Value<'d>)> {
        let measure = |value: Value<'d>| {
            let geometry = parse::stored(value).ok()?;
            let distance = match self.unit {
                Unit::Flat => plane::distance(self.center, geometry.pair()?),
                _ => geometry.on_sphere()?.distance(&sphere::point(self.center)?) * EARTH_RADIUS,
            };
            Some((if self.unit == Unit::Radians { distance / EARTH_RADIUS } else { distance }, value))
        };
        let places = self.path()?.values(doc).into_iter().flat_map(|value| {
            let list = value.as_array().filter(|members| !parse::is_legacy(*members));
            list.map_or(vec![value], |list| list.values().collect())
        });
        let nearest = places.filter_map(measure).min_by(|a, b| a.0.total_cmp(&b.0));
        nearest.filter(|(distance, _)| self.distances.contains(distance))
    }

    /// What lies within this distance, and within the ring.
    pub fn area(&self, distance: f64) -> Area {
        let distance = distance.min(*self.distances.end());
        match (self.unit, sphere::point(self.center)) {
            (Unit::Radians, Some(center)) => Area::Cap(center, distance),
            (Unit::Metres, Some(center)) => Area::Cap(center, distance / EARTH_RADIUS),
            _ => Area::square(self.center, distance),
        }
    }

    /// Distances that grow fourfold from about 100 m, for a search that may stop early. The last is infinite.
    pub fn steps(&self, index: &GeoIndex) -> Vec<f64> {
        let whole = match (self.unit, index.bounds) {
            (Unit::Flat, Some([min, max])) => (max - min) / 2.0,
            (Unit::Metres, _) => PI * EARTH_RADIUS,
            _ => PI,
        };
        let steps = (1..10).rev().map(|power| whole / 4_f64.powi(power));
        let is_useful = |step: &f64| *step >= *self.distances.start() && 2.0 * step < *self.distances.end();
        steps.filter(is_useful).chain([f64::INFINITY]).collect()
    }
}

/// The codes are for what is no number, and for a negative one.
fn limit(value: Value<'_>, codes: [i32; 2]) -> Result<f64> {
    match parse::number(value) {
        Some(distance) if distance >= 0.0 => Ok(distance),
        Some(_) => fail!(codes[1], "a distance must be non-negative"),
        None => fail!(codes[0], "a distance must be a number"),
    }
}
