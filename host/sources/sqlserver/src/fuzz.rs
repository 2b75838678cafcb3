//! Entry points for `tests/fuzz`. Each may refuse its input, and must not panic.

use crate::connection::sieve::{Item, sift};

/// The number of values in a reply.
pub fn reply(bytes: &[u8]) -> Option<usize> {
    let (mut width, mut values) = (0, 0);
    let receive = |into: &mut Vec<u8>| {
        into.extend(bytes);
        Ok(true)
    };
    let sifted = sift(receive, |item| {
        match item {
            Item::Result { names } => width = names.len(),
            Item::Row(row) => {
                (0..width).for_each(|column| _ = std::hint::black_box(row.get(column)));
                values += width;
            }
        }
        Ok(())
    });
    sifted.ok().map(|_| values)
}
