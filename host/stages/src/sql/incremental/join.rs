//! Inner and outer equi-joins.
//!
//! The state has each side's rows by key. Of an outer side it also has the number of pairs that each row
//! is in; while that is none, the row is in the result beside NULLs.

use arrow::array::{Array, ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use weir_core::tally::Entries;
use weir_core::{Error, Result};

use super::codec::{self, Codec, Encoded};
use super::{BATCH_ROWS, Delta, Emit, Program, Tag, Workspace};

pub struct Side {
    pub rows: Tag,
    /// Only an outer side has this.
    pub pairs: Option<Tag>,
    pub columns: SchemaRef,
    pub codec: Codec,
}

/// Each input has the columns of its side, then those of the key.
pub struct Join {
    pub sides: [Side; 2],
    pub keys: Codec,
    pub nulls_match: bool,
    /// What the `ON` asks beside equal keys.
    pub condition: Option<Program>,
    pub output: SchemaRef,
}

/// A stored row of the other side.
struct Partner {
    /// A changed row that has its key.
    key_of: usize,
    row: Vec<u8>,
    weight: i64,
}

/// One batch of one side's changes at work.
struct Probe<'a> {
    join: &'a Join,
    side: usize,
    space: &'a Workspace<'a>,
    columns: &'a [ArrayRef],
    keys: &'a Encoded,
    weights: &'a [i64],
    partners: Vec<Partner>,
    /// Candidates that are yet to be emitted: a changed row and a partner.
    pairs: Vec<(u32, u32)>,
    /// For each changed row, the weights of its pairs.
    paired: Vec<i64>,
}

impl Join {
    pub fn add(
        &self,
        side: usize,
        Delta { rows, weights }: &Delta,
        space: &Workspace,
        emit: Emit,
    ) -> Result<()> {
        let (own, other) = (&self.sides[side], &self.sides[1 - side]);
        let (columns, key_columns) = rows.columns().split_at(own.columns.fields().len());
        let (keys, encoded) = (self.keys.encode_keys(key_columns)?, own.codec.encode(columns)?);
        let nulls: Vec<_> =
            key_columns.iter().filter(|_| !self.nulls_match).filter_map(Array::logical_nulls).collect();
        let mut keyed: Vec<usize> =
            (0..weights.len()).filter(|&row| nulls.iter().all(|it| it.is_valid(row))).collect();
        // Pairs that come are emitted before those that go, as the operators above need.
        keyed.sort_by_key(|&row| (keys.row(row), weights[row] < 0));

        let (partners, pairs, paired) = (Vec::new(), Vec::new(), vec![0; weights.len()]);
        let mut probe =
            Probe { join: self, side, space, columns, keys: &keys, weights, partners, pairs, paired };
        let (mut stored, mut prefix) = (space.tally.cursor(), Vec::new());
        for same in keyed.chunk_by(|&a, &b| keys.row(a) == keys.row(b)) {
            prefix.clear();
            prefix.extend(other.rows.iter().chain(keys.row(same[0])));
            stored.scan(&prefix, &[], &mut |row, weight| {
                probe.pairs.extend(same.iter().map(|&own| (own as u32, probe.partners.len() as u32)));
                probe.partners.push(Partner { key_of: same[0], row: row.to_vec(), weight });
                if probe.pairs.len() >= BATCH_ROWS { probe.emit_pairs(emit) } else { Ok(()) }.map(|()| true)
            })?;
        }
        probe.emit_pairs(emit)?;

        let mut entries = Entries::default();
        for row in keyed {
            entries.push(&[&own.rows, keys.row(row), encoded.row(row)], weights[row]);
            own.pairs
                .iter()
                .for_each(|tag| entries.push(&[tag, keys.row(row), encoded.row(row)], probe.paired[row]));
        }
        space.tally.add(entries)?;
        if own.pairs.is_none() {
            return Ok(());
        }
        let alone: UInt32Array =
            (0..weights.len() as u32).filter(|&row| probe.paired[row as usize] == 0).collect();
        let weights = alone.values().iter().map(|&row| weights[row as usize]).collect();
        self.emit_alone(side, take_all(columns, &alone)?, weights, emit)
    }

    fn delta(
        &self,
        side: usize,
        own: Vec<ArrayRef>,
        other: Vec<ArrayRef>,
        weights: Vec<i64>,
    ) -> Result<Delta> {
        let columns = if side == 0 { [own, other] } else { [other, own] };
        Ok(Delta { rows: codec::batch(&self.output, columns.concat(), weights.len())?, weights })
    }

    fn emit_alone(&self, side: usize, columns: Vec<ArrayRef>, weights: Vec<i64>, emit: Emit) -> Result<()> {
        let others = self.sides[1 - side].columns.fields().iter();
        let nulls = others.map(|field| new_null_array(field.data_type(), weights.len())).collect();
        if weights.is_empty() { Ok(()) } else { emit(self.delta(side, columns, nulls, weights)?) }
    }
}

fn take_all(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| Ok(take(column, rows, None)?)).collect()
}

impl Probe<'_> {
    fn emit_pairs(&mut self, emit: Emit) -> Result<()> {
        let (partners, mut pairs) = (std::mem::take(&mut self.partners), std::mem::take(&mut self.pairs));
        if pairs.is_empty() {
            return Ok(());
        }
        let (join, other) = (self.join, &self.join.sides[1 - self.side]);
        let decoded = other.codec.decode_as(&other.columns, partners.iter().map(|it| &it.row[..]))?;
        let weight = |&(own, partner): &(u32, u32)| {
            let product = self.weights[own as usize].checked_mul(partners[partner as usize].weight);
            product.ok_or_else(|| Error::new("limit", "a join gives more than 2^63 copies of a row"))
        };
        let mut delta = join.delta(
            self.side,
            take_all(self.columns, &pairs.iter().map(|pair| pair.0).collect())?,
            take_all(decoded.columns(), &pairs.iter().map(|pair| pair.1).collect())?,
            pairs.iter().map(weight).collect::<Result<_>>()?,
        )?;
        if let Some(condition) = &join.condition {
            let kept;
            (delta, kept) = self.space.run(condition, &delta)?;
            pairs = kept.iter().map(|&pair| pairs[pair as usize]).collect();
        }
        let mut gained = vec![0; partners.len()];
        for (&(own, partner), weight) in pairs.iter().zip(&delta.weights) {
            self.paired[own as usize] += weight;
            gained[partner as usize] += weight;
        }
        if !pairs.is_empty() {
            emit(delta)?;
        }
        let Some(tag) = &other.pairs else { return Ok(()) };
        let (mut stored, mut entries) = (self.space.tally.cursor(), Entries::default());
        let (mut turned, mut weights) = (Vec::new(), Vec::new());
        for (index, (partner, &gain)) in partners.iter().zip(&gained).enumerate().filter(|it| *it.1.1 != 0) {
            let key = [tag, self.keys.row(partner.key_of), &partner.row].concat();
            let before = stored.weight(&key)?;
            entries.push(&[&key], gain);
            if before == 0 || before + gain == 0 {
                turned.push(index as u32);
                weights.push(if before == 0 { -partner.weight } else { partner.weight });
            }
        }
        self.space.tally.add(entries)?;
        join.emit_alone(1 - self.side, take_all(decoded.columns(), &turned.into())?, weights, emit)
    }
}
