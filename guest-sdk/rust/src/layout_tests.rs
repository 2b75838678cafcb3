//! Holds the buffers to the contract's layout, byte for byte, and every type to a round trip through them.

use crate::array::Array;
use crate::bindings::types::{self as wire, Kind};
use crate::testing::{decode, encode};
use crate::{Any, Builder, Column, DataType, Date, Decimal, Field, Timestamp, Value};

const PRICE: DataType = DataType::Decimal { precision: 5, scale: 2 };

fn array(length: u32, validity: &[u8], offsets: &[u32], data: &[u8]) -> wire::Array {
    let offsets = offsets.iter().flat_map(|offset| offset.to_le_bytes()).collect();
    wire::Array { length, validity: validity.to_vec(), offsets, data: data.to_vec() }
}

#[track_caller]
fn assert_layout(data_type: DataType, values: &[Value<'_>], column: wire::Column) {
    assert_eq!(format!("{:?}", encode(&data_type, values).unwrap()), format!("{column:?}"));
    assert_eq!(decode(&data_type, values.len(), column).unwrap(), values);
}

fn point(x: DataType) -> DataType {
    DataType::Struct(vec![Field::new("x", x), Field::new("label", DataType::Text)])
}

/// Each scalar type and values of it, then each of those inside a list, a struct and a map, twice over.
fn samples() -> Vec<(DataType, [Value<'static>; 2])> {
    let times = [-62_135_596_800_000_000, 1].map(|micros| Timestamp { micros });
    let mut samples = vec![
        (DataType::Boolean, [true, false].map(Value::from)),
        (DataType::Int8, [i8::MIN, 1].map(Value::from)),
        (DataType::Int16, [i16::MIN, 1].map(Value::from)),
        (DataType::Int32, [i32::MIN, 1].map(Value::from)),
        (DataType::Int64, [i64::MIN, 1].map(Value::from)),
        (DataType::Float32, [f32::INFINITY, 0.1].map(Value::from)),
        (DataType::Float64, [f64::MIN, 0.1].map(Value::from)),
        (
            DataType::Decimal { precision: 38, scale: 9 },
            [1 - 10_i128.pow(38), 1].map(|unscaled| Decimal::new(unscaled, 9).into()),
        ),
        (DataType::Text, ["né 🦀", ""].map(Value::from)),
        (DataType::Binary, [vec![0xff, 0], vec![]].map(Value::from)),
        (DataType::Date, [-1, 20_000].map(|days| Date { days }.into())),
        (DataType::Timestamp, times.map(Value::Timestamp)),
        (DataType::TimestampTz, times.map(Value::TimestampTz)),
    ];
    for _ in 0..2 {
        for (data_type, [a, b]) in samples.clone() {
            let lists = [vec![a.clone(), Value::Null, b.clone()], vec![]];
            let structs = [vec![a.clone(), Value::Null], vec![Value::Null, "b".into()]];
            let maps = [vec![("a".into(), a), ("n".into(), Value::Null)], vec![("b".into(), b)]];
            samples.push((DataType::list(data_type.clone()), lists.map(Value::List)));
            samples.push((point(data_type.clone()), structs.map(Value::Struct)));
            samples.push((DataType::map(DataType::Text, data_type), maps.map(Value::Map)));
        }
    }
    samples
}

fn identity(data_type: DataType, value: impl Into<Value<'static>>) -> Vec<u8> {
    let column = encode(&data_type, &[value.into()]).unwrap();
    let mut bytes = Vec::new();
    Column::<Any>::new(&Array::from_wire(data_type, 1, column).unwrap()).write_identity(0, &mut bytes);
    bytes
}

#[test]
fn scalars_have_arrows_layout() {
    let null = || Value::Null;
    assert_layout(
        DataType::Int16,
        &[1_i16.into(), (-2_i16).into()],
        vec![array(2, &[], &[], &[1, 0, 254, 255])],
    );
    assert_layout(
        DataType::Boolean,
        &[false.into(), null(), true.into()],
        vec![array(3, &[0b101], &[], &[0b100])],
    );
    assert_layout(
        DataType::Text,
        &["a".into(), null(), "é".into()],
        vec![array(3, &[0b101], &[0, 1, 1, 3], "aé".as_bytes())],
    );
    assert_layout(DataType::Text, &[], vec![array(0, &[], &[0], &[])]);
    assert_layout(
        PRICE,
        &[Decimal::new(-15, 1).into()],
        vec![array(1, &[], &[], &(-150_i128).to_le_bytes())],
    );
}

#[test]
fn nested_columns_are_arrays_in_pre_order() {
    assert_layout(
        point(DataType::Int8),
        &[Value::Null, Value::Struct(vec![7_i8.into(), "a".into()])],
        vec![
            array(2, &[0b10], &[], &[]),
            array(2, &[0b10], &[], &[0, 7]),
            array(2, &[0b10], &[0, 0, 1], b"a"),
        ],
    );
    assert_layout(
        DataType::map(DataType::Text, DataType::list(DataType::Int8)),
        &[Value::Map(vec![("k".into(), Value::List(vec![1_i8.into(), 2_i8.into()]))]), Value::Null],
        vec![
            array(2, &[0b01], &[0, 1, 1], &[]),
            array(1, &[], &[], &[]),
            array(1, &[], &[0, 1], b"k"),
            array(1, &[], &[0, 2], &[]),
            array(2, &[], &[], &[1, 2]),
        ],
    );
}

#[test]
fn a_map_type_is_followed_by_a_struct_of_key_and_value() {
    let nodes = DataType::map(DataType::Text, DataType::list(DataType::Int8)).to_wire();
    let kinds: Vec<_> = nodes.iter().map(|node| node.kind).collect();
    assert!(matches!(kinds[..], [Kind::Map, Kind::Struct(2), Kind::Text, Kind::List, Kind::Int8]));
    assert_eq!(nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>(), ["", "", "key", "value", ""]);
}

#[test]
fn every_type_survives_a_round_trip_wherever_its_first_null_is() {
    for (data_type, values) in samples() {
        let field = Field::new("c", data_type.clone());
        assert_eq!(Field::from_wire(field.to_wire()).unwrap(), field);
        for null in 0..=18 {
            let value = |row: usize| if row == null { Value::Null } else { values[row % 2].clone() };
            let column: Vec<_> = (0..18).map(value).collect();
            assert_eq!(decode(&data_type, 18, encode(&data_type, &column).unwrap()).unwrap(), column);
        }
    }
}

#[test]
fn a_copied_column_can_be_added_to() {
    for (data_type, [a, b]) in samples() {
        for values in [vec![], vec![a.clone(), b.clone()], vec![a.clone(), Value::Null, b.clone()]] {
            let mut column = encode(&data_type, &values).unwrap();
            // The contract says nothing of the bits after the last value.
            column[0].validity.iter_mut().for_each(|bits| *bits |= 0xf8);
            let source = Array::from_wire(data_type.clone(), values.len(), column).unwrap();
            let mut copy = Array::new(data_type.clone(), 0);
            let mut builder = Builder::<Any>::new(&mut copy);
            builder.extend(Column::<Any>::new(&source)).unwrap();
            builder.push_null();
            builder.extend(Column::<Any>::new(&source)).unwrap();
            let expected = [&values[..], &[Value::Null], &values].concat();
            assert_eq!(decode(&data_type, expected.len(), copy.into_wire()).unwrap(), expected);
        }
    }
}

#[test]
fn malformed_input_is_an_error() {
    let one = || array(1, &[], &[], &[1]);
    for (data_type, column) in [
        (DataType::Int8, vec![]),
        (DataType::Int8, vec![one(), one()]),
        (DataType::Int8, vec![array(2, &[], &[], &[1, 2])]),
        (DataType::Int16, vec![one()]),
        (DataType::Text, vec![array(1, &[], &[0], b"a")]),
        (DataType::Text, vec![array(1, &[], &[0, 2], b"a")]),
        (DataType::Text, vec![array(1, &[], &[0, 1], &[0xff])]),
        (DataType::list(DataType::Int8), vec![array(1, &[], &[0, 2], &[]), one()]),
    ] {
        assert!(decode(&data_type, 1, column).is_err(), "{data_type}");
    }
    let mut field = Field::new("c", DataType::list(DataType::Text)).to_wire();
    field.data_type.pop();
    assert_eq!(Field::from_wire(field).unwrap_err().to_string(), "the type of column 'c' is malformed");
}

#[test]
fn a_value_that_does_not_fit_is_refused() {
    for (data_type, value) in [
        (DataType::Int64, 1_i32.into()),
        (PRICE, Decimal::new(1000, 0).into()),
        (PRICE, Decimal::new(1, 3).into()),
        (DataType::Date, Date::from_ymd(10_000, 1, 1).into()),
        (DataType::TimestampTz, Value::TimestampTz(Timestamp { micros: -62_135_596_800_000_001 })),
        (DataType::list(DataType::Text), Value::List(vec!["a".into(), true.into()])),
        (point(DataType::Int8), Value::Struct(vec![1_i8.into()])),
        (DataType::map(DataType::Text, DataType::Text), Value::Map(vec![(Value::Null, "a".into())])),
    ] {
        assert!(encode(&data_type, &[value]).is_err(), "{data_type}");
    }
}

#[test]
fn different_values_have_different_identities() {
    for (data_type, [a, b]) in samples() {
        let [a, b, null] = [a, b, Value::Null].map(|value| identity(data_type.clone(), value));
        assert!(a != b && a != null && b != null, "{data_type}");
    }
}

#[test]
fn equal_values_have_one_identity() {
    assert_eq!(identity(DataType::Int8, -1_i8), identity(DataType::Int64, -1_i64));
    assert_eq!(identity(DataType::Float32, -0.0_f32), identity(DataType::Float64, 0.0));
    assert_eq!(identity(DataType::Float64, f64::NAN), identity(DataType::Float64, -f64::NAN));
    let wider = DataType::Decimal { precision: 20, scale: 6 };
    assert_eq!(identity(PRICE, Decimal::new(15, 1)), identity(wider, Decimal::new(15, 1)));
    let map = |keys: [&'static str; 2]| {
        let entries = keys.map(|key| (key.into(), key.into())).to_vec();
        identity(DataType::map(DataType::Text, DataType::Text), Value::Map(entries))
    };
    assert_eq!(map(["a", "b"]), map(["b", "a"]));
}
