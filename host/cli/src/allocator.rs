//! mimalloc is the quicker for small blocks. It keeps pages for each size and thread, though, so that buffers
//! of ever changing sizes take twice the memory that they do in the C library's heap, where neighbours merge.

#![allow(unsafe_code, reason = "an allocator is unsafe by nature")]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

const IS_GLIBC: bool = cfg!(all(target_os = "linux", target_env = "gnu"));
const MOST_SMALL_BYTES: usize = if IS_GLIBC { 2 << 10 } else { usize::MAX };

pub struct BySize;

fn is_small(bytes: usize) -> bool {
    bytes <= MOST_SMALL_BYTES
}

// SAFETY: a block's size, which every call is told, decides which of two sound allocators has it.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if is_small(layout.size()) { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe {
            if is_small(layout.size()) { MiMalloc.alloc_zeroed(layout) } else { System.alloc_zeroed(layout) }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            if is_small(layout.size()) {
                MiMalloc.dealloc(block, layout)
            } else {
                System.dealloc(block, layout)
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        unsafe {
            match (is_small(layout.size()), is_small(bytes)) {
                (true, true) => MiMalloc.realloc(block, layout, bytes),
                (false, false) => System.realloc(block, layout, bytes),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, bytes.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

/// To be called before there is a second thread.
pub fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these take only numbers, and concern only how later requests are served.
    unsafe {
        // Huge pages would cost every thread megabytes.
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
        // What one stage frees, the next can use only if they share an arena.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        libc::mallopt(libc::M_ARENA_MAX, cores.div_ceil(4) as i32);
        // Memory that goes back to the system between two batches costs a fault for each page.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 128 << 20);
        libc::mallopt(libc::M_TOP_PAD, 4 << 20);
    }
}
