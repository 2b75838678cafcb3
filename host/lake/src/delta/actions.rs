//! The actions of a Delta log, as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_store::Seal;

const SEAL_TAG: &str = "weir.checksum";

pub type Properties = BTreeMap<String, Option<String>>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Txn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<Add>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Remove>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub format: Value,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    pub configuration: Properties,
    pub created_time: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Txn {
    pub app_id: String,
    pub version: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    pub path: String,
    pub partition_values: Properties,
    pub size: u64,
    pub modification_time: i64,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Properties>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
    pub path: String,
    pub deletion_timestamp: Option<i64>,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_values: Option<Properties>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u32>,
    pub size_in_bytes: u32,
    pub cardinality: u64,
}

/// Paths in the log are URIs.
pub fn decode_path(path: &str) -> String {
    percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned()
}

pub fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

impl Add {
    /// Rows in the file, deleted ones included, if its statistics say.
    pub fn rows(&self) -> Option<u64> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Count {
            num_records: u64,
        }
        serde_json::from_str::<Count>(self.stats.as_ref()?).ok().map(|count| count.num_records)
    }

    /// As the entry of a file that has been written.
    pub fn filled(self, (size, seal): (u64, Seal), stats: String) -> Self {
        let tags = Some([(SEAL_TAG.to_owned(), Some(seal.to_string()))].into());
        Self { size, stats: Some(stats), tags, ..self }
    }

    /// Other tools' files have none.
    pub fn seal(&self) -> Option<Seal> {
        Seal::parse(self.tags.as_ref()?.get(SEAL_TAG)?.as_ref()?)
    }

    pub fn deleted_rows(&self) -> u64 {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }

    pub fn into_action(self, data_change: bool) -> Action {
        Action { add: Some(Self { data_change, ..self }), ..Action::default() }
    }

    pub fn removal(&self, data_change: bool) -> Action {
        let remove = Remove {
            path: self.path.clone(),
            deletion_timestamp: Some(now_ms()),
            data_change,
            extended_file_metadata: Some(true),
            partition_values: Some(self.partition_values.clone()),
            size: Some(self.size),
            deletion_vector: self.deletion_vector.clone(),
        };
        Action { remove: Some(remove), ..Action::default() }
    }
}

impl Protocol {
    /// The least protocol that has `features` and those of `present`.
    pub fn with(present: Option<&Self>, features: &[&str]) -> Self {
        let plain = Self {
            min_reader_version: 1,
            min_writer_version: 2,
            reader_features: None,
            writer_features: None,
        };
        let mut protocol = present.cloned().unwrap_or(plain);
        for &feature in features {
            (protocol.min_reader_version, protocol.min_writer_version) = (3, 7);
            for list in [&mut protocol.reader_features, &mut protocol.writer_features] {
                let list = list.get_or_insert_default();
                if !list.iter().any(|known| known == feature) {
                    list.push(feature.to_owned());
                }
            }
        }
        protocol
    }

    /// What the table asks of a reader, or of a writer, that Weir does not do.
    pub fn unsupported(&self, writing: bool) -> Option<String> {
        const KNOWN: [&str; 6] = [
            "deletionVectors",
            "timestampNtz",
            "vacuumProtocolCheck",
            "variantType",
            "appendOnly",
            "invariants",
        ];
        if self.min_reader_version == 2 {
            return Some("column mapping (reader version 2)".into());
        }
        if ![1, 3].contains(&self.min_reader_version) {
            return Some(format!("reader version {}", self.min_reader_version));
        }
        if writing && ![1, 2, 7].contains(&self.min_writer_version) {
            return Some(format!("writer version {}", self.min_writer_version));
        }
        let features = if writing { &self.writer_features } else { &self.reader_features };
        features.iter().flatten().find(|feature| !KNOWN.contains(&feature.as_str())).cloned()
    }
}
