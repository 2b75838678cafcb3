//! The built-in stages, each of which is shorthand for SQL.

use arrow::datatypes::{DataType, Field};
use sqlparser::ast::{Expr, SelectItem};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use weir_core::names::literal;
use weir_core::{Error, Located, Options, Place, Result, text, types};

use crate::Kind;
use crate::columns::parse_fields;

type Expand = fn(&Given) -> Result<Vec<String>>;

#[derive(Clone, Copy)]
pub struct Builtin(&'static (&'static str, Kind, &'static [&'static str], Expand));

static ALL: [(&str, Kind, &[&str], Expand); 9] = [
    ("ROW_FILTERING", Kind::Transformation, &["condition"], row_filtering),
    ("DATA_MASKING", Kind::Transformation, &["columns", "method", "secret", "length"], data_masking),
    ("PARSE_JSON", Kind::Transformation, &["column", "schema", "output"], parse_json),
    ("FLATTEN_STRUCT", Kind::Transformation, &["column", "prefix"], flatten_struct),
    ("EXPLODE_ARRAY", Kind::Transformation, &["column", "output"], explode_array),
    (
        "DERIVED_DATE",
        Kind::Transformation,
        &["column", "output", "format", "timezone", "outputFormat"],
        derived_date,
    ),
    ("ADD_CURRENT_TIMESTAMP", Kind::Transformation, &["output"], add_current_timestamp),
    ("SCHEMA", Kind::Validation, &["columns"], schema),
    ("TIMESTAMP", Kind::Validation, &["column", "format", "notInFuture", "within", "from", "to"], timestamp),
];

impl Builtin {
    pub(crate) fn of(kind: Kind) -> impl Iterator<Item = Self> {
        ALL.iter().filter(move |it| it.1 == kind).map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0.0
    }

    pub(crate) fn options(self) -> &'static [&'static str] {
        self.0.2
    }

    /// A transformation's one query, or the conditions of a validation, all placed at `place`.
    pub fn expand(self, options: &Options, place: &Place) -> Result<Vec<Located>> {
        let texts = (self.0.3)(&Given { options, place })?;
        let place = options.find("condition").map_or(place, |setting| &setting.value.place);
        Ok(texts.into_iter().map(|value| Located { value, place: place.clone() }).collect())
    }
}

struct Given<'a> {
    options: &'a Options,
    place: &'a Place,
}

/// In backticks, a name matches in any case, and may be a keyword.
fn name(text: &str) -> String {
    let is_column =
        |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(Expr::Identifier(it)) if it.value == text);
    let sql = format!("SELECT {text}, {text}, CAST({text} AS TEXT) AS {text} FROM input");
    let select = Parser::new(&GenericDialect).try_with_sql(&sql).and_then(|mut parser| parser.parse_select());
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !text.to_lowercase().starts_with("current_")
        && select.is_ok_and(|select| select.projection.iter().filter(|item| is_column(item)).count() == 2);
    if plain { text.into() } else { format!("`{}`", text.replace('`', "``")) }
}

impl Given<'_> {
    fn required(&self, key: &str, example: &str) -> Result<Located> {
        let value = self.options.required(key, example, self.place)?;
        if value.trim().is_empty() {
            return Err(Error::new("bad-option", format!("'{key}' cannot be empty")).at(&value.place));
        }
        Ok(value)
    }

    fn column(&self) -> Result<String> {
        Ok(self.required("column", "name")?.trim().to_owned())
    }

    fn output(&self) -> Result<Option<String>> {
        self.options
            .parsed("output", "a column's name", |it| (!it.trim().is_empty()).then(|| name(it.trim())))
    }

    /// Refuses an option that the others leave without effect.
    fn without(&self, key: &str, why: &str) -> Result<()> {
        self.options.find(key).map_or(Ok(()), |setting| {
            Err(Error::new("bad-option", format!("'{key}' has no effect {why}")).at(&setting.key.place))
        })
    }

    fn format(&self, key: &str) -> Result<Option<String>> {
        let is_sound = |format: &str| {
            let is_pattern =
                format.contains('%') && chrono::format::StrftimeItems::new(format).parse().is_ok();
            is_pattern || key == "format" && ["epoch_seconds", "epoch_millis"].contains(&format)
        };
        let expected =
            "a pattern such as '%d/%m/%Y %H:%M', or to read numbers 'epoch_seconds' or 'epoch_millis'";
        self.options.parsed(key, expected, |format| is_sound(format).then(|| literal(format)))
    }

    /// The column as a time, by `function`.
    fn time(&self, function: &str) -> Result<String> {
        let format = self.format("format")?.map(|format| format!(", {format}")).unwrap_or_default();
        Ok(format!("{function}({}{format})", name(&self.column()?)))
    }
}

fn select(list: impl std::fmt::Display) -> Result<Vec<String>> {
    Ok(vec![format!("SELECT {list} FROM input")])
}

fn row_filtering(given: &Given) -> Result<Vec<String>> {
    let condition = given.required("condition", "amount > 0")?;
    let mut cursor = crate::cursor::Cursor::new("", &condition).ok();
    let whole = cursor.as_mut().and_then(|cursor| {
        cursor
            .raw("a condition", |_| false)
            .ok()
            .filter(|_| *cursor.peek() == sqlparser::tokenizer::Token::EOF)
    });
    let whole = whole
        .ok_or_else(|| Error::new("syntax", "'condition' must be one expression").at(&condition.place))?;
    Ok(vec![format!("SELECT * FROM input WHERE ({})", whole.value)])
}

fn data_masking(given: &Given) -> Result<Vec<String>> {
    let options = given.options;
    let (before, after) = if options.choice("method", &[("hash", false), ("truncate", true)])? == Some(true) {
        given.without("secret", "when values are truncated")?;
        options.expect("length", "3", given.place)?;
        ("left(", format!(", {})", options.number("length", 0..=1_000_000)?.unwrap_or(0)))
    } else {
        given.without("length", "when values are hashed")?;
        match options.find("secret").map(|_| given.required("secret", "${SECRET}")).transpose()? {
            Some(secret) => ("hmac_sha256(", format!(", {})", literal(&secret))),
            None => ("encode(sha256(", "), 'hex')".into()),
        }
    };
    let masked = |column: String| format!("{before}CAST({column} AS TEXT){after} AS {column}");
    let columns = given.required("columns", "email, phone")?;
    let columns: Vec<String> = columns.split(',').map(|column| masked(name(column.trim()))).collect();
    select(format_args!("* REPLACE ({})", columns.join(", ")))
}

fn parse_json(given: &Given) -> Result<Vec<String>> {
    let listed = given.required("schema", "id BIGINT, tags TEXT[]")?;
    let (column, fields) = (name(&given.column()?), parse_fields(&listed)?);
    if !fields.iter().all(Field::is_nullable) {
        let error = Error::new("bad-option", "'schema' takes no NOT NULL").at(&listed.place);
        return Err(error.fix("check that in a validation"));
    }
    let parsed = format!("from_json({column}, {})", literal(&types::name(&DataType::Struct(fields.into()))));
    match given.output()?.filter(|output| !output.eq_ignore_ascii_case(&column)) {
        Some(output) => select(format_args!("*, {parsed} AS {output}")),
        None => select(format_args!("* REPLACE ({parsed} AS {column})")),
    }
}

fn flatten_struct(given: &Given) -> Result<Vec<String>> {
    let prefix = given.options.text("prefix")?.map(|prefix| format!(", {}", literal(&prefix)));
    let (column, prefix) = (name(&given.column()?), prefix.unwrap_or_default());
    select(format_args!("* EXCEPT ({column}), flatten_struct({column}{prefix})"))
}

fn explode_array(given: &Given) -> Result<Vec<String>> {
    let column = name(&given.column()?);
    let output = given.output()?.unwrap_or_else(|| column.clone());
    select(format_args!("* EXCEPT ({column}), unnest({column}) AS {output}"))
}

fn derived_date(given: &Given) -> Result<Vec<String>> {
    let mut time = given.time("parse_timestamp")?;
    let zone = |zone: &str| zone.parse::<arrow::array::timezone::Tz>().ok().map(|_| literal(zone));
    if let Some(zone) = given.options.parsed("timezone", "a zone such as 'Europe/Berlin'", zone)? {
        time = format!("({time} AT TIME ZONE {zone})");
    }
    let date = match given.format("outputFormat")? {
        Some(format) => format!("to_char({time}, {format})"),
        None => format!("CAST({time} AS DATE)"),
    };
    let output = given.output()?.unwrap_or(name(&format!("{}_date", given.column()?)));
    select(format_args!("*, {date} AS {output}"))
}

fn add_current_timestamp(given: &Given) -> Result<Vec<String>> {
    select(format_args!("*, now() AS {}", given.output()?.as_deref().unwrap_or("ingested_at")))
}

fn schema(given: &Given) -> Result<Vec<String>> {
    let checks = |field: Field| {
        let column = name(field.name());
        let present = (!field.is_nullable()).then(|| format!("{column} IS NOT NULL"));
        present
            .into_iter()
            .chain([format!("fits_type({column}, {})", literal(&types::name(field.data_type())))])
    };
    let fields = parse_fields(&given.required("columns", "id BIGINT NOT NULL, email TEXT")?)?;
    Ok(fields.into_iter().flat_map(checks).collect())
}

fn timestamp(given: &Given) -> Result<Vec<String>> {
    let (options, time) = (given.options, given.time("try_parse_timestamp")?);
    let mut checks = vec![format!("({} IS NULL OR {time} IS NOT NULL)", name(&given.column()?))];
    checks.extend((options.flag("notInFuture")? == Some(true)).then(|| format!("{time} <= now()")));
    let recent = |period: std::time::Duration| {
        format!("{time} >= now() - INTERVAL '{} seconds'", period.as_secs_f64())
    };
    checks.extend(options.duration("within")?.map(recent));
    let bound = |key| {
        let parse = |time: &str| Some((text::timestamp(time.as_bytes())?.0, literal(time)));
        options.parsed(key, "a time such as '2024-01-31' or '2024-01-31 12:00:00Z'", parse)
    };
    let (from, to) = (bound("from")?, bound("to")?);
    if from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| from.0 > to.0) {
        return Err(Error::new("bad-option", "'from' is later than 'to'").at(given.place));
    }
    checks.extend(from.map(|(_, from)| format!("{time} >= parse_timestamp({from})")));
    checks.extend(to.map(|(_, to)| format!("{time} <= parse_timestamp({to})")));
    Ok(checks)
}
