//! Statements over HTTP, and their rows as JSON.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use weir_core::{Error, Located, Result, ResultExt};
use weir_engine::model::Column;
use weir_engine::{Answer, Rows, Session};
use weir_sql::Statement;

use super::failure::{Failure, Problem, Reply};
use super::{App, json, read_json};
use crate::connection::errors::ORIGIN;
use crate::login::Role;
use crate::notices;

const BODY_BYTES: usize = 1 << 20;
/// Of all the rows in an answer.
const ANSWER_BYTES: usize = 64 << 20;
const USUAL_ROWS: usize = 10_000;
const EXAMPLE: &str = r#"{"sql": "SHOW FLOWS"}"#;

/// `json`: numbers with all their digits, lists and objects. `text`: strings, for clients that would round a number.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Values {
    #[default]
    Json,
    Text,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SqlRequest {
    /// Statements, separated by `;`.
    sql: String,
    /// Of each result; 10,000 unless given. All results together have at most 64 MiB.
    max_rows: Option<usize>,
    #[serde(default)]
    values: Values,
}

#[derive(Serialize, ToSchema)]
struct StatementResult {
    /// None, if the statement gives no rows.
    columns: Vec<Column>,
    /// Each has a value for each column.
    #[schema(value_type = Vec<Vec<serde_json::Value>>)]
    rows: Box<RawValue>,
    /// There are more rows than these.
    truncated: bool,
    /// What a statement without rows has done.
    message: Option<String>,
    /// Its warnings and remarks.
    notices: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Results {
    /// One for each statement that succeeded.
    results: Vec<StatementResult>,
    /// Why the next one failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    error: Option<Problem>,
}

/// Each value as JSON, or `None` for NULL.
fn encoded(column: &ArrayRef, values: Values) -> Result<Vec<Option<String>>> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    if values == Values::Json || column.data_type().is_nested() {
        let own = |text: &str| if values == Values::Json { text.to_owned() } else { quoted(text) };
        return Ok(weir_core::json::texts(column)?.as_string::<i32>().iter().map(|it| it.map(own)).collect());
    }
    let (texts, nulls) = (ArrayFormatter::try_new(column, &FormatOptions::new())?, column.logical_nulls());
    let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    Ok((0..column.len()).map(|row| (!is_null(row)).then(|| quoted(&texts.value(row).to_string()))).collect())
}

/// Appends as many as fit, each after a comma, and says whether there were more.
fn append(rows: Rows, request: &SqlRequest, room: usize, out: &mut String) -> Result<bool> {
    let mut left = request.max_rows.unwrap_or(USUAL_ROWS);
    for batch in rows {
        let batch = batch?;
        let taken = batch.slice(0, batch.num_rows().min(left));
        let columns =
            taken.columns().iter().map(|it| encoded(it, request.values)).collect::<Result<Vec<_>>>()?;
        for row in 0..taken.num_rows() {
            let values: Vec<&str> = columns.iter().map(|it| it[row].as_deref().unwrap_or("null")).collect();
            let line = format!(",[{}]", values.join(","));
            if out.len() + line.len() > room {
                return Ok(true);
            }
            out.push_str(&line);
        }
        if batch.num_rows() > left {
            return Ok(true);
        }
        left -= batch.num_rows();
    }
    Ok(false)
}

fn execute(
    session: &Session,
    statement: &Statement,
    request: &SqlRequest,
    room: usize,
) -> Result<StatementResult> {
    let (answer, heard) = notices::during(|| session.execute(statement));
    let (mut columns, mut rows, mut truncated, mut message) = (Vec::new(), String::new(), false, None);
    match answer? {
        Answer::Rows(all) => {
            columns = Column::all(&all.schema);
            truncated = append(all, request, room, &mut rows)?;
        }
        Answer::Done(said) | Answer::Changed(said, _) => {
            crate::log_answer(statement, &said);
            message = Some(said);
        }
    }
    let rows = RawValue::from_string(format!("[{}]", rows.trim_start_matches(','))).or_bug()?;
    Ok(StatementResult {
        columns,
        rows,
        truncated,
        message,
        notices: heard.into_iter().map(|it| it.1).collect(),
    })
}

fn execute_all(session: &Session, request: &SqlRequest, results: &mut Vec<StatementResult>) -> Result<()> {
    let (statements, mut room) = (weir_sql::parse(ORIGIN, &request.sql)?, ANSWER_BYTES);
    for statement in statements {
        if session.cancelled.load(std::sync::atomic::Ordering::Relaxed) {
            return Err(Error::new("cancelled", "the client has gone"));
        }
        let result =
            execute(session, &statement, request, room).map_err(|error| error.at(&statement.place))?;
        room = room.saturating_sub(result.rows.get().len());
        results.push(result);
    }
    Ok(())
}

/// Run statements
///
/// They run in order, each takes effect at once, and the first that fails ends the request. Its `error` then comes with
/// the `results` before it. Closing the connection cancels a query.
#[utoipa::path(post, path = "/api/v1/sql", request_body = SqlRequest, responses(
    (status = OK, description = "All have succeeded", body = Results),
))]
pub async fn sql(State(service): App, Extension(role): Extension<Role>, body: Body) -> Reply<Response> {
    let request: SqlRequest = read_json(body, BODY_BYTES, EXAMPLE).await?;
    let place = service.place()?;
    let work = move |session: &Session| {
        let (mut results, _place) = (Vec::new(), place);
        let failure = execute_all(session, &request, &mut results).err().map(Failure::from);
        let status = failure.as_ref().map_or(StatusCode::OK, |failure| failure.status);
        Ok((status, json(&Results { results, error: failure.map(|it| it.problem()) })?).into_response())
    };
    service.work(role, work).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ParseRequest {
    sql: String,
}

#[derive(Serialize, ToSchema)]
struct Parsed {
    statements: Vec<ParsedStatement>,
}

#[derive(Serialize, ToSchema)]
struct ParsedStatement {
    /// Its text, up to the next one.
    sql: String,
    /// Where it begins, in characters and from 1.
    line: u64,
    column: u64,
    /// Of one that changes something.
    verb: Option<&'static str>,
    only_reads: bool,
    /// It is an `ALTER` whose effect `EXPLAIN` can show.
    can_explain: bool,
}

fn split(text: &str) -> Result<Parsed> {
    let (statements, text) = (weir_sql::parse(ORIGIN, text)?, text.trim_start_matches('\u{feff}'));
    let (mut starts, mut here) = (Vec::new(), (1, 1));
    for (offset, character) in text.char_indices() {
        starts.extend(
            statements
                .get(starts.len())
                .filter(|it| (it.place.line, it.place.column) == here)
                .map(|_| offset),
        );
        here = if character == '\n' { (here.0 + 1, 1) } else { (here.0, here.1 + 1) };
    }
    if starts.len() < statements.len() {
        return Err(Error::bug("a statement is not at its place"));
    }
    starts.push(text.len());
    let parsed = |(statement, span): (&Located<Statement>, &[usize])| ParsedStatement {
        sql: text[span[0]..span[1]].trim_end().into(),
        line: statement.place.line,
        column: statement.place.column,
        verb: (!statement.only_reads()).then(|| statement.verb()),
        only_reads: statement.only_reads(),
        can_explain: statement.can_be_explained(),
    };
    Ok(Parsed { statements: statements.iter().zip(starts.windows(2)).map(parsed).collect() })
}

/// Split a text into statements, and run none
#[utoipa::path(post, path = "/api/v1/parse", request_body = ParseRequest, responses(
    (status = OK, description = "Its syntax is sound, as far as it is not a query's", body = Parsed),
))]
pub async fn parse(State(service): App, Extension(role): Extension<Role>, body: Body) -> Reply<Response> {
    let ParseRequest { sql } = read_json(body, BODY_BYTES, EXAMPLE).await?;
    service.work(role, move |_| json(&split(&sql)?)).await
}
