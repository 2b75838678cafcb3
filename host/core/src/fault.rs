//! Named points at which tests make a debug build fail. A release build has none.
//!
//! `WEIR_FAULT=point:n:kill` aborts the process the n-th time that it passes `point`;
//! `point:n:error` returns an error there once. `WEIR_PLANT=name` plants a mistake in the commit
//! path, by which the torture test shows that it can fail.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, Result};

pub fn point(name: &str) -> Result<()> {
    static PLAN: LazyLock<String> = LazyLock::new(|| std::env::var("WEIR_FAULT").unwrap_or_default());
    static PASSES: AtomicU64 = AtomicU64::new(0);
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    let planned = PLAN.strip_prefix(name).and_then(|rest| rest.strip_prefix(':')?.split_once(':'));
    let Some((pass, action)) = planned else { return Ok(()) };
    if pass.parse() != Ok(PASSES.fetch_add(1, Ordering::Relaxed) + 1) {
        return Ok(());
    }
    if action == "kill" {
        std::process::abort();
    }
    Err(Error::retry("injected", format!("a fault was injected at {name}")))
}

pub fn is_planted(name: &str) -> bool {
    static PLANTED: LazyLock<String> = LazyLock::new(|| std::env::var("WEIR_PLANT").unwrap_or_default());
    cfg!(debug_assertions) && *PLANTED == name
}
