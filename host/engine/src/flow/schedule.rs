//! `flow.mergeSchedule`: the seconds in which a flow may write its tables.

use chrono::{DateTime, SubsecRound, Utc};
use croner::Cron;
use croner::parser::{CronParser, Seconds};
use weir_core::{Error, Located, Result};

#[derive(Clone)]
pub struct Schedule {
    cron: Cron,
    /// The next second that matches.
    opens: Option<DateTime<Utc>>,
    /// The last that did.
    opened: Option<DateTime<Utc>>,
}

/// Spells out the ranges that wrap round, such as `22-2` and `FRI-MON`, which Quartz takes and croner does not.
fn unwrapped(cron: &str) -> String {
    const NAMES: [&str; 2] =
        ["JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC", "SUN MON TUE WED THU FRI SAT"];
    const LIMITS: [(usize, usize); 6] = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (1, 7)];
    let range = |field: usize, item: &str| {
        let names = field.checked_sub(4).and_then(|at| NAMES.get(at)).unwrap_or(&"");
        let named = |text: &str| names.split_whitespace().position(|name| name.eq_ignore_ascii_case(text));
        let number = |text: &str| text.parse().ok().or_else(|| Some(named(text)? + 1));
        let ((least, most), (range, step)) =
            (*LIMITS.get(field)?, item.split_once('/').unwrap_or((item, "1")));
        let (from, to) = range.split_once('-').and_then(|(from, to)| number(from).zip(number(to)))?;
        let step = step.parse().ok().filter(|&step| step > 0 && least <= to && to < from && from <= most)?;
        Some(
            (from..=most)
                .chain(least..=to)
                .step_by(step)
                .map(|it| it.to_string())
                .collect::<Vec<_>>()
                .join(","),
        )
    };
    let field = |(field, text): (usize, &str)| {
        text.split(',')
            .map(|item| range(field, item).unwrap_or_else(|| item.to_owned()))
            .collect::<Vec<_>>()
            .join(",")
    };
    cron.split_whitespace().enumerate().map(field).collect::<Vec<_>>().join(" ")
}

impl Schedule {
    pub fn parse(text: &Located) -> Result<Self> {
        let refuse = |why: String| {
            let error =
                Error::new("bad-option", format!("'flow.mergeSchedule' cannot be '{}': {why}", text.value));
            error.at(&text.place).fix(
                "give a Quartz cron in UTC, seconds first; '* 0 * * * ?' is the first minute of each hour",
            )
        };
        let quartz =
            CronParser::builder().alternative_weekdays(true).seconds(Seconds::Required).sloppy_ranges(true);
        let cron = quartz.build().parse(&unwrapped(text)).map_err(|error| refuse(error.to_string()))?;
        let opens = cron.find_next_occurrence(&Utc::now().trunc_subsecs(0), true).ok();
        opens
            .map(|_| Self { cron, opens, opened: None })
            .ok_or_else(|| refuse("that time never comes".into()))
    }

    /// A window that opened while the flow was too busy to ask is open this once, so that none is missed.
    pub fn is_open(&mut self, now: DateTime<Utc>) -> bool {
        let second = now.trunc_subsecs(0);
        if self.opens.is_some_and(|opens| opens <= second) {
            let missed = self.opens < Some(second) && !self.cron.is_time_matching(&second).unwrap_or(false);
            self.opened = Some(second).filter(|_| !missed);
            self.opens = self.cron.find_next_occurrence(&second, false).ok();
            return true;
        }
        self.opened == Some(second)
    }
}

#[cfg(test)]
mod tests {
    use weir_core::Place;

    use super::*;

    fn schedule(text: &str, from: &str) -> Schedule {
        let place = Place { file: "t.sql".into(), line: 1, column: 1 };
        let mut schedule = Schedule::parse(&Located { value: text.into(), place }).unwrap();
        schedule.opens = schedule.cron.find_next_occurrence(&at(from), true).ok();
        schedule
    }

    fn at(time: &str) -> DateTime<Utc> {
        format!("{time}Z").parse().unwrap()
    }

    #[test]
    fn a_range_may_wrap_round() {
        assert_eq!(unwrapped("1-5 50-10/10 22-1 ? * fri-Mon"), "1-5 50,0,10 22,23,0,1 ? * 6,7,1,2");
    }

    #[test]
    fn a_window_lasts_while_the_cron_matches() {
        let mut hourly = schedule("* 0 * * * ?", "2030-01-01T09:30:00");
        let times = ["09:59:59.9", "10:00:00", "10:00:59.5", "10:01:00", "10:01:01", "10:59:59"];
        let open = times.map(|time| hourly.is_open(at(&format!("2030-01-01T{time}"))));
        assert_eq!(open, [false, true, true, false, false, false]);
    }

    #[test]
    fn a_window_that_was_missed_opens_once() {
        let mut sundays = schedule("0 0 12 ? * 1", "2030-01-01T00:00:00");
        let times = ["05T12:00:00", "06T12:00:09", "06T12:00:10"];
        assert_eq!(times.map(|time| sundays.is_open(at(&format!("2030-01-{time}")))), [false, true, false]);
    }
}
