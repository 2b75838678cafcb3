//! What a validation does with a row that breaks it.

/// Mildest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Warn,
    Drop,
    Quarantine,
    Fail,
}

impl Action {
    pub const ALL: [(&str, Self); 4] =
        [("WARN", Self::Warn), ("DROP", Self::Drop), ("QUARANTINE", Self::Quarantine), ("FAIL", Self::Fail)];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}
