//! What the threads of a flow do when no changes come.

use std::time::Duration;

/// A flow that has read nothing for this long is idle.
pub const AFTER: Duration = Duration::from_secs(2);

/// Hands this thread's empty pages to the allocator, and those that have been free for a while to
/// the system. The binary's allocator does that as it works, and so never for an idle thread.
#[allow(unsafe_code, reason = "the allocator has no safe call for this")]
pub fn release_memory() {
    // SAFETY: it may be called from any thread at any time, and touches only memory that is free.
    unsafe { libmimalloc_sys::mi_collect(false) };
}
