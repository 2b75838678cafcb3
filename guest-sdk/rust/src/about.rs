//! Tells the host the options of each exported kind.
//!
//! A module can export `about` only once, however many export macros it uses. So this crate exports it, and
//! each macro adds a constructor, which runs before the first call and declares its options here.

use std::cell::RefCell;

pub use self::bindings::exports::weir::plugin::about::Role;
use self::bindings::exports::weir::plugin::about::{Description, Guest, Setting};
use crate::options::name_and_help;

mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "
            package weir:described;
            world described {
                export weir:plugin/about@0.1.1;
            }
        ",
        world: "weir:described/described",
        generate_all,
    });
}

thread_local!(static OPTIONS: RefCell<Vec<Setting>> = const { RefCell::new(Vec::new()) });

pub fn declare(role: Role, options: &[&str]) {
    let settings = options.iter().map(|option| {
        let (name, help) = name_and_help(option);
        Setting { role, name: name.into(), help: help.into() }
    });
    OPTIONS.with_borrow_mut(|all| all.extend(settings));
}

#[allow(dead_code, reason = "only WebAssembly exports it")]
struct About;

impl Guest for About {
    fn describe() -> Description {
        let mut options = OPTIONS.with_borrow(Vec::clone);
        // Constructors run in the linker's order.
        options.sort_by_key(|option| option.role);
        Description { options, unused: Vec::new() }
    }
}

#[cfg(target_family = "wasm")]
bindings::export!(About with_types_in bindings);

#[doc(hidden)]
#[macro_export]
macro_rules! __declare {
    ($kind:ident, $plugin:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            extern "C" fn declare() {
                $crate::declare($crate::Role::$kind, <$plugin as $crate::$kind>::OPTIONS);
            }

            #[used]
            #[unsafe(link_section = ".init_array")]
            static CONSTRUCTOR: extern "C" fn() = declare;
        };
    };
}
