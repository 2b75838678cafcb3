//! What users write.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use weir_core::source::{Declaration, SourceTable};
use weir_core::{Located, Options, Place, Setting, types};
use weir_dms::mappings::{self, Mappings};
use weir_dms::resources::{self, Surroundings};
use weir_sql::{Definition, Statement};

fn located(text: &str) -> Located {
    Located { value: text.into(), place: Place { file: "input".into(), line: 1, column: 1 } }
}

fn option(key: &str, input: &[u8]) -> Options {
    Options(vec![Setting { key: located(key), value: located(&String::from_utf8_lossy(input)) }])
}

/// The catalog keeps a definition as its text, so that must read back as the same.
fn assert_storable(definition: &Definition) {
    let text = definition.to_string();
    match weir_sql::parse_stored(&text).map(|mut all| (all.pop().map(|it| it.value), all.len())) {
        Ok((Some(Statement::Create(again, _)), 0)) => assert_eq!(again.to_string(), text),
        other => panic!("{text}\nis not read back: {:?}", other.err().map(|it| it.to_string())),
    }
}

pub fn statements(input: &[u8]) -> bool {
    let Ok(all) = weir_sql::parse("input", &String::from_utf8_lossy(input)) else { return false };
    for statement in all {
        if let Statement::Create(definition, _) = &statement.value {
            assert_storable(definition);
        }
    }
    true
}

pub fn connection_strings(input: &[u8]) -> bool {
    let declaration =
        Declaration { name: located("s"), columns: None, key: Vec::new(), options: option("url", input) };
    [weir_postgres::CONNECTOR, weir_sqlserver::CONNECTOR].iter().any(|it| (it.validate)(&declaration).is_ok())
}

pub fn resources(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input).into_owned();
    resources::may_define(&text);
    let compiled =
        resources::compile(&[("input.json".into(), text)], &Surroundings { sources: &[], applied: &[] });
    compiled.map(|it| it.resources.iter().for_each(|(definition, _)| assert_storable(definition))).is_ok()
}

pub fn mappings(input: &[u8]) -> bool {
    let Ok(Some(rules)) = Mappings::of(&option(mappings::OPTION, input)) else { return false };
    let columns = [
        ("id", DataType::Int64),
        ("name", DataType::Utf8),
        ("amount", DataType::Decimal128(12, 2)),
        ("at", types::timestamp()),
    ];
    let table = SourceTable {
        name: "shop.public.orders".into(),
        path: Some(["shop", "public", "orders"].map(str::to_owned)),
        schema: Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec())),
        key: vec!["id".into()],
        delete_carries: None,
        stay: 0,
        revision: String::new(),
        natives: Default::default(),
    };
    rules.idle_guards(std::slice::from_ref(&table));
    [false, true].map(|has_changes| rules.map(&table, &table.key, has_changes).is_ok()).contains(&true)
}

pub fn expressions(input: &[u8]) -> bool {
    weir_dms::fuzz::expression(&String::from_utf8_lossy(input)).is_some()
}
