//! The rules for one table, as the SQL of a transformation.

use std::cell::Cell;
use std::collections::HashSet;

use arrow::datatypes::{DataType, Field};
use weir_core::source::{Form, SourceTable};
use weir_core::{Error, Metadata, Result, names, types};

use super::Mappings;
use super::filter::joined;
use super::transformation::{Action, Images, Level, Transformation, metadata};
use crate::sqlite::{Expression, INDICATOR, Target, Value};

/// Before a column's name, it names a hidden column with the value from before an update.
pub const BEFORE: &str = "_before__";
/// The hidden column that says whether those are known for every column, and not only for the key.
pub const HAS_BEFORE: &str = "_before__";
/// The hidden column that the flow fills for `$AR_H_CHANGE_SEQ`.
pub const CHANGE_SEQUENCE: &str = "_change_sequence";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Mapped {
    /// `None` if rows stay as they are. Deletes pass its filter.
    pub query: Option<String>,
    /// The filters as a condition on a row, and on the row before an update if the table has that.
    pub filter: Option<(String, Option<String>)>,
    /// If deletes are flagged: a query for the columns that tell of the change, which a delete sets in its row.
    pub flags: Option<String>,
    pub is_numbered: bool,
    /// The source's columns whose values before an update are written.
    pub imaged: Vec<String>,
    /// The places of the source's columns that no rule reads.
    pub unread: Vec<usize>,
    pub warnings: Vec<String>,
}

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// For a journal that does not say.
fn usual_type(own: &DataType) -> &'static str {
    match own {
        DataType::Boolean => "boolean",
        DataType::Int8 => "int1",
        DataType::Int16 => "int2",
        DataType::Int32 => "int4",
        DataType::Int64 => "int8",
        DataType::Float32 => "real4",
        DataType::Float64 => "real8",
        DataType::Decimal128(..) => "numeric",
        DataType::Date32 => "date",
        DataType::Timestamp(..) => "datetime",
        DataType::Binary => "bytes",
        _ => "wstring",
    }
}

/// A source column that is written.
struct Column<'a> {
    field: &'a Field,
    kind: &'a str,
    name: String,
    mask: Option<&'a Action>,
    target: Option<Target>,
}

impl Column<'_> {
    fn sql(&self, prefix: &str) -> String {
        let own = identifier(&format!("{prefix}{}", self.field.name()));
        let Some(Action::Mask(function, more)) = self.mask else {
            let target = self.target.filter(|target| !target.is(self.field.data_type()));
            return target.map_or(own.clone(), |target| Expression::Sql(own).stored_as(target));
        };
        let own = Expression::Sql(own);
        let text = if self.field.data_type().is_binary() {
            own
        } else {
            Expression::Sql(own.stored_as(Target::TEXT))
        };
        Expression::Call(function, [vec![text], more.clone()].concat())
            .stored_as(self.target.unwrap_or(Target::TEXT))
    }
}

struct Compiler<'a> {
    table: &'a SourceTable,
    path: &'a [String; 3],
    rules: Vec<&'a Transformation>,
    is_numbered: Cell<bool>,
}

impl<'a> Compiler<'a> {
    fn kind(&self, field: &Field) -> &'a str {
        self.table.natives.get(field.name()).map_or(usual_type(field.data_type()), |native| &native.kind)
    }

    /// An object takes one action, that of the lowest id. A mask, and the list of included columns, go beside it.
    fn column(&self, field: &'a Field, warnings: &mut Vec<String>) -> Result<Option<Column<'a>>> {
        let whole = match self.table.form(field.name()) {
            Form::PartOf(name) => self.table.schema.field_with_name(name).unwrap_or(field),
            _ => field,
        };
        let (name, kind) = (whole.name(), self.kind(whole));
        let own =
            || self.rules.iter().filter(|it| it.level == Level::Column && it.locator.has_column(name, kind));
        let includes = |it: &&Transformation| matches!(it.action, Action::Include);
        let mut actions =
            own().filter(|it| matches!(it.action, Action::Name(_) | Action::Remove | Action::Retype(_)));
        let (first, mask) =
            (actions.next(), own().map(|it| &it.action).find(|it| matches!(it, Action::Mask(..))));
        let target =
            first.and_then(|it| if let Action::Retype(target) = it.action { Some(target) } else { None });
        if (self.rules.iter().any(includes) && !own().any(includes))
            || first.is_some_and(|it| matches!(it.action, Action::Remove))
            || (whole != field && (mask.is_some() || target.is_some_and(|it| !it.is(whole.data_type()))))
        {
            return Ok(None);
        }
        if let Some((first, lost)) =
            first.zip(actions.find(|it| matches!(it.action, Action::Remove))).filter(|_| whole == field)
        {
            warnings.push(format!(
                "{}: `{name}` is not removed by {}, because {} comes first",
                self.table.name, lost.title, first.title
            ));
        }
        let renamed =
            first.map_or(Ok(name.clone()), |rule| rule.rename(name, self.path, Some((name, kind))))?;
        let (name, target) = (renamed + &field.name()[name.len()..], target.filter(|_| whole == field));
        Ok(Some(Column { field, kind, name, mask, target }))
    }

    fn meaning(&self, variable: &str) -> Result<Expression> {
        let about_change = |which: Metadata, sql: &str| match types::find(&self.table.schema, which.name()) {
            Some(_) => Err(Error::new(
                "column-name",
                format!("the table's column `{}` hides what the rule needs", which.name()),
            )),
            None => Ok(Expression::Sql(sql.replace('?', which.name()))),
        };
        match variable {
            INDICATOR => {
                about_change(Metadata::Op, "CASE ? WHEN 'delete' THEN 0 WHEN 'update' THEN 1 ELSE 2 END")
            }
            "AR_H_OPERATION" => {
                about_change(Metadata::Op, "CASE ? WHEN 'snapshot' THEN 'INSERT' ELSE upper(?) END")
            }
            "AR_H_STREAM_POSITION" => about_change(Metadata::Position, "?"),
            "AR_H_TIMESTAMP" | "AR_H_COMMIT_TIMESTAMP" => about_change(Metadata::CommitTime, "?"),
            "AR_H_USER" => Ok(Expression::Constant(Value::Null)),
            "AR_H_CHANGE_SEQ" => {
                self.is_numbered.set(true);
                Ok(Expression::Sql(CHANGE_SEQUENCE.into()))
            }
            _ if let Some(constant) = metadata(variable, self.path, None) => Ok(constant),
            _ => {
                let name = self.table.schema.field(types::require(&self.table.schema, variable)?).name();
                let own = Expression::Sql(identifier(name));
                Ok(if *self.table.form(name) == Form::Number {
                    Expression::Call("EXACT NUMBER", vec![own])
                } else {
                    own
                })
            }
        }
    }
}

fn select(columns: &[(String, String)]) -> String {
    let items: Vec<String> =
        columns.iter().map(|(name, sql)| format!("{sql} AS {}", identifier(name))).collect();
    format!("SELECT {} FROM input", items.join(", "))
}

impl Mappings {
    /// A warning for each rule that is to remove or mask columns, and finds none in these tables.
    pub fn idle_guards(&self, tables: &[SourceTable]) -> Vec<String> {
        let finds = |rule: &Transformation, table: &SourceTable| {
            table.path.as_ref().is_some_and(|path| rule.locator.has_table(path))
                && table.natives.iter().any(|(name, native)| rule.locator.has_column(name, &native.kind))
        };
        let guards =
            self.transformations.iter().filter(|it| matches!(it.action, Action::Remove | Action::Mask(..)));
        guards
            .filter(|rule| !tables.is_empty() && !tables.iter().any(|table| finds(rule, table)))
            .map(|rule| {
                format!("{} finds no column to remove or mask; names in rules are case-sensitive", rule.title)
            })
            .collect()
    }

    /// `key` is the record key. Without `has_changes` there are only a snapshot's rows.
    pub fn map(&self, table: &SourceTable, key: &[String], has_changes: bool) -> Result<Mapped> {
        let Some(path) = &table.path else { return Ok(Mapped::default()) };
        let compiler =
            Compiler { table, path, rules: self.rules_for(path).collect(), is_numbered: false.into() };
        let (mut mapped, has_before) = (Mapped::default(), table.schema.field_with_name(HAS_BEFORE).is_ok());
        if let Some(name) = table.natives.keys().find(|it| it.starts_with(BEFORE) || *it == CHANGE_SEQUENCE) {
            let error = Error::new("column-name", format!("table mappings need the column name `{name}`"));
            return Err(
                error.fix("rename that column in the source, or exclude it with 'source.columnFilter'")
            );
        }
        let own = || table.schema.fields().iter().filter(|field| !field.name().starts_with(BEFORE));
        let kept = own().filter_map(|field| compiler.column(field, &mut mapped.warnings).transpose());
        let kept: Vec<Column> = kept.collect::<Result<_>>()?;
        let mut read: Vec<&str> = kept.iter().map(|it| it.field.name().as_str()).collect();
        let mut columns: Vec<(String, String)> =
            kept.iter().map(|it| (it.name.clone(), it.sql(""))).collect();
        let (mut added, mut about_change, mut is_flagged, mut is_imaged) =
            (Vec::new(), Vec::new(), false, false);
        for rule in &compiler.rules {
            match &rule.action {
                Action::Add(name, expression, target) if !added.contains(&name) => {
                    let bound =
                        expression.bind(&|name| compiler.meaning(name)).map_err(|error| rule.blame(error))?;
                    let (column, variables) =
                        ((name.clone(), bound.stored_as(*target)), expression.variables());
                    read.extend(&variables);
                    is_flagged |= variables.contains(&INDICATOR);
                    about_change.extend(
                        variables
                            .iter()
                            .any(|it| *it == INDICATOR || it.starts_with("AR_H_"))
                            .then(|| column.clone()),
                    );
                    match columns.iter_mut().find(|it| it.0 == *name) {
                        Some(existing) => *existing = column,
                        None => columns.push(column),
                    }
                    added.push(name);
                }
                Action::BeforeImages(images, prefix, suffix) if !std::mem::replace(&mut is_imaged, true) => {
                    let is_wanted = |it: &&Column| match images {
                        // What an expression has replaced is not to come back in another column.
                        _ if compiler.rules.iter().any(
                            |rule| matches!(&rule.action, Action::Add(name, ..) if *name == it.name),
                        ) =>
                        {
                            false
                        }
                        Images::Key => key.iter().any(|name| names::same(name, it.field.name())),
                        Images::NonLob => !it.kind.ends_with("lob"),
                        Images::All => true,
                    };
                    for column in kept.iter().filter(is_wanted) {
                        let is_there =
                            table.schema.field_with_name(&format!("{BEFORE}{}", column.field.name())).is_ok();
                        let sql = if is_there {
                            column.sql(BEFORE)
                        } else {
                            format!("CASE WHEN false THEN {} END", column.sql(""))
                        };
                        columns.push((format!("{prefix}{}{suffix}", column.name), sql));
                        mapped.imaged.push(column.field.name().clone());
                    }
                }
                _ => {}
            }
        }
        if columns.is_empty() {
            return Err(Error::new("bad-option", "the rules leave no column")
                .fix("names in rules are case-sensitive"));
        }
        let mut seen = HashSet::new();
        if let Some((name, _)) = columns.iter().find(|it| !seen.insert(it.0.to_lowercase())) {
            let error =
                Error::new("column-name", format!("after the rules, two columns are called `{name}`"));
            return Err(
                error.fix("rename or remove one of them; names that differ only in case are the same name")
            );
        }
        if is_flagged && has_changes && key.is_empty() {
            return Err(Error::new("key", "operation_indicator needs a key, and the table has none")
                .fix("add a `define-primary-key` rule"));
        }
        self.split(path).fit(table)?;
        let filters =
            self.filters(path).iter().map(|filter| filter.fit(table)).collect::<Result<Vec<_>>>()?;
        read.extend(filters.iter().map(|it| it.column.as_str()).chain(key.iter().map(String::as_str)));
        let read: HashSet<String> = read.into_iter().map(str::to_lowercase).collect();
        let is_read = |name: &str| read.contains(&name.strip_prefix(BEFORE).unwrap_or(name).to_lowercase());
        mapped.unread =
            (0..table.schema.fields().len()).filter(|&at| !is_read(table.schema.field(at).name())).collect();
        let condition = |prefix| {
            Ok::<_, Error>(joined(
                &filters.iter().map(|it| it.sql(table, prefix)).collect::<Result<Vec<_>>>()?,
                "AND",
            ))
        };
        let mut query = select(&columns);
        let is_plain =
            query == select(&own().map(|it| (it.name().clone(), identifier(it.name()))).collect::<Vec<_>>());
        if !filters.is_empty() {
            compiler.meaning(INDICATOR)?;
            query += &format!(" WHERE CASE WHEN _op = 'delete' THEN true ELSE {} END", condition("")?);
            mapped.filter = Some((condition("")?, has_before.then(|| condition(BEFORE)).transpose()?));
        }
        mapped.query = Some(query).filter(|_| !is_plain || !filters.is_empty());
        mapped.flags = (is_flagged && has_changes).then(|| select(&about_change));
        Ok(Mapped { is_numbered: compiler.is_numbered.get(), ..mapped })
    }
}
