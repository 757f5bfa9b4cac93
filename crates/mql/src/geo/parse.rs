//! Reads legacy pairs and GeoJSON, and refuses what MongoDB refuses.

use s2::point::Point;

use super::plane::FlatRegion;
use super::sphere::{self, Polygon, Shape};
use super::{GeoTest, Geometry, Pair};
use crate::arithmetic::Numeric;
use crate::raw::{Doc, Value};
use crate::work;

/// The error says what is wrong. Its code depends on where the geometry stands.
pub type Parsed<T> = Result<T, String>;

const SPHERES: [&str; 2] = ["urn:ogc:def:crs:OGC:1.3:CRS84", "EPSG:4326"];
/// A polygon's inside is then on the left, however large it is.
const STRICT_WINDING: &str = "urn:x-mongodb:crs:strictwinding:EPSG:4326";

/// Of an object or an array, which MongoDB takes alike in most places.
pub fn members(value: Value<'_>) -> Option<Doc<'_>> {
    value.as_document().or(value.as_array())
}

pub fn number(value: Value<'_>) -> Option<f64> {
    Numeric::of(value).map(Numeric::to_double)
}

pub fn is_legacy(members: Doc<'_>) -> bool {
    members.values().next().and_then(number).is_some()
}

pub fn pair(value: Value<'_>, allows_more: bool) -> Parsed<Pair> {
    let mut values = members(value).ok_or("Point must be an array or object")?.values();
    let [Some(x), Some(y)] = [(); 2].map(|()| values.next().and_then(number)) else {
        return Err("Point must only contain numeric elements".into());
    };
    match values.next() {
        Some(_) if !allows_more => Err("Point must only contain two numeric elements".into()),
        _ if !x.is_finite() || !y.is_finite() => Err("Point coordinates must be finite numbers".into()),
        _ => Ok([x, y]),
    }
}

pub fn on_sphere(pair: Pair) -> Parsed<Point> {
    sphere::point(pair)
        .ok_or_else(|| format!("longitude/latitude is out of bounds, lng: {} lat: {}", pair[0], pair[1]))
}

/// A document's value.
pub fn stored(value: Value<'_>) -> Parsed<Geometry> {
    work::count(value.as_bytes().len());
    match members(value).ok_or("geo element must be an array or object")? {
        members if value.as_array().is_some() || is_legacy(members) => {
            pair(value, true).map(Geometry::Legacy)
        }
        object => geo_json(object, false),
    }
}

/// The center of a `$near`. Its `type` is not looked at.
pub fn center(value: Value<'_>) -> Parsed<Geometry> {
    match members(value).ok_or("Point must be an array or object")? {
        members if value.as_array().is_some() || is_legacy(members) => {
            pair(value, false).map(Geometry::Legacy)
        }
        object => has_strict_winding(object, false).and_then(|_| json_point(object)),
    }
}

/// `$box` and its like. A `$geometry` is given as [`GeoTest::Within`].
pub fn specifier(name: &str, value: Value<'_>) -> Parsed<GeoTest> {
    let given = members(value).ok_or_else(|| format!("unknown geo specifier: {name}"))?;
    let pair_at = |at| pair(given.values().nth(at).unwrap_or(Value::NULL), false);
    let radius = || match (given.values().nth(1).and_then(number), given.values().nth(2)) {
        (Some(radius), None) if radius >= 0.0 => Ok(radius),
        _ => Err("a circle is a center and a radius that is not negative"),
    };
    Ok(match name {
        "$box" => GeoTest::WithinFlat(FlatRegion::Box([pair_at(0)?, pair_at(1)?])),
        "$center" => GeoTest::WithinFlat(FlatRegion::Circle(pair_at(0)?, radius()?)),
        "$centerSphere" => GeoTest::WithinCap(on_sphere(pair_at(0)?)?, radius()?),
        "$polygon" => match given.values().map(|vertex| pair(vertex, false)).collect::<Parsed<Vec<_>>>()? {
            vertices if vertices.len() < 3 => return Err("Polygon must have at least 3 points".into()),
            vertices => GeoTest::WithinFlat(FlatRegion::Polygon(vertices)),
        },
        "$geometry" => {
            let is_pair = value.as_array().is_some() || is_legacy(given);
            let geometry =
                if is_pair { Geometry::Legacy(pair(value, false)?) } else { geo_json(given, true)? };
            GeoTest::Within(geometry.on_sphere().ok_or("longitude/latitude is out of bounds")?)
        }
        _ => return Err(format!("unknown geo specifier: {name}")),
    })
}

fn geo_json(object: Doc<'_>, is_query: bool) -> Parsed<Geometry> {
    let kind = object.get("type").and_then(Value::as_str).unwrap_or_default();
    let keeps_winding =
        kind != "GeometryCollection" && has_strict_winding(object, is_query && kind == "Polygon")?;
    let (coordinates, mut shape) = (object.get("coordinates").unwrap_or(Value::NULL), Shape::default());
    match kind {
        "Point" => return json_point(object),
        "LineString" => shape.lines.push(line(coordinates)?),
        "Polygon" => shape.polygons.push(polygon(coordinates, keeps_winding)?),
        "MultiPoint" => shape.points = each(coordinates, vertex)?,
        "MultiLineString" => shape.lines = each(coordinates, line)?,
        "MultiPolygon" => shape.polygons = each(coordinates, |rings| polygon(rings, false))?,
        "GeometryCollection" => {
            let part = |part: Value<'_>| match part.as_document() {
                Some(part) if part.get("geometries").is_none() => geo_json(part, false),
                _ => Err("each part of a GeometryCollection must be a geometry, and no collection".into()),
            };
            let parts = each(object.get("geometries").unwrap_or(Value::NULL), part)?;
            parts.into_iter().filter_map(Geometry::on_sphere).for_each(|part| shape.append(part));
        }
        _ => return Err(format!("unknown GeoJSON type: `{kind:.50}`")),
    }
    Ok(Geometry::Shape(shape))
}

fn json_point(object: Doc<'_>) -> Parsed<Geometry> {
    let pair = pair(object.get("coordinates").unwrap_or(Value::NULL), true)?;
    on_sphere(pair).map(|_| Geometry::Point(pair))
}

fn has_strict_winding(object: Doc<'_>, is_allowed: bool) -> Parsed<bool> {
    let Some(crs) = object.get("crs") else { return Ok(false) };
    let crs = crs.as_document().filter(|crs| crs.get("type").and_then(Value::as_str) == Some("name"));
    match crs.and_then(|crs| crs.get("properties")?.as_document()?.get("name")?.as_str()) {
        Some(name) if SPHERES.contains(&name) => Ok(false),
        Some(STRICT_WINDING) if is_allowed => Ok(true),
        Some(STRICT_WINDING) => Err("Strict winding order is only supported by a query's Polygon".into()),
        _ => Err("GeoJSON CRS must have the type `name`, and a known name in its properties".into()),
    }
}

fn each<T>(list: Value<'_>, parse: impl Fn(Value<'_>) -> Parsed<T>) -> Parsed<Vec<T>> {
    let list = list.as_array().filter(|list| !list.is_empty());
    list.ok_or("GeoJSON coordinates must be an array that is not empty")?.values().map(parse).collect()
}

fn vertex(coordinates: Value<'_>) -> Parsed<Point> {
    coordinates.as_array().ok_or("GeoJSON coordinates must be an array")?;
    on_sphere(pair(coordinates, true)?)
}

fn line(coordinates: Value<'_>) -> Parsed<Vec<Point>> {
    let mut vertices = each(coordinates, vertex)?;
    vertices.dedup();
    if vertices.len() < 2 {
        Err("GeoJSON LineString must have at least 2 vertices".into())
    } else {
        Ok(vertices)
    }
}

fn polygon(coordinates: Value<'_>, keeps_winding: bool) -> Parsed<Polygon> {
    let ring = |coordinates: Value<'_>| {
        let mut vertices = each(coordinates, vertex)?;
        vertices.dedup();
        match vertices.pop() {
            last if vertices.len() >= 3 && last == Some(vertices[0]) => Ok(vertices),
            _ => Err("Loop must be closed, and have at least 3 different vertices".into()),
        }
    };
    match each(coordinates, ring)? {
        rings if keeps_winding && rings.len() > 1 => {
            Err("Only one simple loop is allowed in a big polygon".into())
        }
        rings => Ok(Polygon::new(rings, keeps_winding)?),
    }
}
