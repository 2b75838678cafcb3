//! The transform. Each case sets itself up, and returns what to do with a batch.

use std::hint::black_box;

use weir_plugin::{
    Any, Batch, DataType, Date, Decimal, Options, Output, Reads, Result, Setup, Text, Timestamp, TimestampTz,
    Transform, Value, Writes, log, reject, state,
};

type Apply = Box<dyn Fn(&Batch, &mut Output) -> Result<()>>;

struct Cases(Apply);

impl Transform for Cases {
    const OPTIONS: &[&str] = &[
        "case: What to do. Required.",
        "how: The way in which `fault` goes wrong.",
        "when: The n at which `fault` and `total` go wrong.",
        "file: For `reach`, which Rust lacks.",
        "port: For `reach`.",
        "variable: For `reach`.",
    ];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        let when = options.parse_optional("when")?;
        let apply = match options.required("case")? {
            "echo" => echo(setup),
            "echo_columns" => echo_columns(setup),
            "compute" => compute(setup),
            "repeat" => repeat(setup),
            "total" => total(setup, when),
            "fault" => fault(setup, when, options.optional("how").unwrap_or_default().to_owned()),
            "log" => log_rows(setup),
            "identity" => identity(setup),
            "mask" => mask(setup),
            other => Err(format!("there is no case '{other}'").into()),
        };
        apply.map(Self)
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        self.0(batch, output)
    }
}

weir_plugin::export_transform!(Cases);

fn echoed(setup: &mut Setup) -> Result<Vec<(Reads, Writes)>> {
    let fields = setup.input().to_vec().into_iter().filter(|field| !field.name.starts_with('_'));
    fields
        .map(|it| {
            Ok((setup.read(&it.name)?, setup.write_as::<Any>(&format!("out_{}", it.name), it.data_type)?))
        })
        .collect()
}

fn echo(setup: &mut Setup) -> Result<Apply> {
    let columns = echoed(setup)?;
    Ok(Box::new(move |batch, output| {
        output.try_map_rows(batch, |row| Ok(columns.iter().map(|&(it, _)| row.value(it)).collect::<Vec<_>>()))
    }))
}

fn echo_columns(setup: &mut Setup) -> Result<Apply> {
    let columns = echoed(setup)?;
    Ok(Box::new(move |batch, output| {
        columns.iter().try_for_each(|&(from, to)| output.column(to).extend(batch.column(from)))
    }))
}

fn compute(setup: &mut Setup) -> Result<Apply> {
    let (n, d, t) = (setup.read::<i64>("n")?, setup.read::<Decimal>("d")?, setup.read::<Text>("t")?);
    let (day, at) = (setup.read::<Date>("day")?, setup.read::<TimestampTz>("at")?);
    setup.write::<i64>("n_next")?;
    setup.write::<Text>("d_text")?;
    setup.write_as::<Decimal>("d_negated", DataType::Decimal { precision: 38, scale: 10 })?;
    setup.write::<i32>("t_length")?;
    setup.write::<Text>("t_reversed")?;
    setup.write::<Text>("day_text")?;
    setup.write::<TimestampTz>("at_later")?;
    setup.write::<Text>("at_text")?;
    Ok(Box::new(move |batch, output| {
        output.try_map_rows(batch, |row| {
            let (d, t, at) = (row.get(d), row.get(t), row.get(at));
            Ok([
                row.get(n).map(|n| n + 1).into(),
                d.map(|d| d.to_string()).into(),
                d.map(|d| -d).into(),
                t.map(|t| t.chars().count() as i32).into(),
                t.map(|t| t.chars().rev().collect::<String>()).into(),
                row.get(day).map(|day| day.to_string()).into(),
                at.map(|at| Value::TimestampTz(Timestamp { micros: at.micros + 1_000_000 })).into(),
                at.map(|at| format!("{at}Z")).into(),
            ])
        })
    }))
}

fn repeat(setup: &mut Setup) -> Result<Apply> {
    let n = setup.read::<i64>("n")?;
    setup.write::<i32>("copy")?;
    Ok(Box::new(move |batch, output| {
        output.try_flat_map_rows(batch, |row| match row.get(n).unwrap_or(0) {
            n if n < 0 => Err(reject(format!("négatif: {n}"))),
            n => Ok((0..i32::try_from(n)?).map(|copy| [copy.into()])),
        })
    }))
}

fn total(setup: &mut Setup, when: Option<i64>) -> Result<Apply> {
    let (key, n) = (setup.read::<Text>("key")?, setup.read::<i64>("n")?);
    setup.write::<i64>("total")?;
    setup.use_state();
    Ok(Box::new(move |batch, output| {
        let mut totals = state::Cache::load(batch.column(key).iter().map(Option::unwrap_or_default));
        output.try_map_rows(batch, |row| {
            let key = row.get(key).unwrap_or_default();
            let Some(n) = row.get(n) else {
                totals.delete(key);
                return Ok([Value::Null]);
            };
            let total = i64::from_le_bytes(totals.get(key).map_or(Ok([0; 8]), TryInto::try_into)?) + n;
            totals.put(key, total.to_le_bytes());
            if Some(n) == when { Err("asked to fail: é".into()) } else { Ok([total.into()]) }
        })
    }))
}

fn fault(setup: &mut Setup, when: Option<i64>, how: String) -> Result<Apply> {
    let n = setup.read::<i64>("n")?;
    setup.write::<Text>("note")?;
    setup.write_as::<Decimal>("price", DataType::Decimal { precision: 5, scale: 2 })?;
    Ok(Box::new(move |batch, output| {
        output.try_map_rows(batch, |row| {
            let price =
                if when.is_some() && row.get(n) == when { go_wrong(&how)? } else { Decimal::new(100, 2) };
            Ok(["ok".into(), price.into()])
        })
    }))
}

fn go_wrong(how: &str) -> Result<Decimal> {
    match how {
        "error" => Err("asked to fail: é".into()),
        "panic" => explode(),
        "loop" => loop {
            black_box(());
        },
        "memory" => loop {
            black_box(vec![1_u8; 16 << 20].leak());
        },
        "too_large" => "1000.00".parse(),
        "too_fine" => "1.005".parse(),
        other => Err(format!("there is no fault '{other}'").into()),
    }
}

#[inline(never)]
fn explode() -> ! {
    panic!("asked to panic: é")
}

fn log_rows(setup: &mut Setup) -> Result<Apply> {
    let t = setup.read::<Text>("t")?;
    setup.write::<Text>("note")?;
    Ok(Box::new(move |batch, output| {
        output.try_map_rows(batch, |row| {
            if let Some(t) = row.get(t) {
                log::info(format_args!("saw {t}"));
            }
            Ok(["ok".into()])
        })
    }))
}

fn identity(setup: &mut Setup) -> Result<Apply> {
    let (ids, amounts) = (setup.read::<i64>("id")?, setup.read::<f64>("amount")?);
    let (same_ids, same_amounts) = (setup.write::<i64>("id")?, setup.write::<f64>("amount")?);
    Ok(Box::new(move |batch, output| {
        output.column(same_ids).extend(batch.column(ids))?;
        output.column(same_amounts).extend(batch.column(amounts))
    }))
}

fn mask(setup: &mut Setup) -> Result<Apply> {
    let email = setup.read::<Text>("email")?;
    setup.write::<Text>("email")?;
    Ok(Box::new(move |batch, output| {
        output.try_map_rows(batch, |row| Ok([row.get(email).map(masked).into()]))
    }))
}

fn masked(email: &str) -> String {
    let Some((local, domain)) = email.rsplit_once('@') else { return "***".into() };
    [&local[..local.ceil_char_boundary(1)], "***@", domain].concat()
}
