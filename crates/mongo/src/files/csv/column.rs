//! A column's name and type, written as for `mongoimport --columnsHaveTypes`: `address.zip.string()`.

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime};
use data_encoding::{BASE32, BASE64, Encoding, HEXLOWER_PERMISSIVE};
use dynaport_mql::raw::MAX_DEPTH;

use super::date::DateLayout;

const TYPES: &str =
    "auto, binary, boolean, date, date_go, date_ms, date_oracle, decimal, double, int32, int64 and string";

pub struct Column {
    /// With dots between the names of nested fields.
    pub name: String,
    /// `None` until the column's values have been surveyed, if the header gives no type.
    pub kind: Option<Type>,
}

pub enum Type {
    /// A number if it reads as one, and otherwise text.
    Auto,
    /// The same, where 1.5 is written `1,5`.
    DecimalComma,
    String,
    Boolean,
    Int32,
    Int64,
    Double,
    Decimal,
    Binary(&'static str, Encoding),
    Date(DateLayout),
}

impl Column {
    pub fn parse(heading: &str) -> Result<Self, String> {
        let (name, kind) = match split_type(heading) {
            Some((name, kind, argument)) => (
                name,
                Some(Type::parse(kind, argument).map_err(|problem| format!("in `{heading}`, {problem}"))?),
            ),
            None => (heading, None),
        };
        let has_gap = name.contains('.') && name.split('.').any(str::is_empty);
        if has_gap || name.starts_with('$') || name.contains('\0') || name.split('.').count() >= MAX_DEPTH {
            return Err(format!(
                "`{}` cannot name a field, since a dot stands between nested names and `$` begins an operator; \
                 rename the column",
                name.escape_debug()
            ));
        }
        Ok(Self { name: name.into(), kind })
    }

    pub fn value(&self, cell: &str) -> Result<Bson, String> {
        let kind = self.kind.as_ref().unwrap_or(&Type::Auto);
        kind.value(cell).ok_or_else(|| {
            let remedy = if cell.is_empty() {
                "give --ignore-blanks to leave it out"
            } else {
                "mend it, or change the column's type"
            };
            format!("`{cell:.60}` in the column `{}` is not {}; {remedy}", self.name, kind.describe())
        })
    }
}

/// `at.date(Jan 2.2006)` is `at`, `date` and `Jan 2.2006`.
fn split_type(heading: &str) -> Option<(&str, &str, &str)> {
    let call = heading.strip_suffix(')')?;
    call.match_indices('(').find_map(|(open, _)| {
        let (name, kind) = call[..open].rsplit_once('.')?;
        let is_word =
            !kind.is_empty() && kind.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        is_word.then_some((name, kind, &call[open + 1..]))
    })
}

impl Type {
    fn parse(name: &str, argument: &str) -> Result<Self, String> {
        Ok(match (name, argument) {
            ("auto", "") => Self::Auto,
            ("string", "") => Self::String,
            ("boolean", "") => Self::Boolean,
            ("int32", "") => Self::Int32,
            ("int64", "") => Self::Int64,
            ("double", "") => Self::Double,
            ("decimal", "") => Self::Decimal,
            ("binary", "base32") => Self::Binary("base32", BASE32),
            ("binary", "base64") => Self::Binary("base64", BASE64),
            ("binary", "hex") => Self::Binary("hexadecimal", HEXLOWER_PERMISSIVE),
            ("binary", _) => return Err("binary takes base32, base64 or hex".into()),
            ("date" | "date_go", layout) => Self::Date(DateLayout::go(layout)?),
            ("date_ms", layout) => Self::Date(DateLayout::microsoft(layout)?),
            ("date_oracle", layout) => Self::Date(DateLayout::oracle(layout)?),
            _ => return Err(format!("`{name}({argument})` is not a type; there are {TYPES}")),
        })
    }

    fn value(&self, cell: &str) -> Option<Bson> {
        Some(match self {
            Self::Auto => number(cell).unwrap_or_else(|| cell.into()),
            Self::DecimalComma => number(&cell.replace(',', ".")).unwrap_or_else(|| cell.into()),
            Self::String => cell.into(),
            Self::Boolean if cell == "1" || cell.eq_ignore_ascii_case("true") => true.into(),
            Self::Boolean if cell == "0" || cell.eq_ignore_ascii_case("false") => false.into(),
            Self::Boolean => return None,
            Self::Int32 => Bson::Int32(cell.parse().ok()?),
            Self::Int64 => Bson::Int64(cell.parse().ok()?),
            Self::Double => Bson::Double(double(cell)?),
            // The bson crate reads an empty mantissa as zero.
            Self::Decimal => Bson::Decimal128(cell.parse::<f64>().ok().and(cell.parse().ok())?),
            Self::Binary(_, encoding) => {
                Binary { subtype: BinarySubtype::Generic, bytes: encoding.decode(cell.as_bytes()).ok()? }
                    .into()
            }
            Self::Date(layout) => DateTime::from_millis(layout.millis(cell)?).into(),
        })
    }

    fn describe(&self) -> String {
        match self {
            Self::Boolean => "true, false, 1 or 0".into(),
            Self::Int32 => "a whole number of 32 bits".into(),
            Self::Int64 => "a whole number of 64 bits".into(),
            Self::Binary(name, _) => (*name).into(),
            Self::Date(layout) => {
                format!("a date written like `{}`, to the millisecond at most", layout.text)
            }
            _ => "a number".into(),
        }
    }
}

/// The first of int32, int64 and double that holds it.
pub fn number(cell: &str) -> Option<Bson> {
    let whole = cell.parse().map(Bson::Int32).or_else(|_| cell.parse().map(Bson::Int64));
    whole.ok().or_else(|| double(cell).map(Bson::Double))
}

fn double(cell: &str) -> Option<f64> {
    let overflows = |double: &f64| double.is_infinite() && cell.bytes().any(|byte| byte.is_ascii_digit());
    cell.parse().ok().filter(|double| !overflows(double))
}
