//! Rules: plugins that validate rows.

use crate::bindings::{rule as raw, types as wire};
use crate::instance::{self, Export, Slot};
use crate::{Batch, Options, Rejection, Result, Setup};

/// Export it with [`export_rule!`](crate::export_rule).
pub trait Rule: Sized + 'static {
    /// Its options, each as `"name"` or `"name: help"`. Any other is an error before `init` runs.
    const OPTIONS: &[&str] = &[];

    /// Runs once for each instance. An error refuses the flow.
    fn init(options: &Options, setup: &mut Setup) -> Result<Self>;

    /// Names the rows that break the rule; see [`Batch::try_check_rows`]. An error counts as a trap.
    fn check(&mut self, batch: &Batch) -> Result<Vec<Rejection>>;
}

/// Makes the module's rule of a [`Rule`], or of a [`plain`](crate::plain) function that returns `Result<()>`.
///
/// ```
/// use weir_plugin::{Date, Result, reject};
///
/// fn in_order(placed: Date, shipped: Date) -> Result<()> {
///     if shipped < placed { Err(reject("shipped before it was placed")) } else { Ok(()) }
/// }
///
/// weir_plugin::export_rule!(rows: in_order, reads: ["placed", "shipped"]);
/// ```
#[macro_export]
macro_rules! export_rule {
    ($over:ident: $function:expr, reads: [$($reads:expr),* $(,)?] $(,)?) => {
        const _: () = {
            struct __WeirRule($crate::plain::Plan);

            impl $crate::Rule for __WeirRule {
                fn init(_: &$crate::Options, setup: &mut $crate::Setup) -> $crate::Result<Self> {
                    $crate::plain::Plan::new(&$crate::plain::$over($function), setup, &[$($reads),*], &[]).map(Self)
                }

                fn check(&mut self, batch: &$crate::Batch) -> $crate::Result<Vec<$crate::Rejection>> {
                    self.0.check($crate::plain::$over($function), batch)
                }
            }

            $crate::export_rule!(__WeirRule);
        };
    };
    ($plugin:ty) => {
        $crate::__export!(rule, $plugin);
        $crate::__declare!(Rule, $plugin);
    };
}

thread_local!(static PLUGIN: Slot = const { Slot::new(None) });

impl<P: Rule> raw::Guest for Export<P> {
    fn init(setup: wire::Setup) -> Result<raw::Plan, String> {
        instance::init(&PLUGIN, setup, P::OPTIONS, P::init, |setup| {
            if !setup.writes.is_empty() {
                return Err("a rule cannot write columns".into());
            }
            Ok(raw::Plan { reads: setup.read_names(), stateful: setup.stateful })
        })
    }

    fn check(input: wire::Batch) -> Result<Vec<wire::Rejection>, String> {
        instance::call(&PLUGIN, input, |plugin: &mut P, _, batch| {
            Ok(plugin.check(batch)?.into_iter().map(Rejection::into_wire).collect())
        })
    }
}
