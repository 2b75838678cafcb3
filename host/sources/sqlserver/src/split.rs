//! One query of a copy, as an executor runs it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tiberius::ColumnData;
use tiberius::time::DateTime;
use weir_core::split::{Executors, Take};
use weir_core::{Error, Result};

use crate::config::Config;
use crate::connection::{Cell, Replica, text_parameter};
use crate::shape::Shape;
use crate::snapshot::{Chunk, Copied, Piece, Pool, Select, connect};

#[derive(Serialize, Deserialize)]
enum Parameter {
    I32(Option<i32>),
    I64(Option<i64>),
    FloatBits(Option<u64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    DateTime(i32, u32),
}

impl Parameter {
    fn of(cell: &Cell) -> Result<Self> {
        Ok(match cell {
            ColumnData::I32(value) => Self::I32(*value),
            ColumnData::I64(value) => Self::I64(*value),
            ColumnData::F64(value) => Self::FloatBits(value.map(f64::to_bits)),
            ColumnData::String(text) => Self::Text(text.as_deref().map(str::to_owned)),
            ColumnData::Binary(bytes) => Self::Bytes(bytes.as_deref().map(<[u8]>::to_vec)),
            ColumnData::DateTime(Some(time)) => Self::DateTime(time.days(), time.seconds_fragments()),
            _ => return Err(Error::bug("a parameter of a copy has an unknown type")),
        })
    }

    fn into_cell(self) -> Cell {
        match self {
            Self::I32(value) => ColumnData::I32(value),
            Self::I64(value) => ColumnData::I64(value),
            Self::FloatBits(bits) => ColumnData::F64(bits.map(f64::from_bits)),
            Self::Text(text) => text.map_or(ColumnData::String(None), |text| text_parameter(&text)),
            Self::Bytes(bytes) => ColumnData::Binary(bytes.map(Into::into)),
            Self::DateTime(days, fragments) => ColumnData::DateTime(Some(DateTime::new(days, fragments))),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Split {
    /// Another may lag behind the changes that the flow has read.
    replica: Replica,
    snapshot_isolation: bool,
    text: String,
    parameters: Vec<Parameter>,
    shape: Shape,
    new_keys: bool,
    batch_rows: usize,
}

impl Split {
    /// Reports the first column in which an oversized value became NULL.
    pub fn read(self, config: &Config, take: Take) -> Result<Option<String>> {
        let mut connection = connect(&config.address()?.of_replica(self.replica), self.snapshot_isolation)?;
        let parameters: Vec<Cell> = self.parameters.into_iter().map(Parameter::into_cell).collect();
        let select =
            Select { text: &self.text, parameters: &parameters, shape: &self.shape, new_keys: self.new_keys };
        select.read(&mut connection, self.batch_rows, take)
    }
}

impl Pool {
    /// As [`Self::read`], with no more connections.
    pub fn read_afar(
        &self,
        executors: &(dyn Executors + 'static),
        chunks: &[Chunk],
        batch_rows: usize,
        mut take: impl FnMut(&Chunk, Piece) -> Result<()>,
    ) -> Result<()> {
        let begin = |select: Select| {
            executors.read::<Option<String>>(&Split {
                replica: self.address.replica(),
                snapshot_isolation: self.snapshot_isolation,
                text: select.text.into(),
                parameters: select.parameters.iter().map(Parameter::of).collect::<Result<_>>()?,
                shape: select.shape.clone(),
                new_keys: select.new_keys,
                batch_rows,
            })
        };
        let (mut waiting, mut begun) = (chunks.iter().flat_map(Chunk::selects), VecDeque::new());
        for chunk in chunks {
            let mut end = Ok(None);
            for _ in chunk.selects() {
                for select in waiting.by_ref().take(self.connections.len() - begun.len()) {
                    begun.push_back(begin(select)?);
                }
                match begun.pop_front().ok_or_else(|| Error::bug("a split vanished"))?.finish() {
                    Ok(haul) => {
                        take(chunk, Piece::Rows(Copied::Afar(haul.batches)))?;
                        end = end.map(|nulled: Option<String>| nulled.or(haul.report));
                    }
                    Err(error) => end = end.and(Err(error)),
                }
            }
            take(chunk, Piece::End(end))?;
        }
        Ok(())
    }
}
