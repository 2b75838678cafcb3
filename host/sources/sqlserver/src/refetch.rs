//! Reads by key the large values that an update may have left out.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::take;
use parking_lot::Mutex;
use weir_core::{Changes, Error, Fetched, Op, Positions, Refetch, Result, Unusable};

use crate::config::{Config, Oversized};
use crate::connection::{Address, CHANGED, Connection, Value as Sent};
use crate::decode::{Moment, Rows};
use crate::keys::{self, Value};
use crate::shape::{Part, Shape};

/// A request takes 2,100 parameters.
const VALUES_A_QUERY: usize = 200;

/// A connection that is opened when first needed.
pub struct Lookup {
    pub config: Arc<Config>,
    pub address: Address,
    pub connection: Mutex<Option<Connection>>,
}

pub struct Refetcher {
    pub lookup: Arc<Lookup>,
    pub sql_name: String,
    /// That of the batch.
    pub shape: Arc<Shape>,
    pub key: Vec<Part>,
}

impl Refetch for Refetcher {
    fn fetch(&self, batch: &RecordBatch, rows: &[usize], column: usize) -> Result<(ArrayRef, Vec<Fetched>)> {
        let mut slot = self.lookup.connection.lock();
        slot.take_if(|connection| connection.is_broken());
        let connection = match &mut *slot {
            Some(open) => open,
            closed => closed.insert(Connection::open(&self.lookup.address, None)?),
        };
        let part = self
            .shape
            .parts
            .iter()
            .find(|part| part.target == column)
            .ok_or_else(|| Error::bug("no such column"))?;
        let mut shape = Shape::new(
            &self.shape.name,
            std::slice::from_ref(&part.column),
            &[],
            |_| Some(&part.column.name),
            &self.lookup.config,
        )?;
        // A value that is too large has been dealt with in the change that wrote it.
        shape.oversized =
            if shape.oversized == Oversized::Null { Oversized::Null } else { Oversized::Quarantine };
        let keyed = Changes::new(
            shape.name.clone(),
            batch.clone(),
            Vec::new(),
            Positions::Log(Vec::new()),
            Vec::new(),
        );
        let (mut values, mut places, nowhere) = (
            Rows::new(&shape, 0),
            vec![None; rows.len()],
            Moment { commit: Default::default(), number: 0, time: 0 },
        );
        for group in
            rows.iter().enumerate().collect::<Vec<_>>().chunks((VALUES_A_QUERY / self.key.len()).max(1))
        {
            let (mut parameters, mut selects) = (Vec::new(), Vec::new());
            for (index, row) in group {
                let key =
                    self.key.iter().map(|part| Value::of(part, &keyed, **row)).collect::<Result<Vec<_>>>()?;
                let condition = keys::equal(&self.key, &key, &mut parameters);
                selects.push(format!(
                    "SELECT {index}, {} FROM {} WHERE {condition}",
                    shape.selected, self.sql_name
                ));
            }
            let found = connection.rows(&selects.join(" UNION ALL "), &parameters, |row| {
                let place =
                    if let Sent::Integer(index) = row.get(0) { places.get_mut(index as usize) } else { None };
                *place.ok_or_else(|| Error::bug("a value that was not asked for"))? =
                    Some(values.len() as u32);
                values.push(row.rest(), Op::Snapshot, nowhere)
            });
            match found {
                // The column has been dropped, and is NULL from now on.
                Err(error) if error.code == CHANGED && !connection.is_broken() => {}
                found => found?,
            }
        }
        let values = values.take()?;
        let fetched = |place: &Option<u32>| match place
            .map(|place| values.flaws.iter().find(|flaw| flaw.row == place as usize))
        {
            None => Fetched::Gone,
            Some(None) => Fetched::Found,
            Some(Some(flaw)) => {
                let text = if let Unusable::Value { text, .. } = &flaw.unusable {
                    text.clone()
                } else {
                    String::new()
                };
                Fetched::Unfit { text, reason: flaw.reason.clone() }
            }
        };
        let fetched = places.iter().map(fetched).collect();
        Ok((take(values.rows.column(0), &arrow::array::UInt32Array::from(places), None)?, fetched))
    }
}
