//! Runs the engine's tasks on Apache DataFusion Ballista.
//!
//! A task is a job of one plan node, which holds the task as the engine has sealed it. The node plans the flow's
//! SQL with Weir's functions and opens Weir's stores itself, so Ballista is given neither, and can run nothing else.

mod client;
mod executor;
mod plan;
mod scheduler;
mod service;

pub use executor::{ExecutorOptions, executor};
pub use scheduler::scheduler;

/// Lets flows of this process run on clusters of the type `BALLISTA`.
pub fn register() {
    weir_engine::remote::register(client::Client::connect);
}
