use tiberius::time::{DateTime2, Time};
use tiberius::{Client, ColumnData, Config};

use super::super::record::Ticks;
use super::super::relay::Relay;
use super::super::row::{Timestamp, Value};
use super::*;

const DONE: [u8; 13] = [0xFD, 0, 0, 0xC1, 0, 1, 0, 0, 0, 0, 0, 0, 0];

fn at(micros: i64, seventh: u8, scale: u8, offset: Option<i16>) -> Value<'static> {
    Value::Timestamp(Timestamp { micros, seventh, scale, offset })
}

/// A type as it is announced, a value as it is sent, and what that means.
type Sample = (&'static str, &'static str, Value<'static>);

fn samples() -> Vec<Sample> {
    const NEW_YEAR_2000: i64 = 946_684_800_000_000;
    let guid = 0x0011_2233_4455_6677_8899_AABB_CCDD_EEFF_u128.to_be_bytes();
    vec![
        ("30", "FF", Value::Integer(255)),
        ("32", "01", Value::Integer(1)),
        ("34", "0080", Value::Integer(-32_768)),
        ("38", "FEFFFFFF", Value::Integer(-2)),
        ("7F", "0000000000000080", Value::Integer(i64::MIN)),
        ("3B", "0000C03F", Value::Real(1.5f32.to_bits())),
        ("3E", "00000000000004C0", Value::Float((-2.5f64).to_bits())),
        ("3A", "AC8E 0100", at(NEW_YEAR_2000 + 60_000_000, 0, 0, None)),
        ("3D", "AC8E0000 02000000", at(NEW_YEAR_2000 + 7000, 0, 3, None)),
        ("26 04", "00", Value::Null),
        ("68 01", "01 00", Value::Integer(0)),
        ("6D 04", "04 0000C03F", Value::Real(1.5f32.to_bits())),
        ("6F 04", "04 FFFF 9F05", at(3_453_321_540_000_000, 0, 0, None)),
        ("6F 08", "08 462EFFFF 01000000", at(-6_847_804_800_000_000 + 3000, 0, 3, None)),
        ("26 01", "01 80", Value::Integer(128)),
        ("6A 11 26 02", "05 00 39300000", Value::Decimal(-12_345, 2)),
        ("6C 11 26 00", "11 01 FFFFFFFF3F228A097AC4865AA84C3B4B", Value::Decimal(10i128.pow(38) - 1, 0)),
        ("24 10", "10 33221100 5544 7766 8899AABBCCDDEEFF", Value::Guid(guid)),
        ("28", "03 000000", Value::Date(-719_162)),
        ("29 00", "03 7F5101", Value::Time(863_990_000_000, 0)),
        ("2A 07", "08 0D00000000 07240B", at(NEW_YEAR_2000 + 1, 3, 7, None)),
        ("2B 03", "09 01000000 07240B B8FC", at(NEW_YEAR_2000 + 1000, 0, 3, Some(-840))),
        ("A5 401F", "0000", Value::Bytes(b"")),
        ("A5 401F", "FFFF", Value::Null),
        ("AD 0200", "0200 6162", Value::Bytes(b"ab")),
        ("A5 FFFF", "FFFFFFFFFFFFFFFF", Value::Null),
        ("A5 FFFF", "0000000000000000 00000000", Value::Bytes(b"")),
        ("A5 FFFF", "0300000000000000 01000000 61 02000000 6263 00000000", Value::Bytes(b"abc")),
        ("A5 FFFF", "FEFFFFFFFFFFFFFF 02000000 6162 01000000 63 00000000", Value::Bytes(b"abc")),
        ("62 491F0000", "00000000", Value::Null),
        ("62 491F0000", "09000000 6C 02 0501 01 0F000000", Value::Decimal(15, 1)),
        ("62 491F0000", "05000000 A5 02 401F 61", Value::Bytes(b"a")),
    ]
}

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).expect("a sample is hex")
}

/// The samples as `rows` rows, every other one with a map of its NULLs, between an order and an end.
fn reply(samples: &[Sample], rows: usize) -> Vec<u8> {
    let mut reply = vec![COLUMNS, samples.len() as u8, 0];
    for (announced, ..) in samples {
        reply.extend(bytes(&format!("00000000 0100 {announced} 01 6300")));
    }
    reply.extend(bytes("A9 0200 0100"));
    for mapped in (0..rows).map(|row| row % 2 == 1) {
        reply.push(if mapped { MAPPED_ROW } else { ROW });
        for group in samples.chunks(8).filter(|_| mapped) {
            reply.push(group.iter().rev().fold(0, |map, it| map << 1 | u8::from(it.2 == Value::Null)));
        }
        let sent = samples.iter().filter(|it| !(mapped && it.2 == Value::Null));
        reply.extend(sent.flat_map(|it| bytes(it.1)));
    }
    reply.extend(DONE);
    reply
}

fn sift_in_packets(reply: &[u8], size: usize, mut each: impl FnMut(Row)) -> Result<Vec<u8>> {
    let mut packets = reply.chunks(size);
    let receive = |bytes: &mut Vec<u8>| {
        bytes.extend(packets.next().unwrap_or_default());
        Ok(packets.len() == 0)
    };
    sift(receive, |item| {
        if let Item::Row(row) = item {
            each(row);
        }
        Ok(())
    })
}

#[test]
fn values_are_the_same_wherever_packets_end() {
    let (reply, expected): (_, Vec<_>) =
        (reply(&samples(), 600), samples().into_iter().map(|it| it.2).collect());
    assert!(reply.len() > SPENT_BYTES);
    for size in [1, 2, 3, 7, 504, 4088, 32_759] {
        let mut kept = Vec::new();
        let rest = sift_in_packets(&reply, size, |row| kept.push(row.keep())).expect("it is sound");
        assert_eq!((kept.len(), rest), (600, [&bytes("A9 0200 0100"), &DONE[..]].concat()));
        for kept in kept {
            assert_eq!((0..expected.len()).map(|at| kept.row().get(at)).collect::<Vec<_>>(), expected);
        }
    }
}

#[test]
fn a_row_that_is_cut_short_is_not_handed_on() {
    let (start, whole) = (reply(&samples(), 0).len() - DONE.len(), reply(&samples(), 1));
    for end in start + 1..whole.len() - DONE.len() {
        let outcome = sift_in_packets(&whole[..end], 16, |_| panic!("a row of {end} bytes was taken"));
        assert!(matches!(outcome, Err(Stop::Malformed(_))), "{end}: {outcome:?}");
    }
}

#[test]
fn damaged_replies_are_read_or_refused_without_a_panic() {
    let (mut random, sound, mut refused) = (fastrand::Rng::with_seed(7), reply(&samples(), 2), 0);
    for _ in 0..5000 {
        let mut damaged = sound.clone();
        (0..random.usize(1..4)).for_each(|_| damaged[random.usize(..sound.len())] = random.u8(..));
        let outcome = sift_in_packets(&damaged, 64, |row| (0..40).for_each(|at| _ = row.get(at)));
        refused += usize::from(outcome.is_err());
    }
    assert!((1..5000).contains(&refused), "{refused}");
}

#[test]
fn bytes_that_are_no_value_of_their_type_are_not_taken_for_one() {
    let samples = [
        ("29 00", "03 805101"),
        ("29 08", "05 0100000000"),
        ("26 04", "03 010203"),
        ("6A 11 26 02", "05 02 39300000"),
        ("6F 08", "08 FFFFFF7F 00000000"),
        ("62 491F0000", "0A000000 3C 00 0000000001000000"),
    ];
    let (reply, mut values) = (reply(&samples.map(|it| (it.0, it.1, Value::Invalid)), 1), Vec::new());
    let each = |row: Row| values.extend((0..samples.len()).map(|at| row.get(at) == Value::Invalid));
    sift_in_packets(&reply, 64, each).expect("its lengths are sound");
    assert_eq!(values, [true; 6]);
}

fn as_value<'a>(cell: &'a ColumnData) -> Option<Value<'a>> {
    let ticks = |time: Time| time.increments() as i64 * 10i64.pow(7 - u32::from(time.scale()));
    let moment = |it: DateTime2, offset| {
        let micros = (i64::from(it.date().days()) - 719_162) * 86_400_000_000 + ticks(it.time()) / 10;
        at(micros, (ticks(it.time()) % 10) as u8, it.time().scale(), offset)
    };
    let old = |days: i32, of_day: u32, scale| at(Ticks::new(days, of_day).micros(), 0, scale, None);
    match cell {
        ColumnData::Bit(it) => it.map(|it| Value::Integer(it.into())),
        ColumnData::U8(it) => it.map(|it| Value::Integer(it.into())),
        ColumnData::I16(it) => it.map(|it| Value::Integer(it.into())),
        ColumnData::I32(it) => it.map(|it| Value::Integer(it.into())),
        ColumnData::I64(it) => it.map(Value::Integer),
        ColumnData::F32(it) => it.map(|it| Value::Real(it.to_bits())),
        ColumnData::F64(it) => it.map(|it| Value::Float(it.to_bits())),
        ColumnData::Numeric(it) => it.map(|it| Value::Decimal(it.value(), it.scale())),
        ColumnData::Guid(it) => it.map(|it| Value::Guid(it.into_bytes())),
        ColumnData::Binary(it) => it.as_deref().map(Value::Bytes),
        ColumnData::Date(it) => it.map(|it| Value::Date(i64::from(it.days()) - 719_162)),
        ColumnData::Time(it) => it.map(|it| Value::Time(ticks(it), it.scale())),
        ColumnData::DateTime(it) => it.map(|it| old(it.days(), it.seconds_fragments(), 3)),
        ColumnData::SmallDateTime(it) => {
            it.map(|it| old(it.days().into(), u32::from(it.seconds_fragments()) * 18_000, 0))
        }
        ColumnData::DateTime2(it) => it.map(|it| moment(it, None)),
        ColumnData::DateTimeOffset(it) => it.map(|it| moment(it.datetime2(), Some(it.offset()))),
        ColumnData::String(None) => None,
        _ => Some(Value::Invalid),
    }
}

/// It has met real servers, which also send the types of fixed length that the simulation does not.
#[test]
fn tiberius_reads_the_samples_alike() {
    let (relay, samples) = (Relay::default(), samples());
    let mut replies = [bytes("01 0006 0001 FF 02"), DONE.to_vec(), reply(&samples, 2)].into_iter();
    let work = async {
        let mut client = Client::connect(Config::new(), relay.clone()).await?;
        client.simple_query("").await?.into_first_result().await
    };
    let rows = relay.run(work, |_| Ok(replies.next().unwrap_or_default()));
    let rows = rows.expect("no exchange fails").expect("the replies are sound");
    assert_eq!(rows.len(), 2);
    for row in rows {
        let values: Vec<_> = row.cells().map(|(_, cell)| as_value(cell).unwrap_or(Value::Null)).collect();
        assert_eq!(values, samples.iter().map(|it| it.2).collect::<Vec<_>>());
    }
}
