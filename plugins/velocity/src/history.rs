//! What is remembered of one customer: the events that passed, in at most 7.5 KB.
//!
//! It reaches two windows back, so an event that arrives up to a window late is judged exactly. With more than
//! 256 distinct times in that span, they are rounded up to a hundredth of the window.

use weir_plugin::Decimal;

const MOST_ENTRIES: usize = 256;
const STEPS_IN_A_WINDOW: i64 = 100;
const ENTRY_BYTES: usize = 29;

/// Entries in ascending order of time.
pub struct History(Vec<Entry>);

#[derive(Clone, Copy)]
struct Entry {
    micros: i64,
    usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub events: u32,
    pub amount: Decimal,
}

impl History {
    pub fn add(&mut self, micros: i64, amount: Decimal) {
        let usage = Usage { events: 1, amount };
        match self.0.binary_search_by_key(&micros, |entry| entry.micros) {
            Ok(index) => self.0[index].usage = self.0[index].usage.plus(usage),
            Err(index) => self.0.insert(index, Entry { micros, usage }),
        }
    }

    /// The most events, and the greatest amount, of the windows that hold this time. Two events that are
    /// exactly a window apart share none.
    pub fn peak_around(&self, micros: i64, window: i64) -> Usage {
        let mut peak = Usage::NONE;
        for end in self.between(micros, micros + window) {
            let held = self.between(end.micros - window + 1, end.micros + 1);
            let usage = held.iter().fold(Usage::NONE, |sum, entry| sum.plus(entry.usage));
            peak = Usage { events: peak.events.max(usage.events), amount: peak.amount.max(usage.amount) };
        }
        peak
    }

    /// Forgets by the time of the event at hand, not of the latest: a stray date in the far future then
    /// clears the history once, and does not make every later event too old to count.
    pub fn trim_around(&mut self, micros: i64, window: i64) {
        self.0.retain(|entry| entry.micros > micros - 2 * window);
        if self.0.len() > MOST_ENTRIES {
            self.coarsen(window / STEPS_IN_A_WINDOW);
            self.0.truncate(MOST_ENTRIES);
        }
    }

    fn coarsen(&mut self, step: i64) {
        for entry in &mut self.0 {
            entry.micros += (-entry.micros).rem_euclid(step);
        }
        self.0.dedup_by(|later, earlier| {
            let same = later.micros == earlier.micros;
            if same {
                earlier.usage = earlier.usage.plus(later.usage);
            }
            same
        });
    }

    /// The entries from `start` until before `end`.
    fn between(&self, start: i64, end: i64) -> &[Entry] {
        let place = |micros| self.0.partition_point(|entry| entry.micros < micros);
        &self.0[place(start)..place(end)]
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.len() * ENTRY_BYTES);
        for Entry { micros, usage } in &self.0 {
            bytes.extend(micros.to_le_bytes());
            bytes.extend(usage.events.to_le_bytes());
            bytes.extend(usage.amount.unscaled.to_le_bytes());
            bytes.push(usage.amount.scale);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Self {
        Self(bytes.chunks(ENTRY_BYTES).map_while(Entry::decode).collect())
    }
}

impl Entry {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (micros, bytes) = bytes.split_first_chunk()?;
        let (events, bytes) = bytes.split_first_chunk()?;
        let (unscaled, scale) = bytes.split_first_chunk()?;
        let amount = Decimal::new(i128::from_le_bytes(*unscaled), *scale.first()?);
        Some(Self {
            micros: i64::from_le_bytes(*micros),
            usage: Usage { events: u32::from_le_bytes(*events), amount },
        })
    }
}

impl Usage {
    const NONE: Self = Self { events: 0, amount: Decimal::new(0, 0) };

    /// A sum that overflows is over any limit.
    fn plus(self, other: Self) -> Self {
        Self {
            events: self.events.saturating_add(other.events),
            amount: self.amount.checked_add(other.amount).unwrap_or(Decimal::new(i128::MAX, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: i64 = 10_000;

    fn pass(history: &mut History, micros: i64) -> Usage {
        history.add(micros, Decimal::new(150, 2));
        let peak = history.peak_around(micros, WINDOW);
        history.trim_around(micros, WINDOW);
        *history = History::decode(&history.encode());
        peak
    }

    #[test]
    fn a_late_event_counts_with_those_on_either_side() {
        let mut history = History::decode(&[]);
        let peaks = [0, 10_000, 12_000, 9_999, 1].map(|micros| pass(&mut history, micros).events);
        assert_eq!(peaks, [1, 1, 2, 3, 3]);
    }

    #[test]
    fn a_date_in_the_far_future_does_not_stop_the_counting() {
        let mut history = History::decode(&[]);
        let peaks = [1 << 50, 1, 2, 3].map(|micros| pass(&mut history, micros).events);
        assert_eq!(peaks, [1, 1, 2, 3]);
    }

    #[test]
    fn a_busy_customer_takes_bounded_room_and_is_counted_within_a_hundredth() {
        let mut history = History::decode(&[]);
        for event in 0..4000 {
            let peak = pass(&mut history, event * 10 - 15_000);
            assert!(history.0.len() <= MOST_ENTRIES);
            assert!(i64::from(peak.events).abs_diff((event + 1).min(1000)) <= 10, "{peak:?} at {event}");
            assert_eq!(peak.amount, Decimal::new(150 * i128::from(peak.events), 2));
        }
    }
}
