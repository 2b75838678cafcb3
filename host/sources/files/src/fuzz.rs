//! Entry points for `tests/fuzz`. Each may refuse its input, and must not panic.

use crate::csv::split::{self, Syntax};

/// The texts of each record that is well formed.
pub fn csv(mut bytes: &[u8], delimiter: u8, escape: Option<u8>) -> Vec<Vec<Vec<u8>>> {
    let (syntax, mut records, mut cells) = (Syntax { delimiter, escape }, Vec::new(), Vec::new());
    while let Some((length, _)) = split::record(bytes, true, syntax).filter(|_| !bytes.is_empty()) {
        if split::cells(&bytes[..length], syntax, &mut cells).is_ok() {
            records.push(cells.iter().map(|cell| cell.text(&mut Vec::new()).to_vec()).collect());
        }
        bytes = bytes.get(length + 1..).unwrap_or_default();
    }
    records
}
