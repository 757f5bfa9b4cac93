//! Cron expressions, and what they do when the clocks change.

use dynaport_queue::Schedule;
use jiff::Timestamp;

/// The next ticks in New York, as the day, the time and the offset.
fn ticks(expression: &str, after: &str, count: usize) -> Vec<String> {
    let schedule = Schedule::new(expression, "America/New_York").unwrap();
    let ticks =
        std::iter::successors(Some(after.parse::<Timestamp>().unwrap()), |time| schedule.next_after(*time));
    let shown = |tick: Timestamp| tick.in_tz("America/New_York").unwrap().strftime("%d %T%.f%z").to_string();
    ticks.skip(1).take(count).map(shown).collect()
}

#[test]
fn a_fixed_time_runs_once_however_the_clocks_change() {
    assert_eq!(ticks("30 2 * * *", "2027-03-14T00:00-05", 2), ["14 03:00:00-0400", "15 02:30:00-0400"]);
    assert_eq!(ticks("30 1,13 * * *", "2027-11-07T00:00-04", 2), ["07 01:30:00-0400", "07 13:30:00-0500"]);
}

#[test]
fn an_interval_follows_the_clock() {
    assert_eq!(ticks("30 * * * *", "2027-03-14T01:00-05", 2), ["14 01:30:00-0500", "14 03:30:00-0400"]);
    assert_eq!(ticks("30 * * * *", "2027-11-07T01:00-04", 2), ["07 01:30:00-0400", "07 01:30:00-0500"]);
}

#[test]
fn a_sixth_field_is_the_seconds() {
    assert_eq!(
        ticks("*/20 * * * * *", "2027-01-01T00:00:19.5-05", 2),
        ["01 00:00:20-0500", "01 00:00:40-0500"]
    );
}

#[test]
fn either_day_field_will_do() {
    assert_eq!(ticks("0 0 2 * MON", "2027-01-01T12:00-05", 2), ["02 00:00:00-0500", "04 00:00:00-0500"]);
}

#[test]
fn a_bad_schedule_is_refused_with_its_cause() {
    for (expression, zone, cause) in [
        ("* * * *", "UTC", "not a cron expression"),
        ("* * * * * * 2030", "UTC", "not a cron expression"),
        ("61 * * * *", "UTC", "not a cron expression"),
        ("*/0 * * * *", "UTC", "not a cron expression"),
        ("0 0 30 2 *", "UTC", "never comes due"),
        (&"1,".repeat(200), "UTC", "at most 256 bytes"),
        ("* * * * *", "Mars/Olympus", "not an IANA time zone"),
        ("* * * * *", "Etc/Unknown", "not an IANA time zone"),
    ] {
        let error = Schedule::new(expression, zone).unwrap_err().to_string();
        assert!(error.contains(cause), "{expression}: {error}");
    }
}

#[test]
fn any_expression_is_refused_or_moves_forward() {
    const FIELDS: [&str; 20] = [
        "*", "*", "*", "*", "1", "2", "0", "?", "L", "1W", "5#2", "1-3", "3-1", "*/7", "1,", "-", "/", "时",
        "999", "SUN",
    ];
    let mut random = fastrand::Rng::with_seed(6);
    let start: Timestamp = "2027-11-07T05:59:59.5Z".parse().unwrap();
    let mut accepted = 0;
    for _ in 0..2000 {
        let expression =
            Vec::from_iter((0..random.usize(5..7)).map(|_| random.choice(FIELDS).unwrap())).join(" ");
        if let Ok(schedule) = Schedule::new(&expression, "America/New_York") {
            assert!(schedule.next_after(start).unwrap() > start, "{expression}");
            accepted += 1;
        }
    }
    assert!(accepted > 20, "{accepted}");
}
