//! The work of each kind of task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_core::packet::{Pack, Reader, Writer};
use weir_core::split::SPLIT_BYTES;
use weir_core::{Changes, Result, fault};
use weir_lake::{Packer, Parcel, StateStore, Store, Write};

use crate::flow::crew::cipher::Cipher;
use crate::flow::crew::task::{
    Directions, Input, Outcome, Output, Read, ReadBatch, ReadTable, Task, Written,
};
use crate::flow::journal::rows;
use crate::flow::planner::Route;
use crate::flow::{Flow, destination};

/// One run of a flow, on an executor.
pub struct Hand {
    pub flow: Flow,
    pub state: StateStore,
    pub lake: Store,
    pub staged: Store,
    pub cipher: Arc<Cipher>,
    pub routes: Mutex<Vec<Arc<Route>>>,
}

pub struct Done {
    pub kind: &'static str,
    pub rows: usize,
    /// Without that of planning.
    pub time: Duration,
    /// What it has written to tables.
    pub parcels: Vec<Parcel>,
}

type Stream<'a> = Box<dyn Iterator<Item = Result<Vec<Changes>>> + 'a>;

impl Hand {
    pub fn run(&self, task: &mut Reader, answer: &mut Writer) -> Result<Done> {
        let mut began = Instant::now();
        let (kind, rows, parcels) = match task.json()? {
            Task::Read(split) => {
                let read = self.read(split)?;
                answer.json(&read)?;
                ("read", read.batches.iter().map(|it| it.rows).sum(), Vec::new())
            }
            Task::Stages(all) => {
                let batches = Vec::<Changes>::unpack(task)?;
                let rows = batches.iter().map(Changes::len).sum();
                let begin = |(directions, changes)| self.route(directions)?.begin(self.flow.hasher, changes);
                all.into_iter().zip(batches).map(begin).collect::<Result<Vec<_>>>()?.pack(answer)?;
                ("stages", rows, Vec::new())
            }
            Task::Apply(task) => {
                let kind = if matches!(task.input, Input::Journal(..)) { "replay" } else { "apply" };
                let route = self.route(task.directions)?;
                began = Instant::now();
                let (outcomes, rows) = self.apply(&route, self.changes(&route, task.input)?, task.output)?;
                fault::point("task-written")?;
                outcomes.pack(answer)?;
                let parcels = outcomes.into_iter().flat_map(|outcome| match outcome {
                    Outcome::Written(it) => it.journal.into_iter().chain(it.table).collect(),
                    Outcome::Begun(_) => Vec::new(),
                });
                (kind, rows, parcels.collect())
            }
            Task::Rewrite(rewrite) => {
                let parcel = rewrite.run(&self.lake, self.flow.hasher)?;
                parcel.pack(answer)?;
                ("rewrite", parcel.rows() as usize, vec![parcel])
            }
        };
        Ok(Done { kind, rows, time: began.elapsed(), parcels })
    }

    fn route(
        &self,
        Directions { source, destination, key, mutable, shape }: Directions,
    ) -> Result<Arc<Route>> {
        let mut routes = self.routes.lock();
        if let Some(route) =
            routes.iter().rfind(|it| it.source == source && it.plan.is_some() == shape.is_some())
        {
            return Ok(route.clone());
        }
        let plan = shape.map(|shape| self.flow.plan(&source, [&shape].into_iter(), Some(&self.state)));
        let plan = plan.transpose().map_err(|error| error.of_table(source.name.clone()))?.map(Arc::new);
        let route = Arc::new(Route { source, destination, key, mutable, plan });
        routes.push(route.clone());
        Ok(route)
    }

    /// Each batch is sealed by itself, so that tasks can share a file.
    fn read(&self, split: serde_json::Value) -> Result<Read> {
        let name = || uuid::Uuid::new_v4().simple().to_string();
        let (mut read, mut file, mut bytes) = (Read::default(), name(), Vec::new());
        let report = self.flow.source.read_split(split, &mut |changes| {
            if changes.is_empty() {
                return Ok(());
            }
            if bytes.len() >= SPLIT_BYTES as usize {
                self.staged.put(&std::mem::replace(&mut file, name()), std::mem::take(&mut bytes))?;
            }
            let (mut packet, start) = (Writer::default(), bytes.len() as u64);
            changes.pack(&mut packet)?;
            bytes.extend(self.cipher.seal(format!("{file} {start}").as_bytes(), &packet.0)?);
            let table = ReadTable(changes.table.clone(), changes.rows.schema());
            if read.tables.last() != Some(&table) {
                read.tables.push(table);
            }
            let (table, range) = (read.tables.len() - 1, start..bytes.len() as u64);
            read.batches.push(ReadBatch {
                table,
                rows: changes.len(),
                bytes: packet.0.len(),
                file: file.clone(),
                range,
            });
            Ok(())
        })?;
        if !bytes.is_empty() {
            self.staged.put(&file, bytes)?;
        }
        Ok(Read { report, ..read })
    }

    fn changes<'a>(&'a self, route: &'a Route, input: Input) -> Result<Stream<'a>> {
        let (file, batches) = match input {
            Input::Staged(file, batches) => (file, batches),
            Input::Journal(excerpt, schema, settled) => {
                let decode = move |batch: Result<_>| {
                    rows::decode(&settled.apply(batch?)?, &route.source.name, &route.source.schema)
                };
                return Ok(Box::new(excerpt.read(&self.lake, schema)?.map(decode)));
            }
        };
        let first = batches.first().map_or(0, |it| it.0.start);
        let bytes = self.staged.get_range(&file, first..batches.last().map_or(0, |it| it.0.end))?;
        Ok(Box::new(batches.into_iter().map(move |(range, numbering)| {
            let sealed =
                bytes.get((range.start - first) as usize..(range.end - first) as usize).unwrap_or_default();
            let packet = self.cipher.open(format!("{file} {}", range.start).as_bytes(), sealed.into())?;
            let mut changes = Changes::unpack(&mut Reader(&packet))?;
            numbering.into_iter().for_each(|numbering| numbering.apply(&mut changes));
            Ok(vec![changes])
        })))
    }

    /// Also gives the number of the changes.
    fn apply(&self, route: &Route, input: Stream, output: Option<Output>) -> Result<(Vec<Outcome>, usize)> {
        let (writes, schema) = (output.is_some(), rows::schema(&route.source.schema));
        let Output { table, journal } = output.unwrap_or(Output { table: None, journal: None });
        let (first, packer) =
            (journal.as_ref().map_or(0, |it| it.1), |blueprint| Packer::new(&self.lake, blueprint));
        let mut packers = [journal.map(|it| packer(it.0)), table.map(packer)];
        let end = |written: Option<Written>, packers: &mut [Option<Packer>; 2]| {
            let [journal, table] =
                packers.each_mut().map(|it| it.as_mut().map_or(Ok(Vec::new()), Packer::take));
            let (journal, table) = (journal?, table?);
            Ok::<_, weir_core::Error>(written.map(|it| Outcome::Written(Written { journal, table, ..it })))
        };
        let (mut outcomes, mut written, mut next) = (Vec::new(), None::<Written>, first);
        for batches in input {
            for changes in batches?.into_iter().filter(|it| !it.is_empty()) {
                let sequence = next;
                next += changes.len() as i64;
                // Only the flow's process can empty a table, or look up what an update has left out.
                if !writes || changes.marker().is_some() || !changes.unchanged.is_empty() {
                    outcomes.extend(end(written.take(), &mut packers)?);
                    outcomes.push(Outcome::Begun(route.begin(self.flow.hasher, changes)?.into()));
                    continue;
                }
                let begun =
                    || Written { sequences: sequence..next, since: changes.times[0], ..Written::default() };
                let (written, [journal, table]) = (written.get_or_insert_with(begun), &mut packers);
                written.sequences.end = next;
                if let Some(journal) = journal {
                    journal.write(Write::append(rows::encode(&changes, None, sequence, &schema)?))?;
                }
                if let Some((plan, table)) = route.plan.as_ref().zip(table.as_mut()) {
                    let mut work = route.begin(self.flow.hasher, changes)?;
                    written.counts +=
                        destination::pack(plan, &mut work, table).map_err(|it| plan.blame(it))?;
                    written.remains.push(work.into_remains(plan.follows_keys())?);
                }
            }
        }
        outcomes.extend(end(written, &mut packers)?);
        Ok((outcomes, (next - first) as usize))
    }
}
