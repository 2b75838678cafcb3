//! The raw bindings of `wit/plugin.wit`, for what the typed layer cannot say.
//!
//! Each interface has a world of its own, so that a module exports only those that it names.

mod shared {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "
            package weir:sdk;
            world shared {
                include weir:plugin/imports@0.1.1;
                import weir:plugin/types@0.1.1;
            }
        ",
        world: "weir:sdk/shared",
        generate_all,
        generate_unused_types: true,
    });
}

pub use shared::weir::plugin::{logging, state, types};

macro_rules! world {
    ($interface:ident, $world:tt, $export:tt) => {
        #[doc = concat!("The world `", $world, "`.")]
        pub mod $interface {
            wit_bindgen::generate!({
                path: "../../wit",
                world: $world,
                pub_export_macro: true,
                export_macro_name: $export,
                with: {
                    "weir:plugin/logging@0.1.1": crate::bindings::logging,
                    "weir:plugin/state@0.1.1": crate::bindings::state,
                    "weir:plugin/types@0.1.1": crate::bindings::types,
                },
            });
            pub use self::exports::weir::plugin::$interface::*;
        }
    };
}

world!(transform, "transform-plugin", "export");
world!(rule, "rule-plugin", "export");
world!(dedup, "dedup-plugin", "export");
world!(function, "function-plugin", "export");
