//! The grammar of Weir's statements. Queries and expressions stay text, for DataFusion.

use sqlparser::tokenizer::Token;
use weir_core::source::Declaration;
use weir_core::{Action, Error, Located, Options, Place, Result, Setting, names};

use crate::columns::column_list;
use crate::cursor::Cursor;
use crate::limits;
use crate::{
    Body, Builtin, Clause, ClusterType, Definition, FlowDefinition, INTAKE_PREFIX, Kind, Logic, RowChange,
    SourceDefinition, StageDefinition, Statement, WhenExists, operations, tables,
};

type Parse = fn(&mut Cursor) -> Result<Statement>;

const MAX_NAME_BYTES: usize = 80;

const KINDS: [(&str, Kind); 12] = [
    ("SOURCE", Kind::Source),
    ("TRANSFORMATION", Kind::Transformation),
    ("VALIDATION", Kind::Validation),
    ("FLOW", Kind::Flow),
    ("STREAM CAPTURE", Kind::Flow),
    ("CLUSTER", Kind::Cluster),
    ("TABLE", Kind::Table),
    ("MATERIALIZED VIEW", Kind::View),
    ("VIEW", Kind::View),
    ("SINK", Kind::Sink),
    ("DATASET", Kind::Dataset),
    ("TAG", Kind::Tag),
];

/// The statements of a text. `file` names the text in errors.
pub fn parse(file: &str, text: &str) -> Result<Vec<Located<Statement>>> {
    parse_beside(file, text, |_| false)
}

/// Whether `text` ends with a `;` that is not within quotes or a comment.
pub fn is_complete(text: &str) -> bool {
    Cursor::new("", text).is_ok_and(|cursor| cursor.ends_with(&Token::SemiColon))
}

/// The same as [`parse`], but a statement whose first words are `foreign` is left to the caller.
pub fn parse_beside(
    file: &str,
    text: &str,
    foreign: impl Fn(&[String]) -> bool,
) -> Result<Vec<Located<Statement>>> {
    limits::check_length(text).map_err(|error| error.within(file))?;
    let cursor = Cursor::new(file, text.trim_start_matches('\u{feff}'))?;
    limits::check_depth(file, cursor.tokens()).and_then(|()| statements(cursor, foreign))
}

/// Without limits, which may have been others when the text was taken.
pub fn parse_stored(text: &str) -> Result<Vec<Located<Statement>>> {
    statements(Cursor::new("catalog", text)?, |_| false)
}

fn statements(mut cursor: Cursor, foreign: impl Fn(&[String]) -> bool) -> Result<Vec<Located<Statement>>> {
    let mut statements = Vec::new();
    loop {
        while cursor.eat(&Token::SemiColon) {}
        if *cursor.peek() == Token::EOF {
            return Ok(statements);
        }
        let place = cursor.place();
        let words = cursor.words(16);
        let value = if foreign(&words) {
            cursor.raw("a statement", |_| false).map(|_| Statement::Foreign(words))?
        } else {
            statement(&mut cursor)?
        };
        statements.push(Located { value, place });
        if !cursor.at_statement_end() {
            return Err(cursor.unexpected("`;`"));
        }
    }
}

fn statement(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.eat_words("EXPLAIN ALTER") {
        return operations::alter(cursor).map(|alter| Statement::Explain(Box::new(alter)));
    }
    if cursor.eat_words("EXPLAIN FLOW") {
        return cursor.name("a flow").map(Statement::ExplainFlow);
    }
    let query_words = ["SELECT", "WITH", "VALUES", "EXPLAIN"];
    if *cursor.peek() == Token::LParen || query_words.iter().any(|word| cursor.is_word(0, word)) {
        return query(cursor);
    }
    let verbs: [(&str, Parse); 18] = [
        ("CREATE", create),
        ("ALTER", operations::alter),
        ("REPLAY", operations::replay),
        ("DISCARD", operations::discard),
        ("PURGE", |cursor| operations::key_of(cursor).map(Statement::Purge)),
        ("TRACE", |cursor| operations::key_of(cursor).map(Statement::Trace)),
        ("INSERT", tables::insert),
        ("UPDATE", tables::update),
        ("DELETE FROM", tables::delete),
        ("FLUSH", |_| Ok(Statement::Flush)),
        ("CANCEL REBUILD", |cursor| tables::object_name(cursor, Kind::View).map(Statement::CancelRebuild)),
        ("TRUNCATE", truncate),
        ("DROP", drop),
        ("DELETE", drop),
        ("SHOW", show),
        ("DESCRIBE", describe),
        ("DESC", describe),
        ("SELECT", query),
    ];
    cursor.choose("statement", &verbs)?(cursor)
}

fn query(cursor: &mut Cursor) -> Result<Statement> {
    cursor.raw("a query", |_| false).map(Statement::Query)
}

fn kind(cursor: &mut Cursor) -> Result<Kind> {
    cursor.choose("kind of object", &KINDS)
}

fn table_name(cursor: &mut Cursor) -> Result<(Option<Located>, Located)> {
    let first = cursor.name("a table's name")?;
    Ok(if cursor.eat(&Token::Period) { (Some(first), cursor.name("a table's name")?) } else { (None, first) })
}

fn journal_name(cursor: &mut Cursor) -> Result<Located> {
    let (database, name) = table_name(cursor)?;
    database.map(|it| it.choose("database of journals", &[("journal", ())])).transpose().map(|_| name)
}

fn truncate(cursor: &mut Cursor) -> Result<Statement> {
    let is_bare = matches!(cursor.peek_at(1), Token::EOF | Token::SemiColon | Token::Period)
        && !cursor.is_word(0, "JOURNAL");
    if is_bare || cursor.choose("kind of object", &[("JOURNAL", false), ("TABLE", true)])? {
        return Ok(Statement::ChangeRows(tables::object_name(cursor, Kind::Table)?, RowChange::Truncate));
    }
    Ok(Statement::ClearJournal { name: journal_name(cursor)?, drops: false, if_exists: false })
}

fn drop(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.eat_words("JOURNAL") {
        let if_exists = cursor.eat_words("IF EXISTS");
        return Ok(Statement::ClearJournal { name: journal_name(cursor)?, drops: true, if_exists });
    }
    if cursor.eat_words("TABLE") {
        let if_exists = cursor.eat_words("IF EXISTS");
        return table_name(cursor).map(|(database, name)| Statement::DropTable { database, name, if_exists });
    }
    if cursor.eat_words("PLUGIN") {
        let if_exists = cursor.eat_words("IF EXISTS");
        return Ok(Statement::DropPlugin { name: cursor.name("a plugin's name")?, if_exists });
    }
    let kind = kind(cursor)?;
    let if_exists = cursor.eat_words("IF EXISTS");
    let name = tables::object_name(cursor, kind)?;
    Ok(Statement::Drop {
        kind,
        name,
        if_exists,
        with_tables: kind == Kind::Flow && cursor.eat_words("WITH TABLES"),
    })
}

fn show(cursor: &mut Cursor) -> Result<Statement> {
    if cursor.eat_words("CREATE") {
        let kind = kind(cursor)?;
        return Ok(Statement::ShowCreate(kind, tables::object_name(cursor, kind)?));
    }
    let lists: [(&str, Parse); 19] = [
        ("SOURCES", |_| Ok(Statement::Show(Kind::Source))),
        ("TRANSFORMATIONS", |_| Ok(Statement::Show(Kind::Transformation))),
        ("VALIDATIONS", |_| Ok(Statement::Show(Kind::Validation))),
        ("FLOWS", |_| Ok(Statement::Show(Kind::Flow))),
        ("FLOW TABLES", |cursor| cursor.name("a flow's name").map(Statement::ShowFlowTables)),
        ("STREAM CAPTURES", |_| Ok(Statement::Show(Kind::Flow))),
        ("STREAM CAPTURE TABLES", |cursor| cursor.name("a flow's name").map(Statement::ShowFlowTables)),
        ("SYNCS FOR", |cursor| cursor.name("a flow's name").map(Statement::ShowSyncs)),
        ("CLUSTERS", |_| Ok(Statement::Show(Kind::Cluster))),
        ("PLUGINS", |_| Ok(Statement::ShowPlugins)),
        ("TABLES", |_| Ok(Statement::ShowTables)),
        ("JOURNALS", |_| Ok(Statement::ShowJournals)),
        ("MATERIALIZED VIEWS", |_| Ok(Statement::Show(Kind::View))),
        ("VIEWS", |_| Ok(Statement::Show(Kind::View))),
        ("SINKS", |_| Ok(Statement::Show(Kind::Sink))),
        ("DATAFLOWS", |_| Ok(Statement::Show(Kind::Flow))),
        ("DATASETS", |_| Ok(Statement::Show(Kind::Dataset))),
        ("TAGS", |_| Ok(Statement::Show(Kind::Tag))),
        ("REBUILDS", |_| Ok(Statement::ShowRebuilds)),
    ];
    cursor.choose("list", &lists)?(cursor)
}

fn describe(cursor: &mut Cursor) -> Result<Statement> {
    let bare_table = matches!(cursor.peek_at(1), Token::EOF | Token::SemiColon | Token::Period);
    if bare_table || cursor.eat_words("TABLE") {
        return table_name(cursor).map(|(database, name)| Statement::DescribeTable { database, name });
    }
    if cursor.eat_words("PLUGIN") {
        return cursor.name("a plugin's name").map(Statement::DescribePlugin);
    }
    let kind = kind(cursor)?;
    Ok(Statement::Describe(kind, tables::object_name(cursor, kind)?))
}

fn create(cursor: &mut Cursor) -> Result<Statement> {
    let replace = cursor.eat_words("OR REPLACE");
    if cursor.is_word(0, "VIEW") {
        let error = Error::new("syntax", "Weir's views are materialized").at(&cursor.place());
        return Err(error.fix("write CREATE MATERIALIZED VIEW"));
    }
    let kind = kind(cursor)?;
    let place = cursor.place();
    let when_exists = match (replace, cursor.eat_words("IF NOT EXISTS")) {
        (false, false) => WhenExists::Fail,
        (true, false) => WhenExists::Replace,
        (false, true) => WhenExists::Keep,
        (true, true) => {
            return Err(Error::new("syntax", "OR REPLACE and IF NOT EXISTS exclude each other").at(&place));
        }
    };
    let (database, name) = tables::qualified_name(cursor, kind)?;
    check_name(kind, &name)?;
    let body = match kind {
        Kind::Cluster => cluster(cursor)?,
        Kind::Source => Body::Source(source(cursor, &name)?),
        Kind::Tag => Body::Tag(labels(cursor, &["key", "value", "description"])?),
        Kind::Dataset => Body::Dataset(labels(cursor, &["domain", "description", "keywords"])?),
        Kind::Flow => Body::Flow(flow(cursor, &name)?),
        Kind::Transformation | Kind::Validation => stage(cursor, kind, &name)?,
        Kind::Table => Body::Table(tables::table(cursor, database)?),
        Kind::View => Body::View(tables::query(cursor, kind, &name)?),
        Kind::Sink => Body::Sink(tables::query(cursor, kind, &name)?),
    };
    Ok(Statement::Create(Definition { name, body }, when_exists))
}

pub fn check_name(kind: Kind, name: &Located) -> Result<()> {
    // These two name no folder.
    let most = if matches!(kind, Kind::Tag | Kind::Dataset) { 400 } else { MAX_NAME_BYTES };
    if name.is_empty()
        || name.strip_prefix(INTAKE_PREFIX).unwrap_or(name).len() > most
        || name.contains(char::is_control)
    {
        let message = format!("a name takes 1 to {most} bytes and no control characters");
        return Err(Error::new("name", message).at(&name.place));
    }
    Ok(())
}

fn labels(cursor: &mut Cursor, known: &[&str]) -> Result<Options> {
    let mut options = Options::default();
    if cursor.eat_words("WITH") {
        with(cursor, &mut options)?;
    }
    options.allow_only(known).map(|()| options)
}

/// Fills a slot that a statement may fill only once.
pub(crate) fn once<T>(slot: &mut Option<T>, value: T, what: &str, place: &Place) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::new("duplicate", format!("{what} is given twice")).at(place)),
    }
}

pub(crate) fn missing(name: &Located, what: &str, example: &str) -> Error {
    Error::new("syntax", format!("`{}` needs {what}", name.value))
        .at(&name.place)
        .fix(format!("add {example}"))
}

pub(crate) fn assigned(cursor: &mut Cursor) -> Result<Located> {
    cursor.expect(&Token::Eq)?;
    cursor.value("a value")
}

fn cluster(cursor: &mut Cursor) -> Result<Body> {
    let (mut kind, mut options) = (None, Options::default());
    let kinds = [ClusterType::Local, ClusterType::Ballista].map(|kind| (kind.name(), kind));
    while !cursor.at_statement_end() {
        let place = cursor.place();
        if cursor.choose("clause", &[("TYPE", true), ("WITH", false)])? {
            once(&mut kind, assigned(cursor)?.choose("type of cluster", &kinds)?, "TYPE", &place)?;
        } else {
            with(cursor, &mut options)?;
        }
    }
    Ok(Body::Cluster(kind.unwrap_or(ClusterType::Local), options))
}

fn source(cursor: &mut Cursor, name: &Located) -> Result<SourceDefinition> {
    let (mut connector, mut list, mut options) = (None, None, Options::default());
    while !cursor.at_statement_end() {
        let place = cursor.place();
        if cursor.eat(&Token::LParen) {
            once(&mut list, column_list(cursor)?, "the column list", &place)?;
        } else if cursor.choose("clause", &[("TYPE", true), ("WITH", false)])? {
            once(&mut connector, assigned(cursor)?, "TYPE", &place)?;
        } else {
            with(cursor, &mut options)?;
        }
    }
    let (columns, key) = list.map_or((None, Vec::new()), |(columns, key)| (Some(columns), key));
    Ok(SourceDefinition {
        connector: connector.ok_or_else(|| {
            missing(name, "a type", "TYPE = 'sqlserver', 'postgres', 'kafka', 'delta' or 'files'")
        })?,
        declaration: Declaration { name: name.clone(), columns, key, options },
    })
}

fn stage(cursor: &mut Cursor, kind: Kind, name: &Located) -> Result<Body> {
    #[derive(Clone, Copy)]
    enum Part {
        ForTables,
        Type,
        With,
        As,
        Check,
        OnViolation,
    }
    let mut parts = vec![("FOR TABLES", Part::ForTables), ("TYPE", Part::Type), ("WITH", Part::With)];
    let example = if kind == Kind::Transformation {
        parts.push(("AS", Part::As));
        "AS SELECT … FROM input, or TYPE = 'PLUGIN'"
    } else {
        parts.extend([("CHECK", Part::Check), ("ON VIOLATION", Part::OnViolation)]);
        "CHECK (…), or TYPE = 'PLUGIN'"
    };
    let (mut for_tables, mut logic, mut action, mut options) = (None, None, None, Options::default());
    while !cursor.at_statement_end() {
        let place = cursor.place();
        match cursor.choose("clause", &parts)? {
            Part::ForTables => once(&mut for_tables, cursor.name("a pattern")?, "FOR TABLES", &place)?,
            Part::With => with(cursor, &mut options)?,
            Part::OnViolation => {
                once(&mut action, cursor.choose("action", &Action::ALL)?, "ON VIOLATION", &place)?
            }
            Part::Type => {
                let builtins = Builtin::of(kind).map(|builtin| (builtin.name(), Some(builtin)));
                let choices: Vec<_> = [("PLUGIN", None)].into_iter().chain(builtins).collect();
                let chosen = assigned(cursor)?.choose(&format!("type of {kind}"), &choices)?;
                once(&mut logic, chosen.map_or(Logic::Plugin, Logic::Builtin), "the logic", &place)?;
            }
            Part::As => {
                let next_statement =
                    |at: &Cursor| at.is_word(0, "CREATE") && matches!(at.peek_at(1), Token::Word(_));
                once(&mut logic, Logic::Sql(cursor.raw("a query", next_statement)?), "the logic", &place)?;
            }
            Part::Check => {
                cursor.expect(&Token::LParen)?;
                once(&mut logic, Logic::Sql(cursor.raw("a condition", |_| false)?), "the logic", &place)?;
                cursor.expect(&Token::RParen)?;
            }
        }
    }
    let logic = logic.ok_or_else(|| missing(name, "its logic", example))?;
    match logic {
        Logic::Sql(_) => options.allow_only(&[])?,
        Logic::Builtin(builtin) => options.allow_only(builtin.options())?,
        Logic::Plugin => options.expect("plugin", "mask_email", &name.place)?,
    }
    let stage = StageDefinition { for_tables, logic, options };
    Ok(match kind {
        Kind::Transformation => Body::Transformation(stage),
        _ => Body::Validation(stage, action.unwrap_or(Action::Quarantine)),
    })
}

fn flow(cursor: &mut Cursor, name: &Located) -> Result<FlowDefinition> {
    let mut parts: Vec<_> = Clause::ALL.iter().map(|(keyword, clause)| (*keyword, Some(*clause))).collect();
    parts.push(("WITH", None));
    let mut flow = FlowDefinition { clauses: Vec::new(), options: Options::default() };
    while !cursor.at_statement_end() {
        let place = cursor.place();
        let Some(clause) = cursor.choose("clause", &parts)? else {
            with(cursor, &mut flow.options)?;
            continue;
        };
        once(&mut flow.place(clause), &place, clause.name(), &place)?;
        flow.set(clause, Located { value: clause_values(cursor, clause)?, place });
        cursor.eat(&Token::Comma);
    }
    flow.value(Clause::Source).ok_or_else(|| missing(name, "a source", "SOURCE = 'name'"))?;
    Ok(flow)
}

pub(crate) fn clause_values(cursor: &mut Cursor, clause: Clause) -> Result<Vec<Located>> {
    cursor.expect(&Token::Eq)?;
    let listed = clause.is_list() && *cursor.peek() == Token::LParen;
    if listed { name_list(cursor) } else { Ok(vec![cursor.value("a value")?]) }
}

pub(crate) fn name_list(cursor: &mut Cursor) -> Result<Vec<Located>> {
    cursor.expect(&Token::LParen)?;
    let mut list = Vec::new();
    while !cursor.eat(&Token::RParen) {
        list.push(cursor.name("a name or `)`")?);
        if !cursor.eat(&Token::Comma) && *cursor.peek() != Token::RParen {
            return Err(cursor.unexpected("`,` or `)`"));
        }
    }
    Ok(list)
}

pub(crate) fn with(cursor: &mut Cursor, options: &mut Options) -> Result<()> {
    let enclosed = cursor.eat(&Token::LParen);
    if enclosed && cursor.eat(&Token::RParen) {
        return Ok(());
    }
    loop {
        let mut key = cursor.name("an option, such as 'name' = 'value'")?;
        while cursor.eat(&Token::Period) {
            key.value = format!("{}.{}", key.value, cursor.name("the rest of the option's name")?.value);
        }
        let value = assigned(cursor)?;
        if options.0.iter().any(|setting| names::same(&setting.key, &key)) {
            return Err(
                Error::new("duplicate", format!("the option '{}' is given twice", key.value)).at(&key.place)
            );
        }
        options.0.push(Setting { key, value });
        if cursor.is_word(1, "SET") || !cursor.eat(&Token::Comma) {
            break;
        }
    }
    if matches!(cursor.peek(), Token::SingleQuotedString(_)) {
        return Err(cursor.unexpected("`,`"));
    }
    if enclosed { cursor.expect(&Token::RParen) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> String {
        match parse("t.sql", text).unwrap().remove(0).value {
            Statement::Create(definition, _) => definition.to_string(),
            _ => panic!("not a definition"),
        }
    }

    #[test]
    fn canonical_text_parses_to_itself() {
        for text in [
            "create source `in box` with (path='it''s/') (\"Größe\" array<struct<a int[]>>, \
             id int8 primary key) type=files",
            "CREATE TRANSFORMATION t FOR TABLES 'a.*' AS SELECT 'é;' AS x -- why\n FROM input -- end",
            "CREATE VALIDATION v ON VIOLATION warn CHECK ((a) > 0)",
            "CREATE FLOW f WITH 'source.table' = 'a.b' VALIDATIONS = () SOURCE = s RECORD_KEY_FIELDS = \
             ('a', \"b\")",
        ] {
            let first = canonical(text);
            assert_eq!(canonical(&first), first);
        }
        assert_eq!(
            canonical("create validation v check (a>0)"),
            "CREATE VALIDATION v CHECK (a>0) ON VIOLATION QUARANTINE"
        );
    }

    #[test]
    fn a_mistake_has_its_place_and_the_nearest_word() {
        let error =
            parse("t.sql", "CREATE FLOW f\n  SOURCE = 's' TABEL_NAME = 't'").err().unwrap().to_string();
        assert!(error.starts_with("t.sql:2:16:") && error.contains("`TABLE_NAME`"), "{error}");
    }

    #[test]
    fn an_error_never_repeats_a_string() {
        let error = parse("t.sql", "CREATE SOURCE s WITH 'url' 'postgres://u:hunter2@h'").err().unwrap();
        assert!(!error.to_string().contains("hunter2"));
    }
}
