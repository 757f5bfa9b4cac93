//! Geospatial queries and indexes.
//!
//! GeoJSON lies on a sphere, and its edges are great circles. A legacy pair lies in a plane, and can also be read as a
//! longitude and a latitude. `parse` reads both, `sphere` and `plane` relate them, and `cells` gives an index's keys.

mod cells;
mod index;
mod near;
mod parse;
mod plane;
mod sphere;

pub use cells::Area;
pub use index::GeoIndex;
pub use near::Near;
use s2::point::Point;

use crate::expression::Result;
use crate::operand::{bad_value, text};
use crate::raw::{Doc, Value};
use plane::{FlatRegion, Pair};
use sphere::Shape;

/// MongoDB's, in metres.
const EARTH_RADIUS: f64 = 6378.1 * 1000.0;

/// What a document can hold.
#[derive(Debug)]
enum Geometry {
    Legacy(Pair),
    Point(Pair),
    Shape(Shape),
}

impl Geometry {
    fn pair(&self) -> Option<Pair> {
        match self {
            Self::Legacy(pair) | Self::Point(pair) => Some(*pair),
            Self::Shape(_) => None,
        }
    }

    /// `None` for a pair that is no longitude and latitude.
    fn on_sphere(self) -> Option<Shape> {
        match self {
            Self::Shape(shape) => Some(shape),
            Self::Legacy(pair) | Self::Point(pair) => {
                Some(Shape { points: vec![sphere::point(pair)?], ..Shape::default() })
            }
        }
    }
}

/// `$geoWithin` or `$geoIntersects`.
#[derive(Debug)]
pub(crate) enum GeoTest {
    WithinFlat(FlatRegion),
    /// With the radius in radians.
    WithinCap(Point, f64),
    Within(Shape),
    Intersects(Shape),
}

impl GeoTest {
    /// `operators` are all that the filter has for the field.
    pub fn parse(operators: Doc<'_>) -> Result<Self> {
        let mut fields = operators.fields();
        let (Some((operator, operand)), None) = (fields.next(), fields.next()) else {
            return Err(bad_value("a geospatial operator cannot have other operators beside it"));
        };
        let specifiers = parse::members(operand).ok_or_else(|| bad_value("geometry must be an object"))?;
        let mut found = None;
        for (name, specifier) in specifiers.fields().filter(|(name, _)| *name != b"$uniqueDocs") {
            found = Some(parse::specifier(&text(name), specifier).map_err(bad_value)?);
        }
        let holds_area = |shape: &Shape| !shape.polygons.is_empty();
        match (
            found.ok_or_else(|| bad_value("geo query doesn't have any geometry"))?,
            operator == b"$geoIntersects",
        ) {
            (Self::Within(shape), true) => Ok(Self::Intersects(shape)),
            (_, true) => Err(bad_value("$geoIntersects takes only a $geometry")),
            (Self::Within(shape), false) if !holds_area(&shape) => {
                Err(bad_value("$geoWithin needs a geometry that has an area"))
            }
            (within, false) => Ok(within),
        }
    }

    pub fn operator(&self) -> &'static str {
        if matches!(self, Self::Intersects(_)) { "$geoIntersects" } else { "$geoWithin" }
    }

    pub fn matches(&self, value: Value<'_>) -> Result<bool> {
        let Ok(geometry) = parse::stored(value) else { return Ok(false) };
        if let Self::WithinFlat(region) = self {
            return Ok(geometry.pair().is_some_and(|pair| region.contains(pair)));
        }
        let Some(shape) = geometry.on_sphere() else { return Ok(false) };
        match self {
            Self::WithinCap(center, radius) => Ok(shape.is_within_cap(center, *radius)),
            Self::Within(region) => shape.is_within(region),
            Self::Intersects(other) => shape.intersects(other),
            Self::WithinFlat(_) => unreachable!("it is answered above"),
        }
    }

    /// Every match has a point in it.
    pub fn area(&self) -> Area {
        match self {
            Self::WithinFlat(region) => region.area(),
            Self::WithinCap(center, radius) => Area::Cap(*center, *radius),
            Self::Within(shape) | Self::Intersects(shape) => shape.area(),
        }
    }
}
