//! What one plugin may use.

use std::time::Duration;

use weir_core::{Options, Result, parse_bytes};

const MIB: u64 = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Of one instance, in bytes.
    pub memory: u64,
    /// For one call.
    pub timeout: Duration,
    /// The keys and values of one stage, in bytes.
    pub state: u64,
    /// What one call returns, in bytes.
    pub output: u64,
    /// Messages a second.
    pub log_rate: u64,
}

/// A size in the largest unit that shows it exactly.
pub fn size(bytes: u64) -> String {
    let unit =
        [(30, "GB"), (20, "MB"), (10, "KB")].into_iter().find(|(bits, _)| bytes.trailing_zeros() >= *bits);
    unit.map_or(format!("{bytes}B"), |(bits, name)| format!("{}{name}", bytes >> bits))
}

impl Limits {
    pub const NAMES: [&str; 5] = ["memory", "timeout", "state", "output", "logRate"];

    pub fn parse(options: &Options) -> Result<Self> {
        options.allow_only(&Self::NAMES)?;
        let bytes = |key, least, most| {
            let expected = format!("a size from {} to {}", size(least), size(most));
            options.parsed(key, &expected, |text| parse_bytes(text).filter(|it| (least..=most).contains(it)))
        };
        let is_usable =
            |time: &Duration| (Duration::from_millis(10)..=Duration::from_secs(3600)).contains(time);
        let timeout = options.parsed("timeout", "a time from 10ms to 1h", |text| {
            humantime::parse_duration(text.trim()).ok().filter(is_usable)
        })?;
        let usual_ms = std::env::var("WEIR_PLUGIN_TIMEOUT_MS").ok().and_then(|text| text.parse::<u32>().ok());
        Ok(Self {
            memory: bytes("memory", MIB, 4 << 30)?.unwrap_or(256 * MIB),
            timeout: timeout.unwrap_or(Duration::from_millis(usual_ms.unwrap_or(10_000).into())),
            state: bytes("state", 1 << 10, 1 << 40)?.unwrap_or(8 << 30),
            output: bytes("output", 1 << 10, 1 << 30)?.unwrap_or(128 * MIB),
            log_rate: options.number("logRate", 0..=1_000_000)?.unwrap_or(100),
        })
    }

    /// In the order of [`Self::NAMES`].
    pub fn texts(&self) -> [String; 5] {
        let timeout = humantime::format_duration(self.timeout).to_string();
        [size(self.memory), timeout, size(self.state), size(self.output), self.log_rate.to_string()]
    }
}
