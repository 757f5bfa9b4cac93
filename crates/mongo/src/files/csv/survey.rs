//! Chooses the type of a column that the header gives none, from all of its values.
//!
//! mongoimport types each cell by itself, so the postcode `02134` becomes 2134. Here such a column stays text.

use bson::Bson;

use super::column::{Type, number};

/// The most digits that a program prints of a double.
const DOUBLE_DIGITS: usize = 17;

/// Each `Option` is the line of the first such value. Messages quote none, since warnings go into reports.
#[derive(Default)]
pub struct Survey {
    /// Spreadsheets separate with semicolons where a comma is the decimal point.
    has_decimal_comma: bool,
    number: Option<u64>,
    text: Option<u64>,
    /// It reads as a number, but would not be the same as one.
    lossy: Option<u64>,
    with_comma: Option<u64>,
    /// Such as `1.200`, which is 1200 where a comma is the decimal point.
    maybe_thousands: Option<u64>,
    /// Whether any point can only be a decimal one.
    has_decimal_point: bool,
}

impl Survey {
    pub fn new(has_decimal_comma: bool) -> Self {
        Self { has_decimal_comma, ..Self::default() }
    }

    pub fn add(&mut self, cell: &str, line: u64) {
        let with_point = cell.contains(',').then(|| cell.replace(',', "."));
        let spelled = with_point.as_deref().unwrap_or(cell);
        let first = match number(spelled) {
            _ if cell.is_empty() => return,
            None => &mut self.text,
            Some(_) if with_point.is_some() && !self.has_decimal_comma => &mut self.with_comma,
            Some(number) if is_lossy(spelled, &number) => &mut self.lossy,
            Some(_) if with_point.is_some() => &mut self.with_comma,
            Some(_) => {
                match cell.trim_start_matches('-').split_once('.') {
                    Some((whole, rest))
                        if matches!((whole.len(), rest.len()), (1..=3, 3)) && whole != "0" =>
                    {
                        self.maybe_thousands.get_or_insert(line);
                    }
                    parts => self.has_decimal_point |= parts.is_some(),
                }
                &mut self.number
            }
        };
        first.get_or_insert(line);
    }

    /// The type, and what to warn of at which line.
    pub fn conclude(&self, name: &str) -> (Type, Option<(u64, String)>) {
        if let Some(line) = self.lossy {
            let warning = format!(
                "the column `{name}` stays text, since as a number this value would lose a leading zero, a plus \
                 sign, digits or its spelling; head it `{name}.auto()` to have mongoimport's numbers"
            );
            return (Type::String, Some((line, warning)));
        }
        if let Some(line) = self.maybe_thousands.filter(|_| self.has_decimal_comma && !self.has_decimal_point)
        {
            let warning = format!(
                "the column `{name}` stays text, since between semicolons a point may mark thousands; save its \
                 numbers without that mark, or head it `{name}.double()` if the point is decimal"
            );
            return (Type::String, Some((line, warning)));
        }
        let with_comma = self.with_comma.filter(|_| self.text.is_none() && !self.has_decimal_point);
        if let Some(line) = with_comma.filter(|_| !self.has_decimal_comma) {
            let warning = format!(
                "in the column `{name}`, numbers with a comma stay text, as with mongoimport; save them with a \
                 decimal point and no mark for thousands"
            );
            return (Type::Auto, Some((line, warning)));
        }
        if let Some(line) = with_comma {
            let warning = format!(
                "in the column `{name}` a comma is read as the decimal point, as is usual between semicolons; head \
                 it `{name}.string()` to keep the text"
            );
            return (Type::DecimalComma, Some((line, warning)));
        }
        let mixed = self.number.zip(self.text.or(self.with_comma)).map(|(number, text)| {
            let warning = format!(
                "the column `{name}` has text here and a number at line {number}, and each keeps its type; head it \
                 `{name}.string()` to have only text"
            );
            (text, warning)
        });
        (Type::Auto, mixed)
    }
}

fn is_lossy(cell: &str, number: &Bson) -> bool {
    let digits = cell.strip_prefix('-').unwrap_or(cell);
    let is_padded = matches!(digits.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..]);
    let Bson::Double(double) = number else { return is_padded };
    if !double.is_finite() {
        // As mongoexport and JavaScript spell them. `Nan` is more likely a name.
        return !matches!(digits, "NaN" | "Infinity" | "Inf" | "+Inf");
    }
    let mantissa = digits.split(['e', 'E']).next().unwrap_or_default().replace('.', "");
    let significant = mantissa.trim_matches('0').len();
    let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit());
    is_padded || is_whole || significant > DOUBLE_DIGITS || (*double == 0.0 && significant > 0)
}
