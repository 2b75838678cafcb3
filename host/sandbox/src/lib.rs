//! Loads, limits and calls WebAssembly plugins. Nothing that a guest returns is trusted.

mod columns;
mod instance;
mod loader;
mod stage;

pub use instance::{Outcome, Trap};
pub use loader::{Plugin, Sandbox};
pub use stage::{Decision, Rejection, Role, Stage, Transformed};

mod contract {
    wasmtime::component::bindgen!({ path: "../../wit", world: "plugin", imports: { default: trappable } });
}
