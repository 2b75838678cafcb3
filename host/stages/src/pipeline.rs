//! A flow's transformations and validations, planned once for one source table.

use std::sync::Arc;

use arrow::compute::concat_batches;
use arrow::datatypes::{FieldRef, SchemaRef};
use weir_core::{Action, Error, KeyHasher, Located, Result, State};
use weir_sandbox::Role;

use crate::plugin::{PluginSpec, PluginStage, PluginTransform};
use crate::sql::{Program, Scope};
use crate::validation::{Rule, Validation, validate};
use crate::work::{Hidden, Step, Work};

#[derive(Clone)]
pub enum Logic {
    Query(Located),
    /// Expressions that must all hold.
    Checks(Vec<Located>),
    Plugin(PluginSpec),
}

#[derive(Clone)]
pub struct StageSpec {
    pub name: String,
    pub logic: Logic,
    /// For a plugin with state. A pipeline that is only checked needs none.
    pub state: Option<Arc<dyn State>>,
}

enum Transform {
    Sql(Program),
    Plugin(Box<PluginTransform>),
}

impl Transform {
    fn needs_order(&self) -> Option<&'static str> {
        match self {
            Self::Plugin(transform) => {
                transform.plugin.stage.is_stateful().then_some("its plugin keeps state")
            }
            Self::Sql(program) => {
                program.looks_up().then_some("it joins a table at one version for each sync")
            }
        }
    }
}

pub struct Pipeline {
    transforms: Vec<(String, Transform)>,
    validations: Vec<Validation>,
    pub input: SchemaRef,
    pub output: SchemaRef,
    /// For each output column, the source column that it carries unchanged.
    pub lineage: Vec<Option<usize>>,
    /// The output columns that are the record key, if no source columns are.
    pub made_key: Option<(Vec<usize>, KeyHasher)>,
}

impl Pipeline {
    pub fn plan(
        input: &SchemaRef,
        hidden: &Hidden,
        scope: &dyn Scope,
        transformations: &[StageSpec],
        validations: &[(StageSpec, Action)],
    ) -> Result<Self> {
        let lineage = (0..input.fields().len()).map(Some).collect();
        let mut pipeline = Self {
            transforms: Vec::new(),
            validations: Vec::new(),
            input: input.clone(),
            output: input.clone(),
            lineage,
            made_key: None,
        };
        for spec in transformations {
            pipeline
                .add_transform(spec, hidden, scope)
                .map_err(|error| error.within(format!("transformation `{}`", spec.name)))?;
        }
        for (StageSpec { name, logic, state }, action) in validations {
            let rule = match logic {
                Logic::Checks(checks) => {
                    let hidden = hidden.beside(&pipeline.output, false);
                    let compile = |check: &Located| {
                        let text = check.split_whitespace().collect::<Vec<_>>().join(" ");
                        Ok((Program::check(check, &pipeline.output, &hidden, scope)?, text))
                    };
                    checks.iter().map(compile).collect::<Result<_>>().map(Rule::Checks)
                }
                Logic::Query(_) => Err(Error::bug("a query as a validation")),
                Logic::Plugin(spec) => {
                    PluginStage::new(spec, Role::Rule, &pipeline.output, hidden, state.clone())
                        .map(|plugin| Rule::Plugin(Box::new(plugin)))
                }
            };
            let rule = rule.map_err(|error| error.within(format!("validation `{name}`")))?;
            pipeline.validations.push(Validation { name: name.clone(), rule, action: *action });
        }
        Ok(pipeline)
    }

    fn add_transform(&mut self, spec: &StageSpec, hidden: &Hidden, scope: &dyn Scope) -> Result<()> {
        let (output, lineage, transform) = match &spec.logic {
            Logic::Checks(_) => return Err(Error::bug("checks as a transformation")),
            Logic::Query(query) => {
                let program =
                    Program::query(query, &self.output, &hidden.beside(&self.output, false), scope)?;
                // The source's hidden columns are numbered on from its others.
                let of_source = |field: &FieldRef| {
                    Some(self.input.fields().len() + hidden.of_source.iter().position(|it| it == &**field)?)
                };
                self.lineage.extend(
                    program.input.fields()[self.lineage.len()..].iter().map(of_source).collect::<Vec<_>>(),
                );
                (program.output.clone(), program.lineage.clone(), Transform::Sql(program))
            }
            Logic::Plugin(plugin) => {
                let plugin =
                    PluginStage::new(plugin, Role::Transform, &self.output, hidden, spec.state.clone())?;
                let transform = PluginTransform::new(plugin, &self.output);
                (transform.output.clone(), transform.lineage(), Transform::Plugin(Box::new(transform)))
            }
        };
        self.lineage = lineage.into_iter().map(|column| *self.lineage.get(column?)?).collect();
        self.output = output;
        self.transforms.push((spec.name.clone(), transform));
        Ok(())
    }

    /// Each stage, and what makes it wait for batches to come in order, if anything. Validations run together.
    pub fn outline(&self) -> impl Iterator<Item = (Step, &str, Option<&'static str>)> {
        let transforms =
            self.transforms.iter().map(|(name, it)| (Step::Transformation, &**name, it.needs_order()));
        let why = self.validations.iter().any(Validation::is_stateful).then_some("a rule keeps state");
        transforms.chain(self.validations.iter().map(move |it| (Step::Validation, &*it.name, why)))
    }

    /// Runs the stages that are still to do. Unless batches come `in_order`, stops before the first that needs that.
    pub fn run(&self, work: &mut Work, in_order: bool) -> Result<()> {
        while let Some((name, transform)) = self.transforms.get(work.stages_done) {
            if !in_order && transform.needs_order().is_some() {
                return Ok(());
            }
            work.timed(Step::Transformation, name, |work| match transform {
                Transform::Plugin(transform) => transform.apply(name, work),
                Transform::Sql(program) => run_query(name, program, work),
            })?;
            if !work.rejected.is_empty() {
                work.retain(|_, _| true)?;
            }
            work.stages_done += 1;
        }
        if work.stages_done == self.transforms.len()
            && (in_order || !self.validations.iter().any(Validation::is_stateful))
        {
            if let Some((columns, hasher)) = &self.made_key {
                let keys = work.origins.iter().zip(hasher.rows(work.rows.project(columns)?.columns())?);
                work.made_keys = keys.filter_map(|(&change, key)| Some((change, key?))).collect();
            }
            validate(&self.validations, work)?;
            work.stages_done += 1;
        }
        Ok(())
    }
}

fn run_query(name: &str, program: &Program, work: &mut Work) -> Result<()> {
    let input = work.view(&program.input)?;
    let (mut parts, mut origins) = (Vec::new(), Vec::with_capacity(input.num_rows()));
    let streak = program.run_in_parts(&input, |rows, outcome| match outcome {
        Ok((output, picked)) => {
            origins.extend(picked.iter().map(|&row| work.origins[rows.start + row as usize]));
            parts.push(output);
        }
        Err(reason) => _ = work.reject(work.origins[rows.start], Step::Transformation, Some(name), reason),
    })?;
    work.streaks.extend(streak.map(|streak| (format!("transform/{name}"), streak)));
    (work.rows, work.origins) = (concat_batches(&program.output, &parts)?, origins);
    Ok(())
}
