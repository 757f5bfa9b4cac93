//! Points, lines and polygons on the sphere. The `s2` crate has the exact predicates, but no lines or polygons.

use std::collections::HashSet;
use std::f64::consts::{FRAC_PI_2, PI};

use s2::edge_crossings::{Crossing, angle_contains_vertex, crossing_sign, edge_or_vertex_crossing};
use s2::edgeutil::distance_from_segment;
use s2::latlng::LatLng;
use s2::point::Point;
use s2::r3::vector::Vector;

use super::{Area, Pair};
use crate::expression::Result;
use crate::work;

/// What lies this close, in radians, touches. It is about the 1 cm of the cells by which MongoDB compares.
pub const TOLERANCE: f64 = 1e-9;

type Edge = [Point; 2];

#[derive(Debug, Default)]
pub struct Shape {
    pub points: Vec<Point>,
    pub lines: Vec<Vec<Point>>,
    pub polygons: Vec<Polygon>,
}

/// The shell, and then the holes.
#[derive(Debug)]
pub struct Polygon(Vec<Ring>);

/// Its inside is on the left. The last vertex is not the first again.
#[derive(Debug)]
struct Ring {
    vertices: Vec<Point>,
    holds_origin: bool,
}

/// `None` unless it is a longitude and a latitude.
pub fn point([longitude, latitude]: Pair) -> Option<Point> {
    (longitude.abs() <= 180.0 && latitude.abs() <= 90.0)
        .then(|| LatLng::from_degrees(latitude, longitude).into())
}

fn antipode(point: &Point) -> Point {
    Point(point.0 * -1.0)
}

fn distance_to(point: &Point, [a, b]: &Edge) -> f64 {
    work::count(size_of::<Edge>());
    distance_from_segment(point, a, b).rad()
}

fn midpoint([a, b]: &Edge) -> Point {
    (a + b).normalize()
}

fn chain(vertices: &[Point]) -> impl Iterator<Item = Edge> {
    vertices.windows(2).map(|pair| [pair[0], pair[1]])
}

fn crosses([a, b]: &Edge, [c, d]: &Edge) -> bool {
    crossing_sign(a, b, c, d) == Crossing::Cross
}

fn touches_an_end(a: &Edge, b: &Edge) -> bool {
    [(a, b), (b, a)].iter().any(|(ends, edge)| ends.iter().any(|end| distance_to(end, edge) <= TOLERANCE))
}

/// Whether `holds` for an edge of each list. A sweep along one axis passes over the pairs that are far apart.
fn any_pair(lists: [Vec<Edge>; 2], holds: impl Fn(&Edge, &Edge) -> bool) -> Result<bool> {
    // An oblique axis, so that no meridian or parallel lies across it.
    let axis = Vector::new(0.48, 0.6, 0.64);
    let mut spans = Vec::new();
    for (side, edge @ [a, b]) in
        [0, 1].into_iter().flat_map(|side| lists[side].iter().map(move |edge| (side, edge)))
    {
        let (from, to) = (a.0.dot(&axis), b.0.dot(&axis));
        let bulge = (a.0 - b.0).norm2() / 4.0 + TOLERANCE;
        spans.push((from.min(to) - bulge, from.max(to) + bulge, side, edge));
    }
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut open: [Vec<(f64, &Edge)>; 2] = Default::default();
    for (start, end, side, edge) in spans {
        let others = &mut open[1 - side];
        others.retain(|(end, _)| *end >= start);
        work::charge(others.len() * size_of::<Edge>())?;
        if others.iter().any(|(_, other)| holds(edge, other)) {
            return Ok(true);
        }
        open[side].push((end, edge));
    }
    Ok(false)
}

impl Ring {
    /// Unless it `keeps_winding`, the inside is the smaller part of the sphere.
    fn new(mut vertices: Vec<Point>, keeps_winding: bool) -> Self {
        let turn = |at: usize| {
            let [a, b, c] = [0, 1, 2].map(|ahead| vertices[(at + ahead) % vertices.len()]);
            let (before, after) = (a.cross(&b).0, b.cross(&c).0);
            before.cross(&after).dot(&b.0).atan2(before.dot(&after))
        };
        if !keeps_winding && (0..vertices.len()).map(turn).sum::<f64>() < -1e-14 {
            vertices.reverse();
        }
        let mut ring = Self { vertices, holds_origin: false };
        let [a, b, c] = [0, 1, 2].map(|at| ring.vertices[at]);
        ring.holds_origin = angle_contains_vertex(&a, &b, &c) != ring.contains(&b);
        ring
    }

    fn edges(&self) -> impl Iterator<Item = Edge> {
        chain(&self.vertices).chain([[self.vertices[self.vertices.len() - 1], self.vertices[0]]])
    }

    fn contains(&self, point: &Point) -> bool {
        work::count(size_of_val(&self.vertices[..]));
        let crossed = self.edges().filter(|[a, b]| edge_or_vertex_crossing(&Point::origin(), point, a, b));
        self.holds_origin != (crossed.count() % 2 == 1)
    }

    /// A point just inside.
    fn sample(&self) -> Point {
        let edge @ [a, b] = [self.vertices[0], self.vertices[1]];
        (midpoint(&edge) + a.cross(&b).normalize() * (4.0 * TOLERANCE)).normalize()
    }
}

impl Polygon {
    /// Each ring has at least three vertices. Fails where MongoDB calls the polygon invalid.
    pub fn new(rings: Vec<Vec<Point>>, keeps_winding: bool) -> Result<Self, &'static str> {
        for ring in &rings {
            let mut seen = HashSet::new();
            if !ring
                .iter()
                .all(|Point(at)| seen.insert([at.x, at.y, at.z].map(|axis| (axis + 0.0).to_bits())))
            {
                return Err("Loop is not valid: it has duplicate vertices");
            }
        }
        let polygon = Self(rings.into_iter().map(|ring| Ring::new(ring, keeps_winding)).collect());
        let edges = Vec::from_iter(polygon.edges());
        // An edge's two copies are the same way round; one that two rings share need not be.
        let clash = |a: &Edge, b: &Edge| crosses(a, b) || *a == [b[1], b[0]];
        let mut distinct = HashSet::new();
        let is_new =
            |edge: &Edge| distinct.insert(edge.map(|Point(at)| [at.x, at.y, at.z].map(f64::to_bits)));
        if !edges.iter().all(is_new)
            || work::uninterrupted(|| any_pair([edges.clone(), edges], clash)) != Ok(false)
        {
            return Err("Loop is not valid: two edges cross or coincide");
        }
        let (shell, holes) = polygon.0.split_first().ok_or("Polygon has no loops")?;
        let is_hole = |hole: &Ring| {
            let sample = hole.sample();
            shell.contains(&sample) && holes.iter().filter(|other| other.contains(&sample)).count() <= 1
        };
        match holes.iter().all(is_hole) {
            true => Ok(polygon),
            false => Err("Secondary loops must be holes in the first, and cannot be nested"),
        }
    }

    fn edges(&self) -> impl Iterator<Item = Edge> {
        self.0.iter().flat_map(Ring::edges)
    }

    fn contains(&self, point: &Point) -> bool {
        self.0.iter().filter(|ring| ring.contains(point)).count() % 2 == 1
    }

    fn is_on_boundary(&self, point: &Point) -> bool {
        self.edges().any(|edge| distance_to(point, &edge) <= TOLERANCE)
    }

    fn covers(&self, point: &Point) -> bool {
        self.contains(point) || self.is_on_boundary(point)
    }

    fn covers_edges(&self, edges: Vec<Edge>) -> Result<bool> {
        let leaves = |a: &Edge, b: &Edge| crosses(a, b) && !touches_an_end(a, b);
        let boundary = Vec::from_iter(self.edges());
        if any_pair([edges.clone(), boundary.clone()], leaves)? {
            return Ok(false);
        }
        // Edges that never touch the boundary are all on one side of it.
        let tried = if any_pair([edges.clone(), boundary], touches_an_end)? { edges.len() } else { 1 };
        for edge in &edges[..tried] {
            work::charge(0)?;
            if ![edge[0], midpoint(edge), edge[1]].iter().all(|point| self.covers(point)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn covers_polygon(&self, inner: &Self) -> Result<bool> {
        // Just outside each of this one's rings there must be nothing of the other.
        let outside = |(number, ring): (usize, &Ring)| match number {
            0 => (midpoint(&[ring.vertices[0], ring.vertices[1]]) * 2.0 - ring.sample()).normalize(),
            _ => ring.sample(),
        };
        Ok(self.covers_edges(inner.0[0].edges().collect())?
            && !self.0.iter().enumerate().map(outside).any(|point| inner.contains(&point)))
    }

    fn overlaps(&self, other: &Self) -> Result<bool> {
        let edges = [self, other].map(|polygon| Vec::from_iter(polygon.edges()));
        if any_pair(edges.clone(), |a, b| crosses(a, b) && !touches_an_end(a, b))? {
            return Ok(true);
        }
        // Boundaries that do not cross can still pass through one another where they touch.
        let tried = if any_pair(edges.clone(), touches_an_end)? { usize::MAX } else { 1 };
        for (one, edges, other) in [(self, &edges[0], other), (other, &edges[1], self)] {
            for edge @ [a, b] in edges.iter().take(tried) {
                work::charge(0)?;
                let beside =
                    |side: f64| (midpoint(edge) + a.cross(b).normalize() * (side * TOLERANCE)).normalize();
                let is_shared = |point: &Point| one.contains(point) && other.contains(point);
                if [beside(4.0), beside(-4.0)].iter().any(is_shared)
                    || other.contains(a) && !other.is_on_boundary(a)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn area(&self) -> Area {
        let area = cap_around(&self.0[0].vertices);
        match area {
            Area::Cap(center, _) if self.0[0].contains(&antipode(&center)) => Area::Cap(center, PI),
            area => area,
        }
    }
}

/// A cap that is less than a hemisphere holds the edges between its points too.
fn cap_around(vertices: &[Point]) -> Area {
    let sum = vertices.iter().fold(Vector::new(0.0, 0.0, 0.0), |sum, vertex| sum + vertex.0);
    let center = if sum.norm() > TOLERANCE { Point(sum.normalize()) } else { vertices[0] };
    let radius = vertices.iter().map(|vertex| center.distance(vertex).rad()).fold(0.0, f64::max);
    Area::Cap(center, if radius < FRAC_PI_2 - TOLERANCE { radius } else { PI })
}

impl Shape {
    pub fn append(&mut self, other: Self) {
        self.points.extend(other.points);
        self.lines.extend(other.lines);
        self.polygons.extend(other.polygons);
    }

    fn edges(&self) -> impl Iterator<Item = Edge> {
        self.lines.iter().flat_map(|line| chain(line)).chain(self.polygons.iter().flat_map(Polygon::edges))
    }

    /// In radians.
    pub fn distance(&self, from: &Point) -> f64 {
        if self.polygons.iter().any(|polygon| polygon.contains(from)) {
            return 0.0;
        }
        let of_points = self.points.iter().map(|point| point.distance(from).rad());
        of_points.chain(self.edges().map(|edge| distance_to(from, &edge))).fold(f64::INFINITY, f64::min)
    }

    pub fn is_within_cap(&self, center: &Point, radius: f64) -> bool {
        let is_only_points = self.lines.is_empty() && self.polygons.is_empty();
        match is_only_points {
            true => self.points.iter().all(|point| point.distance(center).rad() <= radius + 1e-15),
            false => self.distance(&antipode(center)) >= PI - radius,
        }
    }

    /// Each of its parts must lie in one of the region's polygons.
    pub fn is_within(&self, region: &Self) -> Result<bool> {
        use crate::matcher::{all, any};
        let polygons = &region.polygons;
        Ok(all(&self.points, |point| any(polygons, |polygon| Ok(polygon.covers(point))))?
            && all(&self.lines, |line| any(polygons, |polygon| polygon.covers_edges(chain(line).collect())))?
            && all(&self.polygons, |inner| any(polygons, |polygon| polygon.covers_polygon(inner)))?)
    }

    /// Points and lines intersect what they touch. Two polygons must share some of their insides.
    pub fn intersects(&self, other: &Self) -> Result<bool> {
        for (one, other) in [(self, other), (other, self)] {
            for point in one.points.iter().chain(one.lines.iter().map(|line| &line[0])) {
                work::charge(size_of_val(&other.points[..]))?;
                if other.distance(point) <= TOLERANCE {
                    return Ok(true);
                }
            }
            let lines = Vec::from_iter(one.lines.iter().flat_map(|line| chain(line)));
            if !lines.is_empty()
                && any_pair([lines, other.edges().collect()], |a, b| crosses(a, b) || touches_an_end(a, b))?
            {
                return Ok(true);
            }
        }
        crate::matcher::any(&self.polygons, |one| {
            crate::matcher::any(&other.polygons, |other| one.overlaps(other))
        })
    }

    /// One for each line and polygon.
    pub fn extents(&self) -> impl Iterator<Item = Area> {
        self.lines.iter().map(|line| cap_around(line)).chain(self.polygons.iter().map(Polygon::area))
    }

    pub fn area(&self) -> Area {
        let mut parts = self.points.iter().map(|point| Area::Cap(*point, 0.0)).chain(self.extents());
        let Some(Area::Cap(center, first)) = parts.next() else { unreachable!("a shape has a part") };
        let reach = |part| match part {
            Area::Cap(other, radius) => center.distance(&other).rad() + radius,
            Area::Box(_) => unreachable!("it is on the sphere"),
        };
        Area::Cap(center, parts.map(reach).fold(first, f64::max))
    }
}
