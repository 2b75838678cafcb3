//! Compiles, limits and calls WebAssembly plugins. Nothing that a guest returns is trusted.

mod cache;
mod clock;
mod code;
mod columns;
mod component;
mod function;
#[doc(hidden)]
pub mod fuzz;
mod instance;
mod ledger;
mod limits;
mod manifest;
mod plugin;
mod pool;
mod stage;
mod state;
mod trap;
mod voice;

pub use code::{Code, Sandbox, hash};
pub use component::embed_world;
pub use function::Function;
pub use ledger::{Account, Bill, Caller, Cost, Line, Use};
pub use limits::Limits;
pub use manifest::{Manifest, Role, Setting, Signature};
pub use plugin::Plugin;
pub use stage::{Decision, Rejection, Stage, Transformed};
pub use trap::{Outcome, Trap};

mod contract {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "described-plugin",
        imports: { default: trappable },
    });
}
