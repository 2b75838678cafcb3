//! Entry points for `tests/fuzz`. Each may refuse its input, and must not panic.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use weir_core::{Changes, Op};

use crate::catalog::Column;
use crate::decode::{Moment, Rows, Shape};
use crate::values::Kind;
use crate::wire::Fields;

/// Each of `types` picks a column's. `row` is one of pgoutput after its tag, or for any other tag one of `COPY`.
pub fn row(types: &[u8], tag: u8, row: &[u8]) -> Option<Changes> {
    const OIDS: [u32; 13] = [16, 17, 20, 21, 23, 25, 700, 701, 1082, 1114, 1184, 1700, 2950];
    let column = |(&pick, number): (&u8, i16)| {
        let kind = Kind::of(OIDS[usize::from(pick & 0x7f) % OIDS.len()], (20 << 16) + 4 + 4);
        let kind = if pick < 0x80 { kind } else { Kind::Array(kind.into(), b',') };
        Column {
            name: format!("c{number}"),
            number,
            revision: 0,
            type_oid: 0,
            type_modifier: 0,
            type_name: String::new(),
            kind,
        }
    };
    let columns: Vec<Column> = types.iter().take(16).zip(1..).map(column).collect();
    let fields: Vec<Field> =
        columns.iter().map(|it| Field::new(&it.name, it.kind.data_type(), true)).collect();
    let (schema, targets) = (Arc::new(Schema::new(fields)), Vec::from_iter(0..columns.len()));
    let shape = Shape {
        name: "t".into(),
        sql_name: "t".into(),
        schema,
        columns,
        key: vec![0],
        identity: vec![0],
        mirrored: true,
    };
    let mut rows = Rows::new(&shape, 1);
    if b"IUD".contains(&tag) {
        let at = Moment { commit: 1, number: 0, time: 0, destination_is_current: true };
        rows.push_change(tag, Fields(row), &targets, at).ok()?;
    } else {
        rows.push_copied(&mut Fields(row)).ok()?;
        rows.end_row(Op::Snapshot, (0, 0), 0);
    }
    rows.finish().ok()
}
