//! What sources and plugins give.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use weir_core::{Changes, Located, Place};
use weir_records::infer::Survey;
use weir_records::json::{self, debezium};
use weir_records::{Columns, Hints, Origin, Record};

static DECLARED: LazyLock<SchemaRef> = LazyLock::new(|| {
    let columns = "id BIGINT, ok BOOLEAN, small SMALLINT, real REAL, amount DECIMAL(12,2), name TEXT, bytes BYTEA, \
        day DATE, at TIMESTAMP, zoned TIMESTAMPTZ, list INT[], nested STRUCT<a TEXT, b DOUBLE[]>";
    let text = Located { value: columns.into(), place: Place { file: "".into(), line: 1, column: 1 } };
    weir_sql::parse_columns(&text).expect("the columns are valid").0
});

fn lines(input: &[u8]) -> impl Iterator<Item = Record<'_>> {
    input
        .split(|&byte| byte == b'\n')
        .zip(1..)
        .map(|(line, number)| (line, number, str::from_utf8(line).is_ok()))
}

/// With declared columns, and with those that were seen.
fn origins(seen: Survey) -> impl Iterator<Item = Origin> {
    let mut inferred = Columns::new(None, None).expect("there is no position to read");
    inferred.extend(seen);
    let origin = |columns| Origin {
        table: "t".into(),
        hints: Hints::default(),
        columns,
        file: "".into(),
        modified: 0,
        key: vec![0],
    };
    [Columns::of(DECLARED.clone(), false), inferred].into_iter().filter(|it| !it.is_empty()).map(origin)
}

/// They must be valid Arrow, and be fit for the quarantine.
fn assert_sound(rows: &RecordBatch) {
    rows.columns().iter().for_each(|column| column.to_data().validate_full().expect("a valid column"));
    weir_core::json::for_each_row(rows, |_| ()).expect("the rows can be written as JSON");
}

/// Says whether any is without a flaw.
fn judge(changes: &Changes) -> bool {
    assert_sound(&changes.rows);
    assert_eq!([changes.ops.len(), changes.times.len()], [changes.rows.num_rows(); 2]);
    assert!(
        changes.flaws.is_sorted_by_key(|flaw| flaw.row)
            && changes.flaws.iter().all(|it| it.row < changes.len())
    );
    changes.flaws.len() < changes.len()
}

pub fn json(input: &[u8]) -> bool {
    let mut seen = Survey::default();
    json::survey(lines(input), &mut seen);
    origins(seen).fold(false, |taken, origin| {
        let changes = json::decode(&origin, lines(input)).expect("bad lines are flaws");
        assert_eq!(changes.len(), lines(input).count());
        for (row, (line, ..)) in lines(input).enumerate() {
            let is_json = serde_json::from_slice::<&serde_json::value::RawValue>(line).is_ok();
            assert!(is_json || changes.flaws.iter().any(|flaw| flaw.row == row), "line {row} is no JSON");
        }
        judge(&changes) || taken
    })
}

pub fn debezium(input: &[u8]) -> bool {
    let mut seen = Survey::default();
    debezium::survey(lines(input), &mut seen);
    let batches = origins(seen)
        .flat_map(|origin| debezium::decode(&origin, lines(input)).expect("bad lines are flaws"));
    batches.filter(judge).count() > 0
}

/// What is read, written with quotes and read again, is the same.
pub fn csv(input: &[u8]) -> bool {
    let field = |text: &Vec<u8>| {
        [b"\"", &text.split(|&byte| byte == b'"').collect::<Vec<_>>().join(&b"\"\""[..])[..], b"\""].concat()
    };
    let line = |record: &Vec<Vec<u8>>| {
        [record.iter().map(field).collect::<Vec<_>>().join(&b','), b"\n".into()].concat()
    };
    [(b',', Some(b'"')), (b';', Some(b'\\')), (b' ', Some(b'"')), (b'\t', None)].into_iter().fold(
        false,
        |taken, (delimiter, escape)| {
            let records = weir_files::fuzz::csv(input, delimiter, escape);
            let written: Vec<u8> = records.iter().flat_map(line).collect();
            assert_eq!(weir_files::fuzz::csv(&written, b',', Some(b'"')), records);
            taken || !records.is_empty()
        },
    )
}

/// A schema on one line, then a message.
pub fn avro(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |&byte| byte == b'\n');
    let (schema, message) =
        (String::from_utf8_lossy(parts.next().unwrap_or_default()), parts.next().unwrap_or_default());
    let Some(json) = weir_kafka::fuzz::avro(&schema, message) else { return false };
    serde_json::from_slice::<&serde_json::value::RawValue>(&json).expect("the message has become JSON");
    true
}

/// The number of columns, their types, a tag and a row.
pub fn postgres(input: &[u8]) -> bool {
    let split =
        input.split_first().and_then(|(&width, rest)| rest.split_at_checked(usize::from(width % 16) + 1));
    let Some((types, [tag, row @ ..])) = split else { return false };
    weir_postgres::fuzz::row(types, *tag, row).is_some_and(|changes| judge(&changes))
}

pub fn sqlserver(input: &[u8]) -> bool {
    weir_sqlserver::fuzz::reply(input).is_some_and(|values| values > 0)
}

/// A type and its arrays' parts, between bars.
pub fn plugin_output(input: &[u8]) -> bool {
    let parts: Vec<&[u8]> = input.split(|&byte| byte == b'|').collect();
    let Some(column) = weir_sandbox::fuzz::column(parts[0], &parts[1..]) else { return false };
    assert_sound(&RecordBatch::try_from_iter([("c", Arc::clone(&column))]).expect("one column is a batch"));
    true
}
