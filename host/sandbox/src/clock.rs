//! The clock that interrupts guests. It stands still while none runs.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::Thread;
use std::time::Duration;

use wasmtime::Engine;

pub const TICK: Duration = Duration::from_millis(10);

static CALLS: AtomicUsize = AtomicUsize::new(0);
static THREAD: OnceLock<Thread> = OnceLock::new();

/// Keeps the clock going until it is dropped.
pub struct Ticking;

impl Ticking {
    /// `engine` is the one that all plugins share.
    pub fn start(engine: &Engine) -> Self {
        let thread = THREAD.get_or_init(|| {
            let engine = engine.clone();
            std::thread::spawn(move || tick(&engine)).thread().clone()
        });
        CALLS.fetch_add(1, Ordering::SeqCst);
        thread.unpark();
        Self
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Ordering::SeqCst);
    }
}

fn tick(engine: &Engine) {
    loop {
        if CALLS.load(Ordering::SeqCst) == 0 {
            std::thread::park();
        }
        std::thread::sleep(TICK);
        engine.increment_epoch();
    }
}
