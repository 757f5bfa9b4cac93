//! The results as an SVG: a pair of bars for direct writes, and one for each depth.

const LEFT: f64 = 60.0;
const WIDTH: f64 = 640.0;
const BASE: f64 = 280.0;
const HEIGHT: f64 = 200.0;
const BAR: f64 = 36.0;
const SERIES: [(&str, &str); 2] = [("Key: user", "#e8a33d"), ("Key: user and day", "#1c4a94")];

pub fn draw(depths: &[Option<u64>], by_user: &[f64], by_day: &[f64]) -> String {
    let mut svg = String::from(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 336" font-family="sans-serif" font-size="13" fill="#1a1f29">
<rect width="720" height="336" fill="#fff"/>
<text x="20" y="26" font-size="15" font-weight="bold">Share of provisioned write capacity that sign-ups can use (simulated, classic partitions)</text>
"##,
    );
    let text = |x: f64, y: f64, anchor: &str, words: &str| {
        format!("<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"{anchor}\">{words}</text>\n")
    };
    let rectangle = |x: f64, y: f64, width: f64, height: f64, colour: &str| {
        format!(
            "<rect x=\"{x:.0}\" y=\"{y:.1}\" width=\"{width}\" height=\"{height:.1}\" fill=\"{colour}\"/>\n"
        )
    };
    for (x, (name, colour)) in [LEFT, LEFT + 110.0].into_iter().zip(SERIES) {
        svg += &(rectangle(x, 39.0, 12.0, 12.0, colour) + &text(x + 18.0, 50.0, "start", name));
    }
    for percent in (0..=100).step_by(25) {
        let y = BASE - HEIGHT * f64::from(percent) / 100.0;
        svg += &(rectangle(LEFT, y, WIDTH, 1.0, "#dcdfe5")
            + &text(LEFT - 8.0, y + 5.0, "end", &format!("{percent}%")));
    }
    for (column, depth) in depths.iter().enumerate() {
        let middle = LEFT + WIDTH * (column as f64 + 0.5) / depths.len() as f64;
        let bars = [(middle - BAR - 1.0, by_user[column]), (middle + 1.0, by_day[column])];
        for ((x, share), (_, colour)) in bars.into_iter().zip(SERIES) {
            let top = BASE - HEIGHT * share;
            svg += &rectangle(x, top, BAR, BASE - top, colour);
            svg += &text(x + BAR / 2.0, top - 5.0, "middle", &format!("{:.0}%", 100.0 * share));
        }
        svg += &text(middle, BASE + 20.0, "middle", depth.map_or("Direct", |_| "Buffered"));
        svg.extend(depth.map(|depth| text(middle, BASE + 38.0, "middle", &format!("{depth} deep"))));
    }
    svg + "</svg>\n"
}
