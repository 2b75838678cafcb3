//! What a statement logs belongs to the client that gave it.

use std::cell::RefCell;

use tracing::Level;

thread_local! {
    static HEARD: RefCell<Option<Vec<(Level, String)>>> = const { RefCell::new(None) };
}

/// For the process's logger. Says whether the line is a client's, and so not for the log.
pub fn divert(level: Level, line: &str) -> bool {
    level <= Level::INFO
        && HEARD.with_borrow_mut(|heard| heard.as_mut().map(|it| it.push((level, line.to_owned())))).is_some()
}

pub(crate) fn during<T>(work: impl FnOnce() -> T) -> (T, Vec<(Level, String)>) {
    HEARD.set(Some(Vec::new()));
    (work(), HEARD.take().unwrap_or_default())
}
