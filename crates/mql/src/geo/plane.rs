//! The regions of legacy queries. Each includes its boundary, but for some slanted edges of a polygon.

use super::Area;
use crate::work;

pub type Pair = [f64; 2];

#[derive(Debug)]
pub enum FlatRegion {
    /// Two opposite corners.
    Box([Pair; 2]),
    Circle(Pair, f64),
    Polygon(Vec<Pair>),
}

pub fn distance([ax, ay]: Pair, [bx, by]: Pair) -> f64 {
    match [ax - bx, ay - by] {
        [0.0, along] | [along, 0.0] => along.abs(),
        [x, y] => (x * x + y * y).sqrt(),
    }
}

impl FlatRegion {
    pub fn contains(&self, pair: Pair) -> bool {
        match self {
            Self::Box([a, b]) => is_between(pair, *a, *b),
            Self::Circle(center, radius) => distance(*center, pair) <= *radius,
            Self::Polygon(vertices) => {
                work::count(size_of_val(&vertices[..]));
                let ([x, y], mut is_inside) = (pair, false);
                for (&[ax, ay], &[bx, by]) in vertices.iter().zip(vertices.iter().cycle().skip(1)) {
                    let is_square = ax == bx || ay == by;
                    if pair == [ax, ay] || is_square && is_between(pair, [ax, ay], [bx, by]) {
                        return true;
                    }
                    // The edge crosses the ray that goes right from the pair. As in MongoDB, a pair on a slanted edge
                    // counts as left of it.
                    is_inside ^= (ay < y) != (by < y) && x <= (y - ay) * (bx - ax) / (by - ay) + ax;
                }
                is_inside
            }
        }
    }

    pub fn area(&self) -> Area {
        match self {
            Self::Box(corners) => Area::around(corners),
            Self::Circle(center, radius) => Area::square(*center, *radius),
            Self::Polygon(vertices) => Area::around(vertices),
        }
    }
}

fn is_between(pair: Pair, a: Pair, b: Pair) -> bool {
    [0, 1].into_iter().all(|axis| (a[axis].min(b[axis])..=a[axis].max(b[axis])).contains(&pair[axis]))
}
