//! The grammar of the statements that operate a flow or a plugin: `ALTER`, `REPLAY`, `DISCARD`, `PURGE` and `TRACE`.

use sqlparser::tokenizer::Token;
use weir_core::{Error, Located, Options, Result};

use crate::cursor::Cursor;
use crate::parser::{assigned, clause_values, with};
use crate::{Alteration, Clause, KeyOf, Kind, PluginAlteration, Statement, tables};

#[derive(Clone, Copy)]
enum Settable {
    State,
    Source,
    AdvancedConfigs,
    Clause(Clause),
}

const CLAUSES: [Clause; 6] = [
    Clause::Cluster,
    Clause::PerformanceProfile,
    Clause::MinSyncFrequencyMins,
    Clause::Transformations,
    Clause::Validations,
    Clause::QuarantineEnabled,
];

fn dotted_name(cursor: &mut Cursor) -> Result<Located> {
    let mut table = cursor.name("a table's name")?;
    while cursor.eat(&Token::Period) {
        table.value = format!("{}.{}", table.value, cursor.name("a table's name")?.value);
    }
    Ok(table)
}

pub(crate) fn alter(cursor: &mut Cursor) -> Result<Statement> {
    let kinds = [
        ("FLOW", Some(Kind::Flow)),
        ("STREAM CAPTURE", Some(Kind::Flow)),
        ("PLUGIN", None),
        ("MATERIALIZED VIEW", Some(Kind::View)),
        ("VIEW", Some(Kind::View)),
        ("SINK", Some(Kind::Sink)),
        ("TABLE", Some(Kind::Table)),
        ("SOURCE", Some(Kind::Source)),
    ];
    match cursor.choose("kind of object", &kinds)? {
        None => alter_plugin(cursor),
        Some(Kind::Flow) => alter_flow(cursor),
        Some(kind) => tables::alter(cursor, kind),
    }
}

fn alter_flow(cursor: &mut Cursor) -> Result<Statement> {
    let flow = cursor.name("a name")?;
    let one_set = |cursor: &Cursor, fix: &str| {
        Error::new("syntax", "ALTER FLOW takes exactly one SET").at(&cursor.place()).fix(fix)
    };
    if cursor.at_statement_end() {
        return Err(one_set(cursor, "add one, such as SET STATE = PAUSE"));
    }
    let alteration = match cursor
        .choose("alteration", &["SET", "RESTART TABLE", "REBUILD", "CANCEL REBUILD"].map(|it| (it, it)))?
    {
        "RESTART TABLE" => return Ok(Statement::RestartTable { flow, table: dotted_name(cursor)? }),
        "CANCEL REBUILD" => return Ok(Statement::CancelRebuild(flow)),
        "REBUILD" => Alteration::Rebuild(None),
        _ => alteration(cursor)?,
    };
    if *cursor.peek() == Token::Comma || cursor.is_word(0, "SET") || *cursor.peek_at(1) == Token::Eq {
        return Err(one_set(cursor, "give each change a statement of its own"));
    }
    Ok(Statement::Alter(flow, alteration))
}

fn alter_plugin(cursor: &mut Cursor) -> Result<Statement> {
    type Parse = fn(&mut Cursor) -> Result<PluginAlteration>;
    let name = cursor.name("a plugin's name")?;
    let alterations: [(&str, Parse); 3] = [
        ("ROLLBACK", |_| Ok(PluginAlteration::Rollback)),
        ("RELOAD", |_| Ok(PluginAlteration::Reload)),
        ("SET", |cursor| {
            let mut options = Options::default();
            with(cursor, &mut options).map(|()| PluginAlteration::Set(options))
        }),
    ];
    Ok(Statement::AlterPlugin(name, cursor.choose("alteration", &alterations)?(cursor)?))
}

fn alteration(cursor: &mut Cursor) -> Result<Alteration> {
    let own = [
        ("STATE", Settable::State),
        ("SOURCE", Settable::Source),
        ("ADVANCED_CONFIGS", Settable::AdvancedConfigs),
    ];
    let choices = [&own[..], &CLAUSES.map(|clause| (clause.name(), Settable::Clause(clause)))].concat();
    let (place, mut options) = (cursor.place(), Options::default());
    let fixed = Clause::ALL.iter().find(|(name, _)| cursor.is_word(0, name));
    let chosen = cursor.choose("setting", &choices).map_err(|error| match fixed {
        Some((name, _)) => Error::new("syntax", format!("ALTER FLOW cannot set {name}"))
            .at(&place)
            .fix("change it with CREATE OR REPLACE FLOW, or in the project's files"),
        None => error,
    })?;
    Ok(match chosen {
        Settable::State => {
            let states = [
                ("PAUSE", (|| Alteration::Pause) as fn() -> Alteration),
                ("RESUME", || Alteration::Resume),
                ("CLEAN_AND_RESTART", || Alteration::CleanAndRestart),
            ];
            assigned(cursor)?.choose("state", &states)?()
        }
        Settable::Source => {
            let source = assigned(cursor)?;
            if cursor.eat_words("WITH") {
                with(cursor, &mut options)?;
            }
            Alteration::Source(source, options)
        }
        Settable::AdvancedConfigs => {
            cursor.choose("clause", &[("WITH", ())])?;
            with(cursor, &mut options)?;
            Alteration::AdvancedConfigs(options)
        }
        Settable::Clause(clause) => {
            let values = Located { value: clause_values(cursor, clause)?, place };
            if clause.is_list() && cursor.eat_words("WITH") {
                with(cursor, &mut options)?;
                options.allow_only(&["backfill"])?;
            }
            match options.flag("backfill")? {
                Some(true) => Alteration::Rebuild(Some((clause, values))),
                _ => Alteration::Clause(clause, values),
            }
        }
    })
}

fn quarantine(cursor: &mut Cursor) -> Result<Located> {
    cursor.choose("kind of object", &[("QUARANTINE", ())])?;
    cursor.name("a flow's name")
}

pub(crate) fn condition(cursor: &mut Cursor) -> Result<Option<Located>> {
    cursor.eat_words("WHERE").then(|| cursor.raw("a condition", |_| false)).transpose()
}

/// The columns and expressions of a `SET`, if one follows.
pub(crate) fn assignments(cursor: &mut Cursor) -> Result<Vec<(Located, Located)>> {
    let mut set = Vec::new();
    while if set.is_empty() { cursor.eat_words("SET") } else { cursor.eat(&Token::Comma) } {
        let column = cursor.name("a column's name")?;
        cursor.expect(&Token::Eq)?;
        let value = cursor.raw("an expression", |at| *at.peek() == Token::Comma || at.is_word(0, "WHERE"))?;
        set.push((column, value));
    }
    Ok(set)
}

pub(crate) fn replay(cursor: &mut Cursor) -> Result<Statement> {
    Ok(Statement::Replay {
        flow: quarantine(cursor)?,
        set: assignments(cursor)?,
        condition: condition(cursor)?,
    })
}

pub(crate) fn discard(cursor: &mut Cursor) -> Result<Statement> {
    Ok(Statement::Discard { flow: quarantine(cursor)?, condition: condition(cursor)? })
}

pub(crate) fn key_of(cursor: &mut Cursor) -> Result<KeyOf> {
    let (flow, mut key) = (cursor.name("a flow's name")?, Vec::new());
    let table = cursor.eat_words("TABLE").then(|| dotted_name(cursor)).transpose()?;
    cursor.choose("clause", &[("KEY", ())])?;
    cursor.expect(&Token::LParen)?;
    while key.is_empty() || cursor.eat(&Token::Comma) {
        let column = (*cursor.peek_at(1) == Token::Eq).then(|| cursor.name("a column's name")).transpose()?;
        cursor.eat(&Token::Eq);
        if cursor.is_word(0, "NULL") {
            return Err(Error::new("key", "a key is never NULL").at(&cursor.place()));
        }
        // The key's column says what type a value has.
        if matches!(cursor.peek_at(1), Token::SingleQuotedString(_)) {
            cursor.choose("type", &["DATE", "TIMESTAMP", "TIMESTAMPTZ"].map(|name| (name, ())))?;
        }
        key.push((column, cursor.value("a value")?));
    }
    cursor.expect(&Token::RParen)?;
    Ok(KeyOf { flow, table, values: key })
}
