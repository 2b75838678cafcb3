//! A session's requests: batches, remote procedure calls and transactions.

use super::{Fields, values};
use crate::error::{Outcome, fault, unsupported};
use crate::parser::parse_name;
use crate::session::Session;
use crate::statements::programs::{self, Argument};
use crate::statements::run_batch;

const BATCH: u8 = 1;
const CALL: u8 = 3;
const ATTENTION: u8 = 6;

pub fn serve(session: &mut Session) -> Outcome {
    // Each with the declarations of its parameters.
    let mut prepared = Vec::new();
    loop {
        let (kind, message) = session.out.transport.receive()?;
        if kind == ATTENTION {
            session.out.acknowledge_attention()?;
            continue;
        }
        let mut fields = Fields(&message);
        fields.number(4).and_then(|headers| fields.bytes(headers.saturating_sub(4)))?;
        session.variables.clear();
        session.out.in_procedure = kind == CALL;
        let outcome = match kind {
            BATCH => {
                fields.text(fields.0.len() / 2).and_then(|sql| run_batch(session, &record(session, sql)))
            }
            CALL => call(session, &mut fields, &mut prepared),
            _ => transaction(session, &mut fields),
        };
        session.out.finish(outcome)?;
    }
}

fn record(session: &Session, sql: String) -> String {
    session.server.record(&session.application, &session.handle.read().name, &sql);
    sql
}

fn call(session: &mut Session, fields: &mut Fields, prepared: &mut Vec<(String, String)>) -> Outcome {
    let name = match fields.number(2)? {
        0xFFFF => fields.number(2)?.to_string(),
        length => fields.text(length)?,
    };
    let (_options, mut arguments) = (fields.number(2)?, Vec::new());
    while !fields.0.is_empty() {
        let (name, _status) = (fields.number(1).and_then(|length| fields.text(length))?, fields.number(1)?);
        let (kind, value) = values::read(fields)?;
        arguments.push(Argument { name: Some(name).filter(|name| !name.is_empty()), kind, value });
    }
    let text = |at: usize| arguments.get(at).and_then(|it| it.value.text()).unwrap_or_default();
    let ((sql, declarations), skipped) = match name.as_str() {
        "10" | "sp_executesql" => ((text(0), text(1)), 2),
        // sp_prepexec
        "13" => {
            prepared.push((text(2), text(1)));
            session.out.returned = Some(prepared.len() as i32);
            ((text(2), text(1)), 3)
        }
        // sp_execute
        "12" => {
            let known = arguments.first().and_then(|it| prepared.get((it.value.int()? - 1) as usize));
            (known.cloned().ok_or_else(|| fault(8179, "Could not find the prepared statement."))?, 1)
        }
        // sp_unprepare
        "15" => return Ok(()),
        _ => return programs::call(session, &parse_name(&name), &arguments),
    };
    programs::run_with(
        session,
        &record(session, sql),
        &declarations,
        arguments.get(skipped..).unwrap_or_default(),
    )
}

fn transaction(session: &mut Session, fields: &mut Fields) -> Outcome {
    let request = fields.number(2)?;
    match request {
        5 => {}
        7 => session.commit()?,
        8 => session.rollback()?,
        _ => return unsupported(format!("the transaction request {request}")),
    }
    if request == 5
        || fields.number(1).and_then(|name| fields.text(name)).and_then(|_| fields.number(1))? & 1 == 1
    {
        session.begin();
    }
    Ok(())
}
