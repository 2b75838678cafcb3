//! A rule that limits each customer's events, or their amount, in any window of event time.
//!
//! ```sql
//! CREATE VALIDATION not_too_fast TYPE = 'PLUGIN' WITH 'plugin' = 'velocity', 'key' = 'customer',
//!   'time' = 'placed_at', 'window' = '10 minutes', 'max_events' = '3', 'max_amount' = '500';
//! ```
//!
//! Only new rows that pass use up the allowance: an update is not another event, and a refund frees nothing.
//! A row with a NULL in its key or time passes. Reasons never name the customer.

#![forbid(unsafe_code)]

mod history;

use weir_plugin::{
    Batch, DataType, Decimal, Integer, Options, Reads, Rejection, Result, Row, Rule, Setup, Text, Type,
    Value, reject, state,
};

use crate::history::{History, Usage};

struct Velocity {
    key: Vec<Reads>,
    time: Reads,
    op: Reads<Text>,
    window: Window,
    max_events: Option<u32>,
    max_amount: Option<(Reads, Decimal)>,
}

struct Window {
    micros: i64,
    text: String,
}

/// A row that counts.
struct Event {
    customer: Vec<u8>,
    micros: i64,
    amount: Decimal,
}

impl Rule for Velocity {
    const OPTIONS: &[&str] = &[
        "key: The columns that tell customers apart, separated by commas. Required.",
        "time: The timestamp column of the event. Default: _commit_time.",
        "window: A length of time, such as `10 minutes` or `1 day`. Required.",
        "max_events: The most events that a customer may have in a window.",
        "max_amount: The most that a customer's amounts may add up to in a window.",
        "amount: The integer or decimal column for max_amount. Default: amount.",
    ];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        let (max_events, max_amount) =
            (options.parse_optional("max_events")?, options.parse_optional("max_amount")?);
        if max_events.is_none() && max_amount.is_none() {
            return Err("set the option 'max_events', 'max_amount' or both".into());
        }
        let is_time = |it: &DataType| matches!(it, DataType::Timestamp | DataType::TimestampTz);
        let is_exact = |it: &DataType| Integer::accepts(it) || Decimal::accepts(it);
        let amount = options.optional("amount").unwrap_or("amount");
        setup.use_state();
        Ok(Self {
            key: options.list("key")?.into_iter().map(|name| setup.read(name)).collect::<Result<_>>()?,
            time: read(setup, options.optional("time").unwrap_or("_commit_time"), is_time, "a timestamp")?,
            op: setup.read("_op")?,
            window: options.parse("window")?,
            max_events,
            max_amount: match max_amount {
                Some(max) => Some((read(setup, amount, is_exact, "an integer or a decimal")?, max)),
                None => None,
            },
        })
    }

    fn check(&mut self, batch: &Batch) -> Result<Vec<Rejection>> {
        let events: Vec<_> = batch.rows().map(|row| self.event(batch, row)).collect();
        let mut stored = state::Cache::load(events.iter().flatten().map(|event| &event.customer));
        batch.try_check_rows(|row| {
            let Some(event) = &events[row.index()] else { return Ok(()) };
            let mut history = History::decode(stored.get(&event.customer).unwrap_or_default());
            history.add(event.micros, event.amount);
            self.judge(history.peak_around(event.micros, self.window.micros))?;
            history.trim_around(event.micros, self.window.micros);
            stored.put(event.customer.as_slice(), history.encode());
            Ok(())
        })
    }
}

weir_plugin::export_rule!(Velocity);

impl Velocity {
    fn event(&self, batch: &Batch, row: Row<'_>) -> Option<Event> {
        if !matches!(row.get(self.op), Some("insert" | "snapshot")) {
            return None;
        }
        let (Value::Timestamp(time) | Value::TimestampTz(time)) = row.value(self.time) else { return None };
        let mut customer = Vec::new();
        for &column in &self.key {
            row.get(column)?;
            batch.column(column).write_identity(row.index(), &mut customer);
        }
        let amount = self.max_amount.map_or(Value::Null, |(column, _)| row.value(column));
        Some(Event { customer, micros: time.micros, amount: number(&amount).max(0.into()) })
    }

    fn judge(&self, peak: Usage) -> Result<()> {
        let window = &self.window.text;
        match (self.max_events, self.max_amount) {
            (Some(max), _) if peak.events > max => Err(reject(format!("more than {max} events in {window}"))),
            (_, Some((_, max))) if peak.amount > max => {
                Err(reject(format!("amounts over {max} in {window}")))
            }
            _ => Ok(()),
        }
    }
}

fn read(setup: &mut Setup, name: &str, accepts: fn(&DataType) -> bool, expected: &str) -> Result<Reads> {
    let field = setup.field(name)?;
    if !accepts(&field.data_type) {
        return Err(format!("column '{}': expected {expected}, found {}", field.name, field.data_type).into());
    }
    setup.read(name)
}

/// NULL is 0.
fn number(value: &Value<'_>) -> Decimal {
    match *value {
        Value::Decimal(number) => number,
        Value::Int8(number) => i64::from(number).into(),
        Value::Int16(number) => i64::from(number).into(),
        Value::Int32(number) => i64::from(number).into(),
        Value::Int64(number) => number.into(),
        _ => 0.into(),
    }
}

impl std::str::FromStr for Window {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected 1 to 65535 seconds, minutes, hours or days, such as `10 minutes`";
        let (count, unit) = text.split_once(' ').ok_or(EXPECTED)?;
        let count: u16 = count.parse().ok().filter(|&count| count > 0).ok_or(EXPECTED)?;
        let seconds = match unit.trim().to_lowercase().as_str() {
            "second" | "seconds" => 1,
            "minute" | "minutes" => 60,
            "hour" | "hours" => 3600,
            "day" | "days" => 86_400,
            _ => return Err(EXPECTED),
        };
        Ok(Self { micros: i64::from(count) * seconds * 1_000_000, text: text.to_owned() })
    }
}
