//! Log checkpoints: a table's state as one Parquet file of actions.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::writer::LineDelimited;
use arrow::json::{ReaderBuilder, WriterBuilder};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::file::metadata::KeyValue;
use weir_core::{checksum, types};
use weir_store::parquet_limits;

use super::actions::Action;

const CHECKSUM: &str = "weir.checksum";

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn record(fields: &[(&str, DataType)]) -> DataType {
    DataType::Struct(
        fields.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect(),
    )
}

fn schema() -> Schema {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let (map, list) = (|| types::map(Utf8, Utf8), || types::list(Utf8));
    let vector = record(&[
        ("storageType", Utf8),
        ("pathOrInlineDv", Utf8),
        ("offset", Int32),
        ("sizeInBytes", Int32),
        ("cardinality", Int64),
    ]);
    let file = [
        ("path", Utf8),
        ("partitionValues", map()),
        ("size", Int64),
        ("dataChange", Boolean),
        ("deletionVector", vector),
    ];
    let add = [&file[..], &[("modificationTime", Int64), ("stats", Utf8), ("tags", map())]].concat();
    let remove = [&file[..], &[("deletionTimestamp", Int64), ("extendedFileMetadata", Boolean)]].concat();
    let metadata = [
        ("id", Utf8),
        ("name", Utf8),
        ("description", Utf8),
        ("format", record(&[("provider", Utf8), ("options", map())])),
        ("schemaString", Utf8),
        ("partitionColumns", list()),
        ("configuration", map()),
        ("createdTime", Int64),
    ];
    let protocol = [
        ("minReaderVersion", Int32),
        ("minWriterVersion", Int32),
        ("readerFeatures", list()),
        ("writerFeatures", list()),
    ];
    Schema::new(vec![
        Field::new("txn", record(&[("appId", Utf8), ("version", Int64)]), true),
        Field::new("add", record(&add), true),
        Field::new("remove", record(&remove), true),
        Field::new("metaData", record(&metadata), true),
        Field::new("protocol", record(&protocol), true),
    ])
}

pub fn encode(actions: &[Action]) -> Outcome<Vec<u8>> {
    let schema = Arc::new(schema());
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder()?;
    let mut writer = ArrowWriter::try_new_with_options(
        Vec::new(),
        schema,
        crate::encoding::writer_options(&crate::Layout::default(), 0, None),
    )?;
    for some in actions.chunks(1024) {
        decoder.serialize(some)?;
        if let Some(rows) = decoder.flush()? {
            writer.write(&rows)?;
        }
    }
    writer.append_key_value_metadata(KeyValue::new(CHECKSUM.into(), checksum::BLANK.to_owned()));
    let file = writer.into_inner()?;
    let at = place_of(checksum::BLANK, &file).ok_or("the footer lacks its properties")?;
    Ok(checksum::fill(file, at))
}

/// Where the value of the footer's last property is. No text of a user's follows it.
fn place_of(value: &str, file: &[u8]) -> Option<usize> {
    file.windows(checksum::BLANK.len()).rposition(|bytes| bytes == value.as_bytes())
}

/// Reads the fields that Weir knows, of its own checkpoints and of other tools'.
pub fn decode(bytes: Bytes) -> Outcome<Vec<Action>> {
    parquet_limits::check_footer(&bytes)?;
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes.clone())?;
    let mut properties = builder.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    if let Some(sum) = properties.find(|it| it.key == CHECKSUM).and_then(|it| it.value.as_ref())
        && !place_of(sum, &bytes).is_some_and(|at| checksum::holds(&bytes, at))
    {
        return Err(checksum::WRONG.into());
    }
    let known = schema();
    let is_known =
        |path: &[String]| match (known.field_with_name(&path[0]).map(Field::data_type), path.get(1)) {
            (Ok(DataType::Struct(members)), Some(member)) => members.find(member).is_some(),
            _ => false,
        };
    let stored = builder.parquet_schema();
    let leaves = (0..stored.num_columns()).filter(|&leaf| is_known(stored.column(leaf).path().parts()));
    let projection = ProjectionMask::leaves(stored, leaves);
    parquet_limits::bytes_of_a_row(&bytes, true, builder.metadata(), &projection)?;
    let mut actions = Vec::new();
    for rows in builder.with_projection(projection).build()? {
        let mut json = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        json.write(&rows?)?;
        for action in serde_json::Deserializer::from_slice(&json.into_inner()).into_iter() {
            actions.push(action?);
        }
    }
    Ok(actions)
}
