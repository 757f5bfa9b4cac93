//! One value to one attribute, and back. The two directions stand together because they must agree.

use bson::Decimal128;
use dynaport_mql::decimal::{self, Decimal, Finite};
use dynaport_mql::raw::{Kind, Value, View};

use super::number::{is_native, parse_number};
use super::shape::Scalar;
use crate::Attribute;
use crate::time::{Iso, parse_iso};
use crate::wire::{ItemWriter, Text};

/// The binary subtype that repeats its length inside its data.
const OLD_BINARY: u8 = 2;

/// Writes a value as the most ordinary attribute that loses nothing.
pub(super) fn write(value: Value<'_>, item: &mut ItemWriter) -> Scalar {
    write_readably(value, item).unwrap_or_else(|| {
        item.binary(value.as_bytes());
        Scalar::Raw(value.kind())
    })
}

fn write_readably(value: Value<'_>, item: &mut ItemWriter) -> Option<Scalar> {
    match value.view() {
        View::String(text) | View::Code(text) | View::Symbol(text) => item.text(Text::new(text)?),
        View::Int32(integer) => item.integer(integer),
        View::Int64(integer) => item.integer(integer),
        View::Timestamp(timestamp) => item.integer(timestamp),
        View::Double(double) => return write_double(double, item),
        View::Decimal(bytes) => return write_decimal(bytes, item),
        View::Bool(flag) => item.bool(flag),
        View::Null | View::Undefined => item.null(),
        View::MinKey => item.text("MinKey"),
        View::MaxKey => item.text("MaxKey"),
        View::ObjectId(id) => {
            let mut digits = [0; 24];
            hex::encode_to_slice(id, &mut digits).ok()?;
            item.text(Text::Plain(&digits));
        }
        View::Date(millis) => match Iso::new(millis) {
            Some(iso) => item.text(Text::Plain(iso.as_bytes())),
            None => {
                item.integer(millis);
                return Some(Scalar::Alternate(Kind::Date));
            }
        },
        View::Binary { subtype, mut data } => {
            if subtype == OLD_BINARY {
                data = data.strip_prefix(&length_of(data.get(4..)?, 0))?;
            }
            item.binary(data);
            return Some(Scalar::Binary { subtype });
        }
        View::Regex { pattern, flags } => {
            let flags = str::from_utf8(flags).ok().filter(|flags| !flags.contains('/'))?;
            item.text(&format!("/{}/{flags}", str::from_utf8(pattern).ok()?));
        }
        View::Document(_) | View::Array(_) | View::DbPointer { .. } | View::CodeWithScope { .. } => {
            return None;
        }
    }
    Some(Scalar::Plain(value.kind()))
}

fn write_double(double: f64, item: &mut ItemWriter) -> Option<Scalar> {
    let mut buffer = ryu::Buffer::new();
    let text = match double {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => buffer.format(double),
    };
    let negative = double.is_sign_negative();
    if let Some(number) = parse_number(text).filter(|&number| is_native(Finite { negative, ..number })) {
        item.number(text, number);
        return Some(Scalar::Plain(Kind::Double));
    }
    (double_in_text(text)?.to_bits() == double.to_bits()).then(|| {
        item.text(text);
        Scalar::Alternate(Kind::Double)
    })
}

fn write_decimal(bytes: [u8; 16], item: &mut ItemWriter) -> Option<Scalar> {
    match Decimal::from_bytes(bytes) {
        Decimal::Finite(number) if is_native(number) && number.to_bytes() == Some(bytes) => {
            let sign = if number.negative { "-" } else { "" };
            let exponent = if number.coefficient == 0 { 0 } else { number.exponent };
            item.number(&format!("{sign}{}E{exponent}", number.coefficient), number);
            Some(Scalar::Decimal { exponent: number.exponent as i16 })
        }
        Decimal::Finite(number) if number.to_bytes() != Some(bytes) => None,
        _ => {
            let text = Decimal128::from_bytes(bytes).to_string();
            (decimal_in_text(&text)? == bytes).then(|| {
                item.text(&text);
                Scalar::Alternate(Kind::Decimal)
            })
        }
    }
}

/// Appends the value that the shape says the attribute holds. `None`, with nothing appended, means that
/// the attribute was edited into something else.
pub(super) fn read(attribute: &Attribute, form: Scalar, out: &mut Vec<u8>) -> Option<Kind> {
    use Attribute::{Binary, Bool, Null, Number, Text};
    use Scalar::{Alternate, Plain, Raw};
    match (form, attribute) {
        (Plain(Kind::String | Kind::Code | Kind::Symbol), Text(text)) => {
            out.extend(length_of(text.as_bytes(), 1));
            out.extend(text.as_bytes());
            out.push(0);
        }
        (Plain(Kind::Int32), Number(text)) => out.extend(integer::<i32>(text)?.to_le_bytes()),
        (Plain(Kind::Int64) | Alternate(Kind::Date), Number(text)) => {
            out.extend(integer::<i64>(text)?.to_le_bytes())
        }
        (Plain(Kind::Timestamp), Number(text)) => out.extend(integer::<u64>(text)?.to_le_bytes()),
        (Plain(Kind::Double) | Alternate(Kind::Double), Number(text)) => {
            out.extend(exact_double(text)?.to_le_bytes())
        }
        (Alternate(Kind::Double), Text(text)) => out.extend(double_in_text(text)?.to_le_bytes()),
        (Scalar::Decimal { exponent }, Number(text)) => {
            let number = parse_number(text)?;
            let scaled = number.with_exponent(exponent.into()).and_then(Finite::to_bytes);
            out.extend(scaled.or_else(|| rounded(number).to_bytes())?);
        }
        (Alternate(Kind::Decimal), Text(text)) => out.extend(decimal_in_text(text)?),
        (Alternate(Kind::Decimal), Number(_)) => {
            return read(attribute, Scalar::Decimal { exponent: 0 }, out);
        }
        (Plain(Kind::Bool), Bool(flag)) => out.push((*flag).into()),
        (Plain(Kind::Null | Kind::Undefined), Null(_)) => {}
        (Plain(Kind::MinKey), Text(text)) if text == "MinKey" => {}
        (Plain(Kind::MaxKey), Text(text)) if text == "MaxKey" => {}
        (Plain(Kind::ObjectId), Text(text)) => out.extend(<[u8; 12] as hex::FromHex>::from_hex(text).ok()?),
        (Plain(Kind::Date) | Alternate(Kind::Date), Text(text)) => out.extend(parse_iso(text)?.to_le_bytes()),
        (Plain(Kind::Regex), Text(text)) if !text.contains('\0') => {
            let (pattern, flags) = text.strip_prefix('/')?.rsplit_once('/')?;
            out.extend([pattern, "\0", flags, "\0"].concat().bytes());
        }
        (Scalar::Binary { subtype }, Binary(data)) => {
            let inner_length = if subtype == OLD_BINARY { &length_of(data, 0)[..] } else { &[] };
            out.extend(length_of(data, inner_length.len()));
            out.push(subtype);
            out.extend(inner_length);
            out.extend(data);
        }
        (Raw(kind), Binary(data)) => out.extend(Value::parse(kind, data).ok()?.as_bytes()),
        _ => return None,
    }
    Some(match form {
        Plain(kind) | Alternate(kind) | Raw(kind) => kind,
        Scalar::Binary { .. } => Kind::Binary,
        Scalar::Decimal { .. } => Kind::Decimal,
    })
}

/// Appends an attribute of which the shape knows nothing, as the first type that holds it.
pub(super) fn read_unshaped(attribute: &Attribute, out: &mut Vec<u8>) -> Option<Kind> {
    use Scalar::Plain;
    let guesses = [
        Plain(Kind::String),
        Plain(Kind::Int32),
        Plain(Kind::Int64),
        Plain(Kind::Double),
        Scalar::Decimal { exponent: 0 },
        Plain(Kind::Bool),
        Plain(Kind::Null),
        Scalar::Binary { subtype: 0 },
    ];
    guesses.into_iter().find_map(|guess| read(attribute, guess, out))
}

fn length_of(bytes: &[u8], extra: usize) -> [u8; 4] {
    ((bytes.len() + extra) as u32).to_le_bytes()
}

fn integer<T: TryFrom<i128>>(text: &str) -> Option<T> {
    let whole = parse_number(text)?.with_exponent(0)?;
    let magnitude = i128::try_from(whole.coefficient).ok()?;
    T::try_from(if whole.negative { -magnitude } else { magnitude }).ok()
}

/// The double whose shortest spelling is this number, if there is one.
fn exact_double(text: &str) -> Option<f64> {
    let double: f64 = text.parse().ok()?;
    (parse_number(ryu::Buffer::new().format(double))? == parse_number(text)?).then_some(double)
}

fn double_in_text(text: &str) -> Option<f64> {
    match text {
        // Rust does not promise which NaN it parses, and the stored format must.
        "NaN" => Some(f64::from_bits(0x7FF8 << 48)),
        "Infinity" | "-Infinity" => text.parse().ok(),
        _ => exact_double(text).filter(|_| needs_text(text)),
    }
}

fn decimal_in_text(text: &str) -> Option<[u8; 16]> {
    let is_decimal = matches!(text, "NaN" | "Infinity" | "-Infinity") || needs_text(text);
    is_decimal.then(|| text.parse::<Decimal128>().ok()).flatten().map(|decimal| decimal.bytes())
}

/// Whether this is a number that no N holds. Other text in a number's place is a string from an SDK.
fn needs_text(text: &str) -> bool {
    parse_number(text).is_some_and(|number| !is_native(Finite { negative: text.starts_with('-'), ..number }))
}

/// An SDK can write 38 digits; no BSON number has more than 34.
fn rounded(number: Finite) -> Finite {
    let excess = number.digits().saturating_sub(decimal::DIGITS);
    if excess == 0 {
        return number;
    }
    let scale = 10u128.pow(excess);
    let coefficient = number.coefficient.saturating_add(scale / 2) / scale;
    rounded(Finite { coefficient, exponent: number.exponent + excess.cast_signed(), ..number })
}
