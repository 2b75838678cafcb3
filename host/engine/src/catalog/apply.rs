//! Changing the catalog: from the project's files, or by one statement.

use weir_core::{Error, Located, Result, names};
use weir_sql::{Definition, INTAKE_PREFIX, Kind, WhenExists};

use super::difference::{Change, Difference};
use super::proposal::Proposal;
use super::{Catalog, Entry, secrets};
use crate::check::{Findings, Strictness};
use crate::tables::TableName;
use crate::views::binding::Origin;
use crate::views::implied::intake_name;
use crate::{Project, cluster, flow, views};

impl Project {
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
            (entry.notes.bound, entry.notes.implied, entry.notes.awaits_restart) = (None, false, None);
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
        catalog.refuse_if_depended_on(gone)?;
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
}
