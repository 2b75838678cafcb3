//! Worker threads. Each thread of a flow enters its cluster's pool, and sends its work there.

use std::cell::RefCell;
use std::sync::Arc;

use crate::{Result, ResultExt};

/// For threads that plan or evaluate a flow's SQL, which recurses. Only what is used takes memory.
pub const STACK_BYTES: usize = 64 << 20;

thread_local! {
    static ENTERED: RefCell<Option<Pool>> = const { RefCell::new(None) };
}

#[derive(Clone)]
pub struct Pool(Arc<rayon::ThreadPool>);

impl Pool {
    /// A panic in a job fails whoever waits for it, and no one else.
    pub fn new(name: &str, threads: usize) -> Result<Self> {
        let name = format!("weir:{name}");
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(move |_| name.clone());
        let built = builder.panic_handler(drop).stack_size(STACK_BYTES).build();
        built.map(Arc::new).map(Self).or_retry("cluster", || format!("cannot start {threads} threads"))
    }

    pub fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    pub fn enter(&self) {
        ENTERED.set(Some(self.clone()));
    }
}

pub fn spawn(job: impl FnOnce() + Send + 'static) {
    match ENTERED.with_borrow(Clone::clone) {
        Some(pool) => pool.0.spawn(job),
        None => rayon::spawn(job),
    }
}

/// Runs `work`, whose parallel iterators use this thread's pool.
pub fn install<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match ENTERED.with_borrow(Clone::clone) {
        Some(pool) => pool.0.install(work),
        None => work(),
    }
}

/// Of this thread's pool.
pub fn threads() -> usize {
    ENTERED.with_borrow(|pool| pool.as_ref().map_or_else(rayon::current_num_threads, Pool::threads))
}
