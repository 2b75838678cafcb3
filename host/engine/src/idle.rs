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
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        // The C library's heap, which has the large blocks, is the same for all flows.
        static TRIMMED_AT: parking_lot::Mutex<Option<std::time::Instant>> = parking_lot::Mutex::new(None);
        if let Some(mut at) = TRIMMED_AT.try_lock().filter(|at| at.is_none_or(|it| it.elapsed() >= AFTER)) {
            *at = Some(std::time::Instant::now());
            // SAFETY: likewise.
            unsafe { libc::malloc_trim(0) };
        }
    }
}
