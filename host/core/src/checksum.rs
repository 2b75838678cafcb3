//! A checksum of a whole file that stands within it, as hex digits where the format has room for a text.

use xxhash_rust::xxh3::Xxh3Default;

/// What a file is first written with.
pub const BLANK: &str = "0000000000000000";
pub const WRONG: &str = "its checksum is wrong";

fn digits(file: &[u8], at: usize) -> String {
    let mut hasher = Xxh3Default::new();
    hasher.update(&file[..at]);
    hasher.update(file.get(at + BLANK.len()..).unwrap_or_default());
    format!("{:016x}", hasher.digest())
}

/// Replaces the [`BLANK`] that begins `at`.
pub fn fill(mut file: Vec<u8>, at: usize) -> Vec<u8> {
    let digits = digits(&file, at);
    file[at..at + BLANK.len()].copy_from_slice(digits.as_bytes());
    file
}

pub fn holds(file: &[u8], at: usize) -> bool {
    file.get(at..).is_some_and(|rest| rest.starts_with(digits(file, at).as_bytes()))
}

/// For files that have theirs right after `head`. True of one that begins otherwise, and so has none.
pub fn holds_after(head: &str, file: &[u8]) -> bool {
    !file.starts_with(head.as_bytes()) || holds(file, head.len())
}
