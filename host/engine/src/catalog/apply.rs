//! Changing the catalog: from the project's files, or by one statement.

use weir_core::{Error, Located, Result, names};
use weir_sql::{Definition, Kind, WhenExists};

use super::{Catalog, Entry, secrets};
use crate::check::{Findings, Strictness};
use crate::plugins::intake::Refusal;
use crate::{Project, cluster, flow};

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
        let mut definitions = self.definitions()?;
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
                differences.push(Difference { change, kind: Some(kind), name });
            }
            // What is in line is put too, so that its errors point into the files.
            if in_line || !applied {
                let entry = catalog.put(if stored { sealed } else { typed.clone() });
                entry.applied = Some(text);
                touched.extend((!in_line).then(|| entry.id.clone()));
                changed |= !applied;
            }
        }
        for Entry { definition, .. } in &catalog.entries {
            let (kind, name) = (definition.kind(), definition.name.value.clone());
            if !definitions.iter().any(|typed| typed.kind() == kind && names::same(&typed.name, &name)) {
                differences.push(Difference { change: Change::Extra, kind: Some(kind), name });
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
            differences.push(Difference { change, kind: None, name: record.name.clone() });
        }
        Ok(Proposal {
            catalog,
            differences,
            touched,
            changed: changed || intake.changed,
            refused: intake.refused,
        })
    }

    /// What `apply` would do, and what it would find wrong.
    pub fn plan(&self) -> Result<(Vec<Difference>, Findings)> {
        let proposal = self.propose(Catalog::load(&self.lake)?, false)?;
        let findings = proposal.examine(self, Strictness::Lenient, false);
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
            catalog.entries.retain(|entry| pruned.iter().all(|gone| gone.id != entry.id));
            let mut in_use: Vec<Error> =
                pruned.iter().filter_map(|gone| refuse_if_used(catalog, gone).err()).collect();
            in_use.extend(
                extra().filter(|it| it.kind.is_none()).filter_map(|it| catalog.remove_plugin(&it.name).err()),
            );
            proposal.changed |= extra().next().is_some();
            let mut findings = proposal.examine(self, Strictness::Lenient, to_run);
            findings.errors.extend(in_use);
            if findings.errors.is_empty() && proposal.changed {
                if !proposal.catalog.commit()? {
                    continue;
                }
                pruned.iter().for_each(|gone| flow::release(self, &before, gone));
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
            let mut catalog = Catalog::load(&self.lake)?;
            match (catalog.find(kind, name), when_exists) {
                (Some(_), WhenExists::Keep) => return Ok(false),
                (Some(_), WhenExists::Fail) => {
                    let error = Error::new("exists", format!("the {kind} `{}` already exists", name.value));
                    return Err(error.at(&name.place).fix("use CREATE OR REPLACE, or IF NOT EXISTS"));
                }
                _ => {}
            }
            let id = catalog.put(definition.clone()).id.clone();
            let intake = self.take_plugins_for(&mut catalog, &id);
            self.examine(&catalog, std::slice::from_ref(&id), Strictness::Lenient).into_result()?;
            if catalog.commit()? {
                intake.tell(&catalog);
                self.await_flows(catalog.by_id(&id).into_iter().flat_map(|entry| catalog.flows_of(entry)));
                return Ok(true);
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
            catalog.entries.retain(|entry| entry.id != gone.id);
            refuse_if_used(&catalog, gone).map_err(|error| error.at(&name.place))?;
            if catalog.commit()? {
                self.await_flows(before.flows_of(gone));
                flow::release(self, &before, gone);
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
}

fn refuse_if_used(catalog: &Catalog, gone: &Entry) -> Result<()> {
    let users: Vec<&String> = catalog.flows_of(gone).map(|flow| &flow.definition.name.value).collect();
    if users.is_empty() {
        return Ok(());
    }
    let (kind, name) = (gone.definition.kind(), &gone.definition.name.value);
    let error =
        Error::new("in-use", format!("the {kind} `{name}` is used by these flows: {}", names::list(&users)));
    Err(error.fix("drop or change them first"))
}
