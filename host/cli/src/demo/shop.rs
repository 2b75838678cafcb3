//! A made-up shop, and the events that Debezium would write as its orders change.

use std::collections::BTreeMap;
use std::io;

use fastrand::Rng;
use serde_json::{Value, json};

const STATUSES: [&str; 4] = ["new", "paid", "shipped", "cancelled"];
const OPENS_AT_MS: i64 = 1_767_258_000_000;

pub struct Shop {
    random: Rng,
    orders: Vec<Value>,
    last_id: u64,
    pub clock_ms: i64,
}

impl Shop {
    /// As its change events so far have left it.
    pub fn after(files: impl Iterator<Item = io::Result<String>>) -> io::Result<Self> {
        let (mut orders, mut last_id, mut clock_ms) = (BTreeMap::new(), 0, OPENS_AT_MS);
        for file in files {
            for mut event in file?.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
                clock_ms = event["source"]["ts_ms"].as_i64().unwrap_or(clock_ms);
                event["before"]["id"].as_u64().map(|id| orders.remove(&id));
                if let Some(id) = event["after"]["id"].as_u64() {
                    orders.insert(id, event["after"].take());
                    last_id = last_id.max(id);
                }
            }
        }
        Ok(Self {
            random: Rng::with_seed(last_id + 1),
            orders: orders.into_values().collect(),
            last_id,
            clock_ms,
        })
    }

    /// A line for each. Up to `gap_ms` pass before each.
    pub fn events(&mut self, count: usize, gap_ms: i64) -> String {
        let event = |_| {
            self.clock_ms += self.random.i64(0..=gap_ms);
            self.next_event() + "\n"
        };
        (0..count).map(event).collect()
    }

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
