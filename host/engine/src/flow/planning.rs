//! Makes the plan for one source table from a flow's definition.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use weir_core::source::SourceTable;
use weir_core::{Error, Key, KeyHasher, Located, Metadata, Result, State, types};
use weir_dms::mappings::Mapped;
use weir_lake::{Layout, Profile, StateStore};
use weir_stages::{Dedup, Hidden, Logic, Pipeline, StageSpec};

use super::lookups::FlowScope;
use super::plan::{Plan, RecordKey};
use super::settings::{DedupPolicy, Tuning};
use super::shape::Shape;
use super::{Flow, files, mapped, versions};

/// Gives the state of a stage, for a plan that is to run.
type States<'a> = &'a dyn Fn(&str) -> Option<Arc<dyn State>>;

/// The columns by which rows are likely to be looked up: the `named` ones, or else all that could be.
fn lookup_columns(named: Vec<String>, output: &Schema) -> Vec<String> {
    let could =
        output.fields().iter().filter(|it| it.data_type().is_integer() || *it.data_type() == DataType::Utf8);
    if named.is_empty() { could.map(|field| field.name().clone()).collect() } else { named }
}

fn names_of(schema: &Schema, columns: &[usize]) -> Vec<String> {
    columns.iter().map(|&column| schema.field(column).name().clone()).collect()
}

impl Flow {
    /// `known` are the shapes of the tables that the flow has written. A plan without `state` is
    /// only for checking.
    pub fn plan<'a>(
        &self,
        table: &SourceTable,
        known: impl Iterator<Item = &'a Shape>,
        state: Option<&StateStore>,
    ) -> Result<Plan> {
        let (settings, destination) = (&self.settings, self.settings.destination(table)?);
        let mut known =
            known.filter(|shape| !(shape.gives_way_to(table) && shape.destination == destination));
        let known = known.find(|shape| {
            (shape.source_table == table.name && !shape.vacant) || shape.destination == destination
        });
        let identity = known.map_or(&table.name, Shape::identity).clone();
        let state = |owner: &str| state.map(|state| state.namespace(&format!("{owner}/{identity}")));
        let given = self.given_key(table)?;
        let wanted = if given.is_empty() {
            table.key.clone()
        } else {
            given.iter().map(|it| it.value.clone()).collect()
        };
        let mapped = self.mapped(table, &wanted)?;
        let (key, mut pipeline) = self.key_and_pipeline(table, (&given, &wanted), &mapped, &state)?;
        if let RecordKey::Output(columns) = &key {
            pipeline.made_key = Some((columns.clone(), self.hasher));
        }
        let output = &pipeline.output;
        let key_names = match &key {
            RecordKey::None => Vec::new(),
            RecordKey::Source(columns) => names_of(&table.schema, columns),
            RecordKey::Output(columns) => names_of(output, columns),
        };
        let deduplicates = !matches!(settings.dedup, DedupPolicy::None);
        let mutable = settings.mutable.unwrap_or(!key_names.is_empty() && !deduplicates);
        self.check_mode(table, mutable, &key_names)?;
        settings.check_tuning(mutable)?;
        let mut mapping = self.mapping(&mapped, table, mutable, &FlowScope { flow: self, is_check: true })?;
        mapping.state = state("mappings");
        let flagged = mapping.flags.iter().flat_map(|flags| flags.output.fields());
        if let Some(field) = flagged
            .into_iter()
            .find(|it| settings.soft_deletes || !output.fields().iter().any(|own| own == *it))
        {
            let message = format!(
                "a delete sets `{}` in its row, so the table must have it as its rule makes it",
                field.name()
            );
            return Err(Error::new("mode", message)
                .at(&self.name.place)
                .fix("pass it on in each transformation, without 'flow.softDeletes'"));
        }
        let carried = |column: &usize| pipeline.lineage.iter().position(|source| *source == Some(*column));
        let mut stored_key = match &key {
            RecordKey::Source(columns) if mutable => {
                let carried: Option<Vec<usize>> = columns.iter().map(carried).collect();
                let hashed = known.is_some_and(|shape| shape.layout.key == [Key::COLUMN]);
                carried
                    .filter(|_| !hashed)
                    .map_or(vec![Key::COLUMN.into()], |columns| names_of(output, &columns))
            }
            RecordKey::Output(_) if mutable => key_names.clone(),
            _ => Vec::new(),
        };
        if stored_key.len() > 1 && stored_key.iter().any(|name| name == Key::COLUMN) {
            stored_key = vec![Key::COLUMN.into()];
        }
        let stored = self
            .stored_schema(&table.schema, output, mutable, &stored_key)
            .map_err(|error| if table.path.is_some() { error.within(&table.name) } else { error })?;
        // A clause may call a column by the name that it had in the source.
        let column = |name: &Located| {
            let renamed = || carried(&types::find(&table.schema, name)?);
            types::require(&stored, name).or_else(|error| renamed().ok_or(error.at(&name.place)))
        };
        let columns = |names: &[Located], usable: fn(&DataType) -> bool, purpose: &str| {
            let usable = |name: &Located| {
                let data_type = stored.field(column(name)?).data_type();
                let refusal = || {
                    Error::new(
                        "bad-option",
                        format!(
                            "`{}` is {}, which cannot be used to {purpose}",
                            name.value,
                            types::name(data_type)
                        ),
                    )
                };
                if usable(data_type) { column(name) } else { Err(refusal().at(&name.place)) }
            };
            names.iter().map(usable).collect::<Result<Vec<_>>>()
        };
        let partitions = columns(&settings.partitions, weir_lake::can_partition_by, "partition")?;
        let sorting = columns(&settings.sorting, KeyHasher::supports, "sort")?;
        let precombine = columns(settings.precombine.as_slice(), KeyHasher::supports, "precombine")?.pop();
        if let Some(name) = settings.precombine.as_ref().filter(|_| precombine >= Some(output.fields().len()))
        {
            return Err(Error::unknown("column", name, types::column_names(output)).at(&name.place));
        }
        if (0..stored.fields().len()).all(|column| partitions.contains(&column)) {
            return Err(Error::new("bad-option", "a table needs a column that is not a partition key"));
        }
        let (partitions, sorting) = (names_of(&stored, &partitions), names_of(&stored, &sorting));
        let (sorting, profile) = match settings.tuning {
            Tuning::FastestWrite => (Vec::new(), Profile::FastestWrite),
            Tuning::Balanced => (sorting, Profile::Balanced),
            Tuning::FastestRead => {
                let key = match &key {
                    RecordKey::Source(columns) => {
                        names_of(output, &columns.iter().filter_map(carried).collect::<Vec<_>>())
                    }
                    _ => key_names.clone(),
                };
                let profile = Profile::FastestRead(lookup_columns([sorting.clone(), key].concat(), output));
                (sorting, profile)
            }
        };
        let layout = Layout {
            key: stored_key,
            partitions,
            sorting,
            copy_on_write: settings.copy_on_write,
            profile,
            format: settings.format,
        };
        let keyed = matches!(key, RecordKey::Source(_));
        let hidden = self.split(table, keyed).1;
        let dedup = deduplicates
            .then(|| Dedup::new(self.dedup_plugin.as_ref(), settings.dedup_window, output, &hidden))
            .transpose()?;
        let origin = |source: &Option<usize>| Some(table.schema.fields().get((*source)?)?.name().clone());
        let origins =
            types::column_names(output).into_iter().zip(pipeline.lineage.iter().map(origin)).collect();
        let mut plan = Plan {
            flow: self.name.value.clone(),
            distinct_like_source: keyed
                && !table.key.is_empty()
                && table.key.iter().all(|name| key_names.contains(name)),
            shape: Shape {
                source_table: table.name.clone(),
                destination,
                mutable,
                key: key_names,
                soft_deletes: settings.soft_deletes,
                layout,
                origins,
                stay: table.stay,
                former: known.map(|shape| shape.former.clone()).unwrap_or_default(),
                vacant: false,
                key_lost: false,
                yields: false,
                flags_deletes: mapping.flags.is_some(),
                knows_members: mapping.has_crossings() && keyed && settings.snapshot,
            },
            source: table.clone(),
            dedup_state: self.dedup_policy().and_then(|policy| state(&format!("dedup/{policy}"))),
            streaks: state(&format!("streaks/{}", self.fingerprint)),
            has_changes: self.source.has_changes(),
            key,
            pipeline,
            mapping,
            dedup,
            precombine,
            stored,
            hasher: self.hasher,
        };
        plan.shape.key_lost = plan.shape.key_carriers().is_empty();
        if let Some(known) = known {
            plan.refuse_other_shape(known)?;
            plan.shape.remember_origins(known);
        }
        Ok(plan)
    }

    pub fn dedup_policy(&self) -> Option<&str> {
        let policy = self.dedup_plugin.as_ref().map_or("drop", |spec| &spec.plugin.name);
        (!matches!(self.settings.dedup, DedupPolicy::None)).then_some(policy)
    }

    /// The columns of a table's rows, and those about its messages.
    pub fn split(&self, table: &SourceTable, keyed: bool) -> (SchemaRef, Hidden) {
        let fields = table.schema.fields();
        let is_hidden = |field: &&Arc<Field>| self.is_hidden(field.name());
        let (own, hidden) = fields.split_at(fields.len() - fields.iter().rev().take_while(is_hidden).count());
        let of_source = hidden.iter().map(|field| field.as_ref().clone()).collect();
        (Arc::new(Schema::new(own)), Hidden { keyed, of_source })
    }

    fn pipeline(&self, table: &SourceTable, keyed: bool, mapped: &Mapped, state: States) -> Result<Pipeline> {
        // A pattern may leave out the database, or the schema too.
        let spellings = table.path.iter().flat_map(|path| (0..3).map(|skipped| path[skipped..].join(".")));
        let spellings: Vec<String> = spellings.chain([table.name.to_string()]).collect();
        let of_rules = |sql: &String| StageSpec {
            name: mapped::STAGE.into(),
            logic: Logic::Query(self.generated(sql)),
            state: None,
        };
        let (mut transformations, mut validations) =
            (Vec::from_iter(mapped.query.iter().map(of_rules)), Vec::new());
        for stage in &self.stages {
            if stage
                .for_tables
                .as_ref()
                .is_some_and(|pattern| !spellings.iter().any(|name| pattern.is_match(name)))
            {
                continue;
            }
            let role = if stage.action.is_some() { "rule" } else { "transform" };
            let state = state(&format!("{role}/{}", stage.name.to_lowercase()));
            let spec = StageSpec { name: stage.name.clone(), logic: stage.logic.clone(), state };
            match stage.action {
                Some(action) => validations.push((spec, action)),
                None => transformations.push(spec),
            }
        }
        let (input, mut hidden) = self.split(table, keyed);
        hidden.of_source.extend(mapped::derived_fields(mapped));
        let scope = FlowScope { flow: self, is_check: state("").is_none() };
        let planned = Pipeline::plan(&input, &hidden, &scope, &transformations, &validations);
        planned.map_err(|error| {
            if self.settings.single_table().is_some() { error } else { error.within(&table.name) }
        })
    }

    /// The record key that the flow or a rule names for the table, if any.
    fn given_key(&self, table: &SourceTable) -> Result<Vec<Located>> {
        let rules = self.settings.mappings.as_ref().zip(table.path.as_ref());
        let Some(columns) = rules.and_then(|(rules, path)| rules.key(path)) else {
            return Ok(self.settings.key.clone());
        };
        let column = |name: &String| types::require(&table.schema, name).map(|_| self.generated(name));
        columns
            .iter()
            .map(column)
            .collect::<Result<_>>()
            .map_err(|error| error.within(format!("the key that a rule gives {}", table.name)))
    }

    fn key_and_pipeline(
        &self,
        table: &SourceTable,
        (given, wanted): (&[Located], &[String]),
        mapped: &Mapped,
        state: States,
    ) -> Result<(RecordKey, Pipeline)> {
        let in_source: Option<Vec<usize>> =
            wanted.iter().map(|name| types::find(&table.schema, name)).collect();
        let pipeline = self.pipeline(table, !wanted.is_empty() && in_source.is_some(), mapped, state)?;
        let (key, pipeline) = match in_source {
            Some(columns) if columns.is_empty() => (RecordKey::None, pipeline),
            Some(columns) => (RecordKey::Source(columns), pipeline),
            None => {
                let find = |name: &Located| {
                    let known = types::column_names(&pipeline.output);
                    types::find(&pipeline.output, name)
                        .ok_or_else(|| Error::unknown("key column", name, known).at(&name.place))
                };
                let source_of = |name: &Located| match types::find(&table.schema, name) {
                    Some(own) => Ok(Some(own)),
                    None => find(name).map(|output| pipeline.lineage[output]),
                };
                match given.iter().map(source_of).collect::<Result<Option<Vec<usize>>>>()? {
                    Some(renamed) => (RecordKey::Source(renamed), self.pipeline(table, true, mapped, state)?),
                    None => (RecordKey::Output(given.iter().map(find).collect::<Result<_>>()?), pipeline),
                }
            }
        };
        let (schema, columns) = match &key {
            RecordKey::None => return Ok((key, pipeline)),
            RecordKey::Source(columns) => (&table.schema, columns),
            RecordKey::Output(columns) => (&pipeline.output, columns),
        };
        let place = given.first().map_or(&self.name.place, |name| &name.place);
        if let Some(field) =
            columns.iter().map(|&it| schema.field(it)).find(|field| !KeyHasher::supports(field.data_type()))
        {
            return Err(Error::new(
                "key",
                format!("the key column `{}` cannot be {}", field.name(), types::name(field.data_type())),
            )
            .at(place));
        }
        if matches!(key, RecordKey::Output(_))
            && self.source.has_changes()
            && self.settings.mutable != Some(false)
        {
            let error = Error::new(
                "key",
                "the record key is made by a transformation, so a delete could not find its row",
            );
            return Err(error.at(place).fix("name columns of the source in RECORD_KEY_FIELDS"));
        }
        Ok((key, pipeline))
    }

    fn check_mode(&self, table: &SourceTable, mutable: bool, key: &[String]) -> Result<()> {
        let settings = &self.settings;
        let refuse =
            |message: String, fix: &str| Err(Error::new("mode", message).at(&self.name.place).fix(fix));
        // A table's own key, or the lack of one, is mended in the source while the flow's other tables go on.
        let wait = |refusal: Result<()>| {
            refusal.map_err(|error| {
                if table.path.is_some() && settings.key.is_empty() { error.waiting() } else { error }
            })
        };
        if key.is_empty() && (mutable || matches!(settings.dedup, DedupPolicy::Drop)) {
            let message = format!(
                "{} has no key, and {} needs one",
                table.name,
                if mutable { "a mutable table" } else { "deduplication" }
            );
            let in_source = table.path.as_ref().map_or(String::new(), |[_, schema, table]| {
                format!(
                    ",\nor name a logical key in 'source.tableKeys',\nor run in the source: ALTER TABLE \"{}\".\"{}\" ADD PRIMARY KEY (…);",
                    schema.replace('"', "\"\""),
                    table.replace('"', "\"\"")
                )
            });
            let append =
                if mutable { ", or WRITE_MODE = 'IMMUTABLE' to keep every change as a row" } else { "" };
            return wait(refuse(message, &format!("add RECORD_KEY_FIELDS = ('…'){append}{in_source}")));
        }
        if mutable && !matches!(settings.dedup, DedupPolicy::None) {
            return refuse(
                "deduplication is for append-only flows".into(),
                "set WRITE_MODE = 'IMMUTABLE', or use PRECOMBINE_KEY_FIELD",
            );
        }
        if !mutable && (settings.precombine.is_some() || settings.soft_deletes) {
            let what = if settings.soft_deletes { "'flow.softDeletes'" } else { "PRECOMBINE_KEY_FIELD" };
            return refuse(
                format!("{what} is for mutable flows"),
                "give the flow a key and WRITE_MODE = 'MUTABLE'",
            );
        }
        match table.delete_carries.as_ref().filter(|_| self.source.has_changes()) {
            Some((carried, statement))
                if (mutable || !settings.format.is_delta())
                    && !key.iter().all(|name| carried.contains(name)) =>
            {
                wait(refuse(
                    format!(
                        "a delete in {} does not carry the record key ({}): its replica identity is ({})",
                        table.name,
                        key.join(", "),
                        carried.join(", ")
                    ),
                    &format!("use those columns as the key, or run in the source:\n{statement}"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn stored_schema(
        &self,
        source: &Schema,
        output: &Schema,
        mutable: bool,
        stored_key: &[String],
    ) -> Result<SchemaRef> {
        if !self.settings.format.is_delta() {
            return files::schema(output, self.settings.format);
        }
        let mut fields: Vec<Field> = output.fields().iter().map(|field| field.as_ref().clone()).collect();
        // A transformation may have selected one of these itself.
        let selected = |field: &Field| {
            types::find(output, field.name()).is_some() && types::find(source, field.name()).is_none()
        };
        let about_change =
            [Metadata::Op, Metadata::Position, Metadata::CommitTime].map(Metadata::field).into_iter();
        let about_change =
            about_change.filter(|field| !mutable && self.source.has_changes() && !selected(field));
        let hashed_key =
            (stored_key == [Key::COLUMN]).then(|| Field::new(Key::COLUMN, DataType::Binary, true));
        for field in about_change
            .chain(hashed_key)
            .chain(versions::soft_delete_fields().into_iter().filter(|_| self.settings.soft_deletes))
        {
            if types::find(output, field.name()).is_some() {
                let error = Error::new(
                    "column-name",
                    format!("Weir needs the column name `{}` in this table", field.name()),
                );
                return Err(error.fix("rename that column in a transformation"));
            }
            fields.push(field);
        }
        Ok(Arc::new(Schema::new(fields)))
    }
}
