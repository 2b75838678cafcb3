//! Changing the catalog: from the project's files, or by one statement.

use weir_core::{Error, Located, Result, names};
use weir_sql::{Definition, INTAKE_PREFIX, Kind, WhenExists};

use super::{Catalog, Entry, secrets};
use crate::check::{Findings, Strictness};
use crate::flow::Logic;
use crate::plugins::intake::Refusal;
use crate::tables::TableName;
use crate::views::binding::Origin;
use crate::views::implied::intake_name;
use crate::{Project, cluster, flow, views};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Create,
    Replace,
    /// Changed by a statement since it was applied, and left so.
    Drift,
    /// In the catalog and not in the files.
    Extra,
}

pub struct Difference {
    pub change: Change,
    /// `None` for a plugin.
    pub kind: Option<Kind>,
    pub name: String,
    /// What it means for the rows so far, if a rebuild comes into it.
    pub rebuilds: Vec<String>,
}

/// A catalog as it would be.
pub(crate) struct Proposal {
    pub catalog: Catalog,
    pub differences: Vec<Difference>,
    /// The ids of the entries that are new or replaced.
    pub touched: Vec<String>,
    /// Whether it must be stored.
    changed: bool,
    refused: Vec<Refusal>,
}

impl Proposal {
    /// A file that cannot replace a plugin is an error, unless the flows are to run `regardless`.
    pub fn examine(&self, project: &Project, strictness: Strictness, regardless: bool) -> Findings {
        let mut findings = project.examine(&self.catalog, &self.touched, strictness);
        for Refusal { error, has_older, .. } in &self.refused {
            if *has_older && !regardless {
                findings.errors.push(error.clone());
            } else if findings.errors.iter().all(|known| !known.message.ends_with(&error.message)) {
                findings.warnings.push(error.to_string());
            }
        }
        findings
            .warnings
            .extend(self.catalog.plugins.iter().filter_map(|record| project.lacking_file(record)));
        findings
    }
}

impl Project {
    /// With `stored`, passwords are sealed; else they stay as typed, for a catalog that is only checked.
    pub(crate) fn propose(&self, mut catalog: Catalog, stored: bool) -> Result<Proposal> {
        let (mut differences, mut touched, mut changed) = (Vec::new(), Vec::new(), false);
        let (before, mut definitions) = (catalog.clone(), self.definitions()?);
        definitions.sort_by_key(Definition::kind);
        for typed in &definitions {
            let mut sealed = typed.clone();
            secrets::seal(sealed.options_mut(), stored)?;
            let (kind, name, text) = (typed.kind(), typed.name.value.clone(), sealed.to_string());
            let known = catalog.find(kind, &name);
            let in_line = known.is_some_and(|entry| entry.definition.to_string() == text);
            let applied = known.is_some_and(|entry| entry.applied.as_ref() == Some(&text));
            if !in_line {
                let change =
                    known.map_or(Change::Create, |_| if applied { Change::Drift } else { Change::Replace });
                differences.push(Difference { change, kind: Some(kind), name, rebuilds: Vec::new() });
            }
            // What is in line is put too, so that its errors point into the files.
            if in_line || !applied {
                let entry = catalog.put(if stored { sealed } else { typed.clone() });
                (entry.applied, entry.notes.implied) = (Some(text), false);
                touched.extend((!in_line).then(|| entry.id.clone()));
                changed |= !applied;
            }
        }
        for Entry { definition, .. } in catalog.entries.iter().filter(|entry| !entry.notes.implied) {
            let (kind, name) = (definition.kind(), definition.name.value.clone());
            if !definitions.iter().any(|typed| typed.kind() == kind && names::same(&typed.name, &name)) {
                differences.push(Difference {
                    change: Change::Extra,
                    kind: Some(kind),
                    name,
                    rebuilds: Vec::new(),
                });
            }
        }
        let intake = self.take_plugins(&mut catalog, |_| true);
        for record in &catalog.plugins {
            let change = match intake.taken.iter().find(|(name, _)| *name == record.name) {
                Some((_, true)) => Change::Replace,
                Some(_) => Change::Create,
                None if !self.has_plugin_file(&record.name) => Change::Extra,
                None if record.is_rolled_back() => Change::Drift,
                None => continue,
            };
            differences.push(Difference {
                change,
                kind: None,
                name: record.name.clone(),
                rebuilds: Vec::new(),
            });
        }
        views::refuse_moved_sinks(&before, &catalog)?;
        let implied = self.complete(&mut catalog, true)?;
        self.refill_intakes(&before, &mut catalog)?;
        Ok(Proposal {
            catalog,
            differences,
            changed: changed || intake.changed || !implied.is_empty(),
            touched: [touched, implied].concat(),
            refused: intake.refused,
        })
    }

    /// What `apply` would do, and what it would find wrong.
    pub fn plan(&self) -> Result<(Vec<Difference>, Findings)> {
        let before = Catalog::load(&self.lake)?;
        let mut proposal = self.propose(before.clone(), false)?;
        let findings = proposal.examine(self, Strictness::Lenient, false);
        for difference in proposal.differences.iter_mut().filter(|it| it.change == Change::Replace) {
            difference.rebuilds = self.rebuilds(&before, &proposal.catalog, difference)?;
        }
        Ok((proposal.differences, findings))
    }

    /// Brings the catalog in line with the files, unless the findings hold an error.
    pub fn apply(&self, prune: bool) -> Result<(Vec<Difference>, Findings)> {
        self.apply_to_catalog(prune, false).map(|(_, differences, findings)| (differences, findings))
    }

    /// With `to_run`, a plugin whose new file is unfit is only warned of.
    pub(crate) fn apply_to_catalog(
        &self,
        prune: bool,
        to_run: bool,
    ) -> Result<(Catalog, Vec<Difference>, Findings)> {
        loop {
            let before = Catalog::load(&self.lake)?;
            let mut proposal = self.propose(before.clone(), true)?;
            let Proposal { catalog, differences, .. } = &mut proposal;
            let extra =
                || differences.iter().filter(|difference| prune && difference.change == Change::Extra);
            let pruned: Vec<&Entry> =
                extra().filter_map(|extra| before.find(extra.kind?, &extra.name)).collect();
            let mut in_use = Vec::new();
            let pruned = self.remove(&before, catalog, pruned, &mut in_use);
            in_use.extend(
                extra().filter(|it| it.kind.is_none()).filter_map(|it| catalog.remove_plugin(&it.name).err()),
            );
            proposal.changed |= extra().next().is_some();
            self.finish_changes(&before, &proposal.catalog)?;
            let mut findings = proposal.examine(self, Strictness::Lenient, to_run);
            findings.errors.extend(in_use);
            if findings.errors.is_empty() && proposal.changed {
                if !proposal.catalog.commit()? {
                    continue;
                }
                pruned.iter().for_each(|gone| self.release(&before, gone));
                self.put_into_effect(&before, &proposal.catalog)?;
            }
            return Ok((proposal.catalog, proposal.differences, findings));
        }
    }

    /// Returns false if an object of that name was kept.
    pub(crate) fn create(&self, mut definition: Definition, when_exists: WhenExists) -> Result<bool> {
        secrets::seal(definition.options_mut(), true)?;
        let (kind, name) = (definition.kind(), &definition.name);
        if when_exists == WhenExists::Keep && cluster::refuse_default(kind, name).is_err() {
            return Ok(false);
        }
        loop {
            let before = Catalog::load(&self.lake)?;
            let table = views::target(&definition).filter(|_| kind == Kind::Table);
            let is_table = table.map_or(Ok(false), |table| table.exists(&self.lake))?;
            match when_exists {
                _ if before.find(kind, name).is_none() && !is_table => {}
                WhenExists::Keep => return Ok(false),
                WhenExists::Fail => {
                    let error = Error::new("exists", format!("the {kind} `{}` already exists", name.value));
                    return Err(error.at(&name.place).fix("use CREATE OR REPLACE, or IF NOT EXISTS"));
                }
                WhenExists::Replace => {}
            }
            let mut catalog = before.clone();
            let entry = catalog.put(definition.clone());
            (entry.notes.bound, entry.notes.implied) = (None, false);
            let id = entry.id.clone();
            views::refuse_moved_sinks(&before, &catalog)?;
            let intake = self.take_plugins_for(&mut catalog, &id);
            let touched = [self.complete(&mut catalog, true)?, vec![id]].concat();
            self.refill_intakes(&before, &mut catalog)?;
            self.finish_changes(&before, &catalog)?;
            self.examine(&catalog, &touched, Strictness::Lenient).into_result()?;
            if catalog.commit()? {
                intake.tell(&catalog);
                return self.put_into_effect(&before, &catalog).map(|()| true);
            }
        }
    }

    /// Returns false if there was no such object.
    pub(crate) fn drop_object(&self, kind: Kind, name: &Located, if_exists: bool) -> Result<bool> {
        cluster::refuse_default(kind, name)?;
        loop {
            let before = Catalog::load(&self.lake)?;
            if if_exists && before.find(kind, name).is_none() {
                return Ok(false);
            }
            let (gone, mut catalog) = (before.require(kind, name)?, before.clone());
            let mut in_use = Vec::new();
            let removed = self.remove(&before, &mut catalog, vec![gone], &mut in_use);
            in_use.pop().map_or(Ok(()), |error| Err(error.at(&name.place)))?;
            if catalog.commit()? {
                self.await_flows(removed.iter().flat_map(|it| before.flows_of(it).chain(before.job_of(it))));
                removed.iter().for_each(|gone| self.release(&before, gone));
                if gone.applied.is_some() {
                    tracing::warn!(
                        "while the project's files define the {kind} `{}`, `run` and `apply` create it anew",
                        name.value
                    );
                }
                return Ok(true);
            }
        }
    }

    /// Takes entries of `before` out of `catalog`, each source with its intake, and gives them all.
    fn remove<'a>(
        &self,
        before: &'a Catalog,
        catalog: &mut Catalog,
        mut gone: Vec<&'a Entry>,
        in_use: &mut Vec<Error>,
    ) -> Vec<&'a Entry> {
        let sources = gone.iter().filter(|entry| entry.definition.kind() == Kind::Source);
        let intakes = sources.filter_map(|it| before.find(Kind::Flow, &intake_name(&it.definition.name)));
        let intakes: Vec<&Entry> = intakes.filter(|flow| flow.notes.implied).collect();
        catalog.entries.retain(|entry| gone.iter().chain(&intakes).all(|it| it.id != entry.id));
        in_use.extend(gone.iter().filter_map(|entry| self.refuse_if_used(catalog, entry).err()));
        gone.extend(intakes);
        gone
    }

    fn refuse_if_used(&self, catalog: &Catalog, gone: &Entry) -> Result<()> {
        let (kind, name) = (gone.definition.kind(), &gone.definition.name.value);
        let table = views::target(&gone.definition).filter(|_| kind != Kind::Sink);
        let joins_it =
            |flow: &&Entry| table.as_ref().is_some_and(|table| flow::upstream::joins(catalog, flow, table));
        let flows = catalog.flows_of(gone).chain(catalog.all(Kind::Flow).filter(joins_it)).collect();
        let sinks = catalog.members_of(gone);
        for (what, users) in
            [("flows", flows), ("sinks", if kind == Kind::Table { sinks } else { Vec::new() })]
        {
            let users: Vec<&String> = users.iter().map(|user| &user.definition.name.value).collect();
            if !users.is_empty() {
                let error = Error::new(
                    "in-use",
                    format!("the {kind} `{name}` is used by these {what}: {}", names::list(&users)),
                );
                return Err(error.fix("drop or change them first"));
            }
        }
        let source =
            if kind == Kind::Source { Some(name.as_str()) } else { name.strip_prefix(INTAKE_PREFIX) };
        let origins = match kind {
            Kind::View | Kind::Table => self.origins_of(catalog, gone),
            _ => source
                .into_iter()
                .flat_map(|it| [Origin::Table(TableName::intake(it)), Origin::Foreign(it.to_lowercase())])
                .collect(),
        };
        views::refuse_if_read(catalog, &gone.title(), origins)
    }

    /// Gives back what a dropped object held. `catalog` is one that still has it.
    pub(crate) fn release(&self, catalog: &Catalog, gone: &Entry) {
        let outcomes = match gone.definition.kind() {
            Kind::Flow => flow::release(self, catalog, gone),
            Kind::Table | Kind::View | Kind::Sink => vec![views::release(self, gone)],
            _ => Vec::new(),
        };
        for error in outcomes.into_iter().filter_map(Result::err) {
            tracing::warn!("the {} is dropped, but what it held is not released: {error}", gone.title());
        }
    }

    /// The rebuilds that a replacement brings about or calls for.
    fn rebuilds(&self, before: &Catalog, after: &Catalog, difference: &Difference) -> Result<Vec<String>> {
        let users: Vec<&Entry> = match difference.kind.and_then(|kind| after.find(kind, &difference.name)) {
            Some(entry) => after.flows_of(entry).chain([entry]).collect(),
            None => after.users_of(&difference.name).collect(),
        };
        let mut lines = Vec::new();
        for (old, new) in users.into_iter().filter_map(|new| Some((before.by_id(&new.id)?, new))) {
            let sql = |entry: &Entry| entry.definition.query().map(|it| it.query.value.clone());
            let name = names::quoted(&new.definition.name);
            lines.extend(match new.definition.kind() {
                Kind::View | Kind::Sink if difference.kind.is_none() || sql(old) != sql(new) => {
                    Some(format!("this needs a rebuild of the {}, which starts by itself", new.title()))
                }
                Kind::Flow if new.last_order() > old.last_order() => {
                    Some(format!("this needs a rebuild of the {}, which starts by itself", new.title()))
                }
                Kind::Flow if Logic::of(before, old).signature != Logic::of(after, new).signature => {
                    let has_read = flow::Checkpoints::new(self, &new.id)?.load()?.counts.read > 0;
                    has_read.then(|| {
                        format!("the rows so far need a rebuild to follow: ALTER FLOW {name} REBUILD")
                    })
                }
                _ => None,
            });
        }
        lines.dedup();
        Ok(lines)
    }
}
