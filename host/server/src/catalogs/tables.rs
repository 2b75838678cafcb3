//! The catalogs' tables that Weir fills itself.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, FieldRef, Int16Type, Int32Type, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, MemorySchemaProvider, SchemaProvider, Session, TableProvider};
use datafusion::common::{DataFusionError, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use pgwire::api::Type;
use weir_core::{Result, ResultExt};
use weir_engine::{DEFAULT_DATABASE, TableName};

use super::DATABASE;
use crate::values::WireType;

/// A table of the lake, of which only the columns are known here.
#[derive(Debug)]
pub struct Described(pub SchemaRef);

#[async_trait]
impl TableProvider for Described {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        plan_err!("a query reads either the lake's tables, or pg_catalog and information_schema")
    }
}

fn in_memory(rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).or_bug()?))
}

/// `pg_catalog`, whose columns have the types in which Weir sends them.
#[derive(Debug)]
pub struct Amended {
    pub inner: Arc<dyn SchemaProvider>,
    attributes: Mutex<Option<Arc<dyn TableProvider>>>,
}

impl Amended {
    pub fn new(inner: Arc<dyn SchemaProvider>) -> Self {
        Self { inner, attributes: Mutex::default() }
    }

    pub fn set_attributes(
        &self,
        rows: RecordBatch,
        tables: &HashMap<i32, &(TableName, SchemaRef)>,
    ) -> Result<()> {
        let (schema, mut columns) = (rows.schema(), rows.columns().to_vec());
        let owners = rows.column(schema.index_of("attrelid")?).as_primitive::<Int32Type>().values();
        let numbers = rows.column(schema.index_of("attnum")?).as_primitive::<Int16Type>().values();
        let data_type = |row: usize| {
            Some(tables.get(&owners[row])?.1.fields().get(numbers[row] as usize - 1)?.data_type())
        };
        let mut amend = |name: &str, value: fn(&DataType) -> i32| {
            let index = schema.index_of(name)?;
            let old = rows.column(index).as_primitive::<Int32Type>().values().iter().enumerate();
            columns[index] =
                Arc::new(old.map(|(row, &old)| data_type(row).map_or(old, value)).collect::<Int32Array>());
            Ok::<_, weir_core::Error>(())
        };
        amend("atttypid", |it| WireType::of(it).oid() as i32)?;
        amend("atttypmod", WireType::modifier)?;
        *self.attributes.lock() = Some(in_memory(RecordBatch::try_new(schema, columns)?)?);
        Ok(())
    }
}

#[async_trait]
impl SchemaProvider for Amended {
    fn table_names(&self) -> Vec<String> {
        self.inner.table_names()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        let own = self.attributes.lock().clone().filter(|_| name == "pg_attribute");
        if own.is_some() { Ok(own) } else { self.inner.table(name).await }
    }

    fn table_exist(&self, name: &str) -> bool {
        self.inner.table_exist(name)
    }
}

fn texts<T>(items: &[T], text: impl Fn(&T) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(items.iter().map(text)))
}

pub fn information_schema(tables: &[(TableName, SchemaRef)]) -> Result<MemorySchemaProvider> {
    let databases: BTreeSet<&str> =
        tables.iter().map(|it| it.0.database.as_str()).chain([DEFAULT_DATABASE]).collect();
    let databases = Vec::from_iter(databases);
    let schemata = vec![
        ("catalog_name", texts(&databases, |_| DATABASE.into())),
        ("schema_name", texts(&databases, |it| (*it).into())),
    ];
    let naming = |names: Vec<&TableName>| {
        vec![
            ("table_catalog", texts(&names, |_| DATABASE.into())),
            ("table_schema", texts(&names, |it| it.database.clone())),
            ("table_name", texts(&names, |it| it.table.clone())),
        ]
    };
    let mut listed = naming(tables.iter().map(|it| &it.0).collect());
    listed.push(("table_type", texts(tables, |_| "BASE TABLE".into())));

    let fields: Vec<(&TableName, i32, &FieldRef)> = tables
        .iter()
        .flat_map(|(name, schema)| {
            schema.fields().iter().zip(1..).map(move |(field, place)| (name, place, field))
        })
        .collect();
    let wire = |field: &FieldRef| WireType::of(field.data_type());
    let digits = |part: fn(u8, i8) -> i32| {
        let of_field = |field: &FieldRef| {
            if let DataType::Decimal128(precision, scale) = field.data_type() {
                Some(part(*precision, *scale))
            } else {
                None
            }
        };
        Arc::new(fields.iter().map(|it| of_field(it.2)).collect::<Int32Array>()) as ArrayRef
    };
    let mut columns = naming(fields.iter().map(|it| it.0).collect());
    columns.extend([
        ("column_name", texts(&fields, |it| it.2.name().clone())),
        ("ordinal_position", Arc::new(fields.iter().map(|it| it.1).collect::<Int32Array>())),
        ("column_default", Arc::new(StringArray::new_null(fields.len()))),
        ("is_nullable", texts(&fields, |_| "YES".into())),
        (
            "data_type",
            texts(&fields, |it| if wire(it.2).is_array { "ARRAY".into() } else { wire(it.2).name(-1) }),
        ),
        ("character_maximum_length", Arc::new(Int32Array::new_null(fields.len()))),
        ("numeric_precision", digits(|precision, _| precision.into())),
        ("numeric_scale", digits(|_, scale| scale.into())),
        (
            "udt_name",
            texts(&fields, |it| {
                Type::from_oid(wire(it.2).oid()).map(|it| it.name().into()).unwrap_or_default()
            }),
        ),
    ]);
    let schema = MemorySchemaProvider::new();
    for (name, columns) in [("schemata", schemata), ("tables", listed), ("columns", columns)] {
        schema.register_table(name.into(), in_memory(RecordBatch::try_from_iter(columns)?)?).or_bug()?;
    }
    Ok(schema)
}
