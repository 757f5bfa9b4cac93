//! Adding to dates, measuring between them and rounding them down.

use jiff::civil::Date;

use super::*;

const ADD: NamedArguments = NamedArguments::new(
    5166400,
    5166401,
    &[("startDate", 5166402), ("unit", 5166402), ("amount", 5166402), ("timezone", OPTIONAL)],
);
#[rustfmt::skip]
const DIFF: NamedArguments = NamedArguments::new(5166301, 5166302, &[
    ("startDate", 5166303), ("endDate", 5166304), ("unit", 5166305), ("timezone", OPTIONAL), ("startOfWeek", OPTIONAL),
]);
#[rustfmt::skip]
const TRUNC: NamedArguments = NamedArguments::new(5439007, 5439008, &[
    ("date", 5439009), ("unit", 5439010), ("binSize", OPTIONAL), ("timezone", OPTIONAL), ("startOfWeek", OPTIONAL),
]);

pub const OPERATORS: &[Operator] = &[
    named("$dateAdd", ADD, |call| add(call, 1)),
    named("$dateSubtract", ADD, |call| add(call, -1)),
    own("$dateDiff", |parser, name, given| parse_with_week(parser, name, &DIFF, given), difference),
    own("$dateTrunc", |parser, name, given| parse_with_week(parser, name, &TRUNC, given), truncate),
];

/// Bins are counted from here, a Saturday.
const REFERENCE: Date = Date::constant(2000, 1, 1);
const WEEKDAYS: [&str; 7] = ["saturday", "sunday", "monday", "tuesday", "wednesday", "thursday", "friday"];
const WEEK: TimeUnit = TimeUnit::Days(7);
/// MongoDB's limit on `binSize`, for a day and longer units.
const MAX_CALENDAR_BIN_SIZE: i64 = 100_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Millis(i64),
    Days(i64),
    Months(i64),
}

impl TimeUnit {
    fn of(call: &Call<'_>, name: &Datum<'_>) -> Result<Self> {
        Self::named(call.text(5439013, name)?)
    }

    /// In UTC.
    pub fn add(self, start: i64, amount: i64) -> Result<i64> {
        self.add_in(&Zone::UTC, start, amount, "$dateAdd")
    }

    fn add_in(self, zone: &Zone, start: i64, amount: i64, operator: &str) -> Result<i64> {
        // More than fits between the first date and the last.
        const MAX_YEARS: i64 = 584_942_417;
        let (length, most) = match self {
            Self::Millis(length) => (length, i64::MAX),
            Self::Days(length) => (length, MAX_YEARS * 366),
            Self::Months(length) => (length, MAX_YEARS * 12),
        };
        let Some(count) = amount.checked_mul(length).filter(|count| (-most - 1..=most).contains(count))
        else {
            fail!(5976500, "invalid {operator} amount: {amount}")
        };
        if let Self::Millis(_) = self {
            return start.checked_add(count).ok_or_else(|| out_of_range(()));
        }
        let LocalTime { near, cycles } = zone.at(start)?;
        let (local, days) = if let Self::Months(_) = self {
            add_months(near.datetime(), count)?
        } else {
            (near.datetime(), count)
        };
        zone.millis_after(local, days + cycles * CYCLE_DAYS, Some(near.offset()))
    }

    pub fn named(name: &[u8]) -> Result<Self> {
        Ok(match name {
            b"millisecond" => Self::Millis(1),
            b"second" => Self::Millis(1000),
            b"minute" => Self::Millis(60_000),
            b"hour" => Self::Millis(3_600_000),
            b"day" => Self::Days(1),
            b"week" => WEEK,
            b"month" => Self::Months(1),
            b"quarter" => Self::Months(3),
            b"year" => Self::Months(12),
            other => fail!(Code::FailedToParse, "unknown time unit value: {}", other.escape_ascii()),
        })
    }
}

/// Unless all arguments are constants, MongoDB's optimizer heeds a constant `startOfWeek` whatever the unit.
fn parse_with_week(
    parser: &mut Parser<'_>,
    name: &str,
    named: &NamedArguments,
    given: Value<'_>,
) -> Result<Vec<Node>> {
    let mut operands = parser.named(name, named, given)?;
    if let Node::Constant(day) = &operands[4]
        && parser.optimizes()
        && operands.iter().any(|operand| operand.constant().is_none())
        && first_weekday(name, day)?.is_none()
    {
        operands.fill_with(|| Node::Constant(Datum::NULL));
    }
    Ok(operands)
}

/// The days from the reference to the first start of a week, or `None` if that argument is null.
fn week_start(call: &Call<'_>, unit: TimeUnit) -> Result<Option<i64>> {
    if unit == WEEK {
        first_weekday(call.name, &call.optional(4)?.unwrap_or("sunday".into()))
    } else {
        Ok(Some(0))
    }
}

fn first_weekday(operator: &str, name: &Datum<'_>) -> Result<Option<i64>> {
    if name.is_nullish() {
        return Ok(None);
    }
    let Some(name) = name.text() else {
        fail!(5439015, "{operator} needs a string for 'startOfWeek', but found {}", name.type_name())
    };
    let name = String::from_utf8_lossy(name).to_lowercase();
    match WEEKDAYS.iter().position(|day| *day == name || day[..3] == name) {
        Some(days) => Ok(Some(days as i64)),
        None => fail!(5439016, "{operator}: 'startOfWeek' is not a day of the week: {name}"),
    }
}

fn days(time: &LocalTime) -> i64 {
    time.near.date().duration_since(REFERENCE).as_hours() / 24 + time.cycles * CYCLE_DAYS
}

fn months(LocalTime { near, cycles }: &LocalTime) -> i64 {
    (i64::from(near.year() - REFERENCE.year()) + cycles * CYCLE_YEARS) * 12 + i64::from(near.month() - 1)
}

fn add(call: &Call<'_>, sign: i64) -> Evaluated {
    let [start, unit, amount] = call.first()?;
    null_if_nullish!(start, unit, amount);
    let Some(zone) = Zone::of(call, 3)? else { return Ok(Datum::NULL) };
    let (start, unit) = (call.date(5166403, &start)?, TimeUnit::of(call, &unit)?);
    let amount = amount.long().ok_or_else(|| call.needs(5166405, "a whole amount", &amount))?;
    let Some(amount) = amount.checked_mul(sign) else {
        fail!(6045000, "invalid {} amount: {amount}", call.name)
    };
    unit.add_in(&zone, start, amount, call.name).map(date)
}

/// How many of the unit's boundaries lie between the two.
fn difference(call: &Call<'_>) -> Evaluated {
    let [start, end, unit] = call.first()?;
    null_if_nullish!(start, end, unit);
    let unit = TimeUnit::of(call, &unit)?;
    let Some(first_day) = week_start(call, unit)? else { return Ok(Datum::NULL) };
    let Some(zone) = Zone::of(call, 3)? else { return Ok(Datum::NULL) };
    let (start, end) = (call.date(5166307, &start)?, call.date(5166307, &end)?);
    let ordinal = |millis: i64| -> Result<i64> {
        Ok(match unit {
            TimeUnit::Millis(1) => millis,
            // Hours start at the zone's local hour boundaries. An hour that daylight saving skips is not counted.
            TimeUnit::Millis(length) => {
                let offset = i64::from(zone.at(millis)?.near.offset().seconds()) * 1000;
                millis.saturating_add(offset).div_euclid(length) - offset / length
            }
            TimeUnit::Days(length) => (days(&zone.at(millis)?) - first_day).div_euclid(length),
            TimeUnit::Months(length) => months(&zone.at(millis)?).div_euclid(length),
        })
    };
    match ordinal(end)?.checked_sub(ordinal(start)?) {
        Some(difference) => Ok(difference.into()),
        None => fail!(5166308, "$dateDiff overflowed"),
    }
}

fn truncate(call: &Call<'_>) -> Evaluated {
    let [time, unit] = call.first()?;
    let size = call.optional(2)?.unwrap_or(1.into());
    null_if_nullish!(time, unit, size);
    let unit = TimeUnit::of(call, &unit)?;
    let Some(first_day) = week_start(call, unit)? else { return Ok(Datum::NULL) };
    let Some(zone) = Zone::of(call, 3)? else { return Ok(Datum::NULL) };
    let millis = call.date(5439012, &time)?;
    let size = match size.long() {
        Some(size @ 1..) => size,
        Some(_) => return Err(call.needs(5439018, "a 'binSize' greater than 0", &size)),
        None => return Err(call.needs(5439017, "a whole 'binSize'", &size)),
    };
    let floor = |count: i64, length: i64| count - count.rem_euclid(length * size);
    let (local, days) = match unit {
        TimeUnit::Millis(length) => {
            return truncate_millis(millis, zone.millis(REFERENCE.into())?, length, size).map(date);
        }
        _ if size > MAX_CALENDAR_BIN_SIZE => fail!(5439006, "dateTrunc unsupported binSize value"),
        TimeUnit::Days(length) => {
            (REFERENCE.into(), floor(days(&zone.at(millis)?) - first_day, length) + first_day)
        }
        TimeUnit::Months(length) => add_months(REFERENCE.into(), floor(months(&zone.at(millis)?), length))?,
    };
    zone.millis_after(local, days, None).map(date)
}

/// For the units of a fixed length. MongoDB has a code for each step that can overflow.
fn truncate_millis(millis: i64, reference: i64, unit_millis: i64, bin_size: i64) -> Result<i64> {
    let overflowed = |code| Error::new(Code(code), "dateTrunc overflowed");
    let bin_millis = unit_millis.checked_mul(bin_size).ok_or_else(|| overflowed(5439002))?;
    let distance = millis.checked_sub(reference).ok_or_else(|| overflowed(5439000))?;
    millis.checked_sub(distance.rem_euclid(bin_millis)).ok_or_else(|| overflowed(5439001))
}
