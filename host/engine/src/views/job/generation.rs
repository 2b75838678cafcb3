//! One generation of a view or sink at work: it reads its inputs through its circuit.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use weir_core::{Error, Result, fault, types};
use weir_lake::{Difference, Feed, Scan, Snapshot, Table, TallyStore, read_ahead};
use weir_records::{Columns, convert};
use weir_stages::sql::incremental::{Circuit, Delta, Workspace};

use crate::Project;
use crate::catalog::{Catalog, Entry};
use crate::flow::Context;
use crate::flow::status::Counts;
use crate::views::binding::Location;
use crate::views::plan::{self, Shape};
use crate::views::record::{Build, GenerationRecord};
use crate::views::rejects::{self, Rejects};
use crate::views::sink::{Gathered, Shared, Supplier};

/// The code of the error that an input's columns are no longer those that were planned with.
pub const RESHAPED: &str = "reshaped";
/// The code of the error that ends a sync when its job is to stop.
pub const STOPPED: &str = "stopped";

/// A query planned for its inputs as they are now.
pub struct Planned {
    pub circuit: Circuit,
    pub signature: String,
    pub inputs: Vec<(Location, Snapshot)>,
}

impl Planned {
    pub fn new(project: &Project, catalog: &Catalog, entry: &Entry) -> Result<Self> {
        let inputs =
            entry.origins().iter().map(|it| project.open_input(catalog, it)).collect::<Result<Vec<_>>>()?;
        let shapes: Vec<Shape> =
            inputs.iter().map(|(location, snapshot)| Shape::of(location, snapshot)).collect();
        let circuit = project.fitted_circuit(catalog, entry, &shapes)?;
        Ok(Self { signature: plan::signature(catalog, entry, &circuit)?, circuit, inputs })
    }
}

type Inputs = Vec<(Location, Feed)>;

pub struct Running {
    circuit: Circuit,
    inputs: Inputs,
}

pub struct Generation {
    pub record: GenerationRecord,
    pub tally: Arc<TallyStore>,
    /// Of a sink.
    pub supplier: Option<Supplier>,
    /// `None` while it cannot go on.
    pub running: Option<Running>,
    /// Of a view that is being built.
    pub branch: Option<Table>,
}

/// Where a generation's rows go.
pub struct Outlet<'a> {
    pub context: &'a Context,
    /// The table and the quarantine, if the generation is in force.
    pub live: Option<(Shared<'a>, &'a mut Rejects)>,
    pub writes: &'a mut u64,
    /// The columns that must not be NULL.
    pub required: &'a [String],
    pub counts: Counts,
}

/// What an input has gained and lost, and when, in milliseconds.
pub struct News(Vec<Option<Difference>>, pub i64);

impl Running {
    /// At the inputs' present versions.
    pub fn new(Planned { circuit, inputs, .. }: Planned) -> Result<Self> {
        let inputs = inputs.into_iter().map(|(location, snapshot)| Ok((location, Feed::new(snapshot)?)));
        Ok(Self { circuit, inputs: inputs.collect::<Result<_>>()? })
    }

    pub fn resume(Planned { circuit, inputs, .. }: Planned, record: &GenerationRecord) -> Result<Self> {
        let feed = |((location, now), point): ((Location, Snapshot), _)| {
            let is_there = now.point().as_ref() == Some(point);
            Ok((location.clone(), if is_there { Feed::new(now) } else { Feed::at(location.store, point) }?))
        };
        Ok(Self { circuit, inputs: inputs.into_iter().zip(&record.points).map(feed).collect::<Result<_>>()? })
    }

    pub fn points(&self) -> Vec<weir_lake::Point> {
        self.inputs.iter().filter_map(|(_, feed)| feed.snapshot().point()).collect()
    }

    pub fn rows(&self) -> u64 {
        self.inputs.iter().map(|(_, feed)| feed.snapshot().rows()).sum()
    }

    /// Moves on to the inputs' newest versions. `None` if they have none.
    pub fn advance(&mut self) -> Result<Option<News>> {
        let mut news = News(Vec::new(), 0);
        for ((location, feed), planned) in self.inputs.iter_mut().zip(&self.circuit.inputs) {
            let difference = feed.advance(usize::MAX)?;
            if let Some(Difference { added, removed }) = &difference {
                let now = Shape::of(location, feed.snapshot()).columns;
                let type_now =
                    |name: &str| types::find(&now, name).map(|column| now.field(column).data_type());
                if !planned.fields().iter().all(|field| type_now(field.name()) == Some(field.data_type())) {
                    return Err(Error::retry(
                        RESHAPED,
                        format!("the columns of {} have changed", location.store.location()),
                    ));
                }
                news.1 =
                    news.1.max(if added.is_empty() && removed.is_empty() { 0 } else { feed.committed_at() });
            }
            news.0.push(difference);
        }
        Ok(news.0.iter().any(Option::is_some).then_some(news))
    }
}

/// A generation's parts while it reads.
struct Pump<'a, 'b> {
    circuit: &'a mut Circuit,
    space: Workspace<'a>,
    output: Output<'a, 'b>,
}

struct Output<'a, 'b> {
    supplier: Option<&'a Supplier>,
    branch: Option<&'a mut Table>,
    gathered: Gathered,
    outlet: &'a mut Outlet<'b>,
}

/// Of `columns`, with the types that the table has.
pub fn as_stored(table: &Snapshot, columns: &Schema) -> SchemaRef {
    let own = |field: &FieldRef| match types::find(table.schema(), field.name()) {
        Some(at) => field.as_ref().clone().with_data_type(table.schema().field(at).data_type().clone()),
        None => field.as_ref().clone(),
    };
    Arc::new(Schema::new(columns.fields().iter().map(own).collect::<Vec<_>>()))
}

/// Rejects the rows that do not fit the `columns` which a source declares.
pub fn as_declared(rows: RecordBatch, weight: i64, columns: &SchemaRef, space: &Workspace) -> Result<Delta> {
    if rows.schema_ref() == columns {
        return Ok(Delta { weights: vec![weight; rows.num_rows()], rows });
    }
    let (converted, flaws) = convert::rows(&Columns::of(columns.clone(), false), &rows)?;
    let mut fits = vec![true; rows.num_rows()];
    for flaw in flaws {
        if std::mem::take(&mut fits[flaw.row]) {
            space.reject(&rows.slice(flaw.row, 1), flaw.reason, weight)?;
        }
    }
    let rows = arrow::compute::filter_record_batch(&converted, &fits.into())?;
    Ok(Delta { weights: vec![weight; rows.num_rows()], rows })
}

/// Rejects the rows that are NULL in a `required` column.
pub fn without_nulls(mut delta: Delta, required: &[String], space: &Workspace) -> Result<Delta> {
    for name in required {
        let Some(nulls) = delta.rows.column_by_name(name).and_then(|it| it.logical_nulls()) else { continue };
        for row in (0..nulls.len()).filter(|&row| nulls.is_null(row)) {
            let reason = format!("`{name}` is NULL, and is part of the table's primary key or NOT NULL");
            space.reject(&delta.rows.slice(row, 1), reason, delta.weights[row])?;
        }
        delta.weights = nulls.valid_indices().map(|row| delta.weights[row]).collect();
        delta.rows =
            arrow::compute::filter_record_batch(&delta.rows, &BooleanArray::new(nulls.into_inner(), None))?;
    }
    Ok(delta)
}

impl Output<'_, '_> {
    fn take(&mut self, delta: Delta, space: &Workspace) -> Result<()> {
        let delta = without_nulls(delta, self.outlet.required, space)?;
        self.outlet.counts.written += delta.weights.iter().map(|weight| weight.unsigned_abs()).sum::<u64>();
        let table = self.outlet.live.as_mut().map(|(shared, _)| &mut *shared.table);
        match self.supplier {
            Some(supplier) => supplier.take(&delta, self.outlet.writes, &mut self.gathered, table)?,
            None => table
                .or(self.branch.as_deref_mut())
                .map_or(Ok(()), |it| it.adjust(&delta.rows, &delta.weights))?,
        }
        if self.gathered.bytes > space.memory { self.settle() } else { Ok(()) }?;
        self.pass_rejected(space)
    }

    fn settle(&mut self) -> Result<()> {
        let shared = self.outlet.live.as_mut().map(|(shared, _)| shared);
        self.supplier.map_or(Ok(()), |supplier| supplier.settle(&mut self.gathered, shared))
    }

    fn pass_rejected(&mut self, space: &Workspace) -> Result<()> {
        let rejected = space.rejected.take();
        self.outlet.counts.quarantined += rejected.iter().map(|it| it.weight.max(0) as u64).sum::<u64>();
        rejects::remember(space.tally, &rejected)?;
        self.outlet.live.as_mut().map_or(Ok(()), |(_, rejects)| rejects.add(rejected))
    }
}

impl Pump<'_, '_> {
    /// Gives the number of scans that it has read, which is all unless the `deadline` came first.
    fn read(
        &mut self,
        (input, table): (usize, &Snapshot),
        scans: &[Scan],
        weight: i64,
        deadline: Option<Instant>,
    ) -> Result<usize> {
        let Self { circuit, space, output } = self;
        let (context, columns, mut done) = (output.outlet.context, circuit.inputs[input].clone(), 0);
        read_ahead(scans, &as_stored(table, &columns), context.cluster.pool.threads(), |rows| {
            let Some(rows) = rows else {
                done += 1;
                return Ok(
                    deadline.is_none_or(|deadline| Instant::now() < deadline && !context.is_stopping())
                );
            };
            if context.is_stopping() && deadline.is_none() {
                return Err(Error::retry(STOPPED, "it was stopped"));
            }
            output.outlet.counts.read += rows.num_rows() as u64;
            let delta = as_declared(rows, weight, &columns, space)?;
            circuit.push(input, &delta, space, &mut |delta| output.take(delta, space))?;
            output.pass_rejected(space).map(|()| true)
        })?;
        Ok(done)
    }

    fn finish(self) -> Result<()> {
        let Self { circuit, space, mut output } = self;
        circuit.flush(&space, &mut |delta| output.take(delta, &space))?;
        output.pass_rejected(&space)?;
        output.settle()
    }
}

impl Generation {
    fn pump<'a, 'b>(
        &'a mut self,
        outlet: &'a mut Outlet<'b>,
    ) -> Result<(Pump<'a, 'b>, &'a Inputs, Option<&'a mut Build>)> {
        let Running { circuit, inputs } =
            self.running.as_mut().ok_or_else(|| Error::bug("it is not running"))?;
        let memory = outlet.context.cluster.buffer_bytes() / 4;
        let space = Workspace { tally: &*self.tally, memory, rejected: RefCell::default() };
        let (supplier, branch) = (self.supplier.as_ref(), self.branch.as_mut());
        let output = Output { supplier, branch, gathered: Gathered::default(), outlet };
        Ok((Pump { circuit, space, output }, inputs, self.record.build.as_mut()))
    }

    /// Reads on in the inputs as they were when it began, file by file, until the `deadline`. Says whether it is through.
    pub fn load(&mut self, outlet: &mut Outlet, deadline: Instant) -> Result<bool> {
        let (mut pump, inputs, build) = self.pump(outlet)?;
        let build = build.ok_or_else(|| Error::bug("it is built already"))?;
        while let Some((_, feed)) = inputs.get(build.inputs) {
            let scans = feed.snapshot().scans()?;
            build.files +=
                pump.read((build.inputs, feed.snapshot()), &scans[build.files..], 1, Some(deadline))?;
            if build.files < scans.len() {
                break;
            }
            (build.inputs, build.files) = (build.inputs + 1, 0);
        }
        build.rows += pump.output.outlet.counts.read;
        pump.finish()?;
        fault::point("view-loading").map(|()| build.inputs == inputs.len())
    }

    /// Rows come before others go, so that no count is ever below zero.
    pub fn apply(&mut self, News(differences, _): News, outlet: &mut Outlet) -> Result<()> {
        let (mut pump, inputs, _) = self.pump(outlet)?;
        let changed = || {
            differences
                .iter()
                .enumerate()
                .filter_map(|(input, it)| Some(((input, inputs[input].1.snapshot()), it.as_ref()?)))
        };
        changed().try_for_each(|(input, it)| pump.read(input, &it.added, 1, None).map(drop))?;
        changed().try_for_each(|(input, it)| pump.read(input, &it.removed, -1, None).map(drop))?;
        pump.finish()
    }

    /// Makes its state durable, for the checkpoint that takes its record.
    pub fn prepare(&mut self) -> Result<GenerationRecord> {
        self.record.state = self.tally.prepare()?;
        self.running.iter().for_each(|running| self.record.points = running.points());
        if let Some((branch, build)) = self.branch.as_mut().zip(self.record.build.as_mut()) {
            (build.standing.pending, build.standing.branch) =
                (branch.prepare()?, branch.branch().map(str::to_owned));
        }
        Ok(self.record.clone())
    }
}
