//! The demo: a made-up shop whose orders change, run through a project of its own.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use weir_engine::Project;

use crate::output::{Format, Printer, say};
use crate::scaffold;

const DEFINITIONS: &[u8] = include_bytes!("../templates/shop.sql");
const FILES_A_RUN: usize = 3;
const EVENTS_A_FILE: usize = 2000;
const STATUSES: [&str; 4] = ["new", "paid", "shipped", "cancelled"];
const QUERIES: [&str; 4] = [
    "SELECT id, email, status, amount FROM orders ORDER BY id LIMIT 5",
    "SELECT status, count(*) AS orders, sum(amount) AS amount FROM orders GROUP BY status ORDER BY status",
    "SELECT stage, rule, state, count(*) AS entries FROM quarantine.orders GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
    "SELECT id, status, _op, _commit_time FROM status_history ORDER BY id, _commit_time LIMIT 5",
];

struct Shop {
    random: Rng,
    orders: Vec<Value>,
    last_id: u64,
    clock_ms: i64,
}

impl Shop {
    fn new_order(&mut self) -> Value {
        let random = &mut self.random;
        self.last_id += 1;
        json!({
            "id": self.last_id,
            "email": format!("{}{}@Example.com", random.alphabetic(), random.u32(100..9999)),
            // A well-known test number, and now and then with a slip in it.
            "card": if random.u8(..100) == 0 { "4242 4242 4242 4243" } else { "4242 4242 4242 4242" },
            "status": "new",
            "quantity": if random.u8(..100) == 0 { -1 } else { random.i32(1..5) },
            "price": format!("{}.{:02}", random.u32(1..200), random.u32(..100)),
        })
    }

    fn next_event(&mut self) -> String {
        self.clock_ms += self.random.i64(1..2000);
        let (roll, index) = (self.random.u16(..1000), self.random.usize(..self.orders.len().max(1)));
        let (op, before, after) = match roll {
            0 => return r#"{"op":"c","after":{"id":"#.into(),
            _ if roll < 450 || self.orders.is_empty() => {
                let order = self.new_order();
                self.orders.push(order.clone());
                ("c", Value::Null, order)
            }
            450..500 => ("d", self.orders.swap_remove(index), Value::Null),
            _ => {
                let order = &mut self.orders[index];
                let before = order.clone();
                let step = STATUSES.iter().position(|status| order["status"] == *status).unwrap_or(0);
                match roll % 3 {
                    0 => order["quantity"] = self.random.i32(1..5).into(),
                    _ => order["status"] = STATUSES[(step + 1).min(3)].into(),
                }
                ("u", before, order.clone())
            }
        };
        json!({"before": before, "after": after, "op": op, "source": {"ts_ms": self.clock_ms}}).to_string()
    }
}

/// Run again in the same folder, the shop's day goes on.
pub fn run(folder: &Path) -> Result<ExitCode> {
    if std::fs::read(folder.join("shop.sql")).ok().as_deref() != Some(DEFINITIONS) {
        let others = std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
        anyhow::ensure!(!others, "{} is not empty\n  fix: name a new folder", folder.display());
        scaffold::create(folder, &[("shop.sql", DEFINITIONS)])?;
    }
    let mut shop =
        Shop { random: Rng::with_seed(1), orders: Vec::new(), last_id: 0, clock_ms: 1_767_258_000_000 };
    let files = (1..).map(|number| {
        (
            format!("changes/{number:04}.json"),
            (0..EVENTS_A_FILE).map(|_| shop.next_event() + "\n").collect::<String>(),
        )
    });
    for (name, events) in files.filter(|(name, _)| !folder.join(name).exists()).take(FILES_A_RUN) {
        scaffold::write(folder, &name, events.as_bytes())?;
    }
    let shown = folder.strip_prefix(".").unwrap_or(folder).display();
    say(format_args!(
        "Wrote {} changes to orders in {shown}/changes. Running {shown}/shop.sql:\n",
        FILES_A_RUN * EVENTS_A_FILE
    ))?;
    let project = Project::open(folder, None, false)?;
    let code = crate::run::run(&project, None)?;
    for query in QUERIES {
        say(format_args!("\n{query}"))?;
        weir_engine::Session::new(project.clone()).execute_all("demo", query, &mut Printer(Format::Table))?;
    }
    say(format_args!(
        "\nThe Delta tables are in {shown}/lake. Ask your own questions with:\n  weir -C {shown} sql \
         \"SELECT count(*) FROM orders\""
    ))?;
    Ok(code)
}
