//! Cells, by which a geospatial index is keyed. A cell's name begins with the name of each cell that holds it.
//!
//! A point is indexed under one small cell, and a line or a polygon under a few larger ones. So what touches a cell is
//! under a name that begins with the cell's, or under one of its [`coarser`] cells.

use std::f64::consts::PI;

use s2::cap::Cap;
use s2::cellid::CellID;
use s2::point::Point;
use s2::region::RegionCoverer;
use s2::s1::{Angle, Rad};

use super::Pair;
use super::sphere::TOLERANCE;

/// That of a partition key. The sphere has 96 such cells.
pub const REGION_LEVEL: usize = 2;
/// About 10 m across.
const POINT_LEVEL: usize = 20;
/// Lines and polygons are indexed at every third level up to this, so that a query has few coarser cells to ask for.
const SHAPE_LEVEL: usize = 14;
const SHAPE_STEP: usize = 3;

/// Where a query looks.
#[derive(Clone, Copy, Debug)]
pub enum Area {
    /// With the radius in radians.
    Cap(Point, f64),
    /// The least and the greatest corner, in the plane.
    Box([Pair; 2]),
}

impl Area {
    /// Stands for that of a query whose values are unknown: a few kilometres across.
    pub fn nominal() -> Self {
        Self::Cap(Point::from_coords(1.0, 0.4, 0.7), 3e-4)
    }

    pub(super) fn around(pairs: &[Pair]) -> Self {
        let extreme = |pick: fn(f64, f64) -> f64| {
            [0, 1].map(|axis| pairs.iter().map(|pair| pair[axis]).fold(f64::NAN, pick))
        };
        Self::Box([extreme(f64::min), extreme(f64::max)])
    }

    pub(super) fn square(center: Pair, radius: f64) -> Self {
        Self::Box([-radius, radius].map(|offset| center.map(|at| at + offset * (1.0 + TOLERANCE))))
    }

    /// Spherical cells that cover it. `None` for a box.
    pub(super) fn cells(self) -> Option<Vec<String>> {
        self.covering(POINT_LEVEL, 1, 8)
    }

    /// Those under which a line or a polygon of this extent is indexed.
    pub(super) fn index_cells(self) -> Vec<String> {
        self.covering(SHAPE_LEVEL, SHAPE_STEP, 4).unwrap_or_default()
    }

    fn covering(self, max_level: usize, step: usize, max_cells: usize) -> Option<Vec<String>> {
        let Self::Cap(center, radius) = self else { return None };
        let (min_level, max_level, level_mod) = (REGION_LEVEL as u8, max_level as u8, step as u8);
        let cells =
            RegionCoverer { min_level, max_level, level_mod, max_cells }.covering(&cap(center, radius));
        Some(cells.0.into_iter().map(name).collect())
    }

    /// Cells that cover it, in a plane with these bounds.
    pub(super) fn flat_cells(self, bounds: Pair) -> Vec<String> {
        let boxes = match self {
            Self::Box(corners) => vec![corners],
            Self::Cap(center, radius) => boxes_around(center, radius + 2.0 * TOLERANCE),
        };
        let mut cells = Vec::new();
        for corners in boxes {
            let [least, most] = corners.map(|corner| grid(corner, bounds));
            let is_few = |shift: &usize| {
                [0, 1].into_iter().all(|axis| (most[axis] >> shift) - (least[axis] >> shift) < 3)
            };
            let shift = (0..POINT_LEVEL - REGION_LEVEL).find(is_few).unwrap_or(POINT_LEVEL - REGION_LEVEL);
            for x in least[0] >> shift..=most[0] >> shift {
                cells.extend(
                    (least[1] >> shift..=most[1] >> shift).map(|y| flat_name([x, y], POINT_LEVEL - shift)),
                );
            }
        }
        cells
    }
}

/// In degrees; two, if the cap lies across the date line. The `s2` crate's own bound is too narrow.
fn boxes_around(center: Point, radius: f64) -> Vec<[Pair; 2]> {
    let (longitude, latitude) = (center.longitude().deg(), center.latitude().deg());
    let [south, north] = [-radius, radius].map(|reach| (latitude + reach.to_degrees()).clamp(-90.0, 90.0));
    let reach = (radius.sin() / latitude.to_radians().cos()).min(1.0).asin().to_degrees();
    let spans = match (longitude - reach, longitude + reach) {
        _ if south == -90.0 || north == 90.0 => vec![[-180.0, 180.0]],
        (west @ ..-180.0, east) => vec![[west + 360.0, 180.0], [-180.0, east]],
        (west, east) if east > 180.0 => vec![[west, 180.0], [-180.0, east - 360.0]],
        (west, east) => vec![[west, east]],
    };
    spans.into_iter().map(|[west, east]| [[west, south], [east, north]]).collect()
}

fn cap(center: Point, radius: f64) -> Cap {
    Cap::from_center_angle(&center, &Angle::from(Rad((radius + 2.0 * TOLERANCE).min(PI))))
}

/// The face of S2's cube, and then the position among its siblings at each level.
fn name(cell: CellID) -> String {
    let positions = (1..=cell.level()).map(|level| cell.child_position(level) as u8);
    [cell.face()].into_iter().chain(positions).map(|digit| char::from(b'0' + digit)).collect()
}

pub fn of_point(point: &Point) -> String {
    name(CellID::from(point).parent(POINT_LEVEL as u64))
}

pub fn of_pair(pair: Pair, bounds: Pair) -> String {
    flat_name(grid(pair, bounds), POINT_LEVEL)
}

/// The cells that hold this one, and under which a line or a polygon can be indexed.
pub fn coarser(cell: &str) -> impl Iterator<Item = &str> {
    (REGION_LEVEL..=SHAPE_LEVEL)
        .step_by(SHAPE_STEP)
        .filter(|level| level + 1 < cell.len())
        .map(|level| &cell[..=level])
}

fn grid(pair: Pair, [min, max]: Pair) -> [u32; 2] {
    let side = f64::from(1_u32 << POINT_LEVEL);
    pair.map(|at| ((at - min) / (max - min) * side).clamp(0.0, side - 1.0) as u32)
}

fn flat_name([x, y]: [u32; 2], level: usize) -> String {
    let quadrants = (0..level).rev().map(|bit| 2 * (x >> bit & 1) + (y >> bit & 1));
    [0].into_iter().chain(quadrants).map(|digit| char::from(b'0' + digit as u8)).collect()
}
