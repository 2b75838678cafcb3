//! libFuzzer, on the target that `WEIR_FUZZ` names.

#![no_main]

use std::sync::LazyLock;

use weir_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("WEIR_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("WEIR_FUZZ names a folder of the corpus").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
