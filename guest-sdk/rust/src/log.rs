//! Messages for Weir's log. Outside WebAssembly they go to standard error.

use std::fmt::Display;
use std::sync::Once;

use crate::bindings::logging::{self, Level};

pub fn debug(message: impl Display) {
    log(Level::Debug, &message);
}

pub fn info(message: impl Display) {
    log(Level::Info, &message);
}

pub fn warn(message: impl Display) {
    log(Level::Warn, &message);
}

/// The last of these before a trap becomes part of the reason for it.
pub fn error(message: impl Display) {
    log(Level::Error, &message);
}

fn log(level: Level, message: &dyn Display) {
    if cfg!(target_family = "wasm") {
        logging::log(level, &message.to_string());
    } else {
        eprintln!("{level:?}: {message}");
    }
}

/// Logs a panic's message, which the trap would lose. Only a plugin on the raw bindings needs to call it.
pub fn report_panics() {
    static HOOK: Once = Once::new();
    if cfg!(target_family = "wasm") {
        HOOK.call_once(|| {
            std::panic::set_hook(Box::new(|panic| {
                let message = panic.payload_as_str().unwrap_or("no message");
                match panic.location() {
                    Some(place) => error(format_args!("{message} (at {place})")),
                    None => error(message),
                }
            }));
        });
    }
}
