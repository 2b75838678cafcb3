//! Why a call failed, in the guest's own words.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wasmtime::WasmBacktrace;
use weir_core::Result;

const MESSAGE_CHARS: usize = 1000;
const LINE_CHARS: usize = 200;
const BACKTRACE_LINES: usize = 30;
const FRAMES: usize = 12;
/// Frames that only carry a failure to the host.
const MACHINERY: [&str; 9] = [
    "std::panicking",
    "std::sys::backtrace",
    "core::panicking",
    "__rustc::",
    "rust_panic",
    "__rust_",
    "abort",
    "std::process::abort",
    "std::sys::pal",
];

/// A call that the guest spoiled. Its instance is not used again.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trap {
    /// One line.
    pub reason: String,
    pub backtrace: Vec<String>,
    pub timed_out: bool,
    /// `None` if it was SQL that failed.
    pub plugin: Option<String>,
}

/// The outer error is the host's, and the inner one the guest's.
pub type Outcome<T> = Result<Result<T, Trap>>;

impl From<String> for Trap {
    fn from(reason: String) -> Self {
        Self { reason, ..Self::default() }
    }
}

impl fmt::Display for Trap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)?;
        self.backtrace.iter().try_for_each(|line| write!(f, "\n    {line}"))
    }
}

impl std::error::Error for Trap {}

fn printable(text: &str, chars: usize) -> String {
    text.chars().take(chars).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// One line of limited length.
pub fn shorten(message: &str) -> String {
    printable(message.trim(), MESSAGE_CHARS)
}

fn lines<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> Vec<String> {
    let mut lines: Vec<String> =
        lines.filter(|it| !it.trim().is_empty()).map(|it| printable(it.trim_end(), LINE_CHARS)).collect();
    if lines.len() > BACKTRACE_LINES {
        // Languages differ in the end at which they put the place of the error.
        lines.splice(BACKTRACE_LINES / 2..lines.len() - BACKTRACE_LINES / 2, ["…".to_owned()]);
    }
    lines
}

fn frames(error: &wasmtime::Error) -> Vec<String> {
    let all = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
    let names = all.iter().filter_map(|it| Some(format!("{:#}", rustc_demangle::demangle(it.func_name()?))));
    let mut own: Vec<String> =
        names.filter(|it| !MACHINERY.iter().any(|known| it.starts_with(known))).collect();
    own.dedup();
    own.iter().take(FRAMES).map(|name| format!("at {}", printable(name, LINE_CHARS))).collect()
}

impl Trap {
    /// Of an error that the guest returned: its message, and then its backtrace.
    pub(crate) fn returned(text: &str) -> Self {
        let mut text = text.trim().lines();
        Self { reason: shorten(text.next().unwrap_or_default()), backtrace: lines(text), ..Self::default() }
    }

    /// `said` is its last error message, and `printed` what it wrote to standard error.
    pub(crate) fn crashed(
        error: &wasmtime::Error,
        limit: Duration,
        said: Option<String>,
        printed: &str,
    ) -> Self {
        let trap = error.downcast_ref::<wasmtime::Trap>();
        let cause = match trap {
            Some(wasmtime::Trap::Interrupt) => format!("it ran out of time ({limit:?})"),
            Some(wasmtime::Trap::UnreachableCodeReached) => "it panicked".into(),
            _ => shorten(&error.root_cause().to_string()),
        };
        let mut own = said.map_or_else(|| Self::returned(printed), |said| shorten(&said).into());
        own.reason = if own.reason.is_empty() { cause } else { format!("{cause}: {}", own.reason) };
        own.backtrace.extend(frames(error));
        Self { timed_out: trap == Some(&wasmtime::Trap::Interrupt), ..own }
    }
}
