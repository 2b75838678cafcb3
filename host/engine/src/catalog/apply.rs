//! Changing the catalog: from the project's files, or by one statement.

use weir_core::{Error, Located, Result, names};
use weir_sql::{Definition, Kind, WhenExists};

use super::{Catalog, Entry, secrets};
use crate::check::{Findings, Strictness};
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
    pub kind: Kind,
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
                differences.push(Difference { change, kind, name });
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
                differences.push(Difference { change: Change::Extra, kind, name });
            }
        }
        Ok(Proposal { catalog, differences, touched, changed })
    }

    /// What `apply` would do, and what it would find wrong.
    pub fn plan(&self) -> Result<(Vec<Difference>, Findings)> {
        let Proposal { catalog, differences, touched, .. } =
            self.propose(Catalog::load(&self.lake)?, false)?;
        Ok((differences, self.examine(&catalog, &touched, Strictness::Lenient)))
    }

    /// Brings the catalog in line with the files, unless the findings hold an error.
    pub fn apply(&self, prune: bool) -> Result<(Vec<Difference>, Findings)> {
        self.apply_to_catalog(prune).map(|(_, differences, findings)| (differences, findings))
    }

    pub(crate) fn apply_to_catalog(&self, prune: bool) -> Result<(Catalog, Vec<Difference>, Findings)> {
        loop {
            let before = Catalog::load(&self.lake)?;
            let Proposal { mut catalog, differences, touched, changed } =
                self.propose(before.clone(), true)?;
            let extra = differences.iter().filter(|difference| prune && difference.change == Change::Extra);
            let pruned: Vec<&Entry> =
                extra.filter_map(|extra| before.find(extra.kind, &extra.name)).collect();
            catalog.entries.retain(|entry| pruned.iter().all(|gone| gone.id != entry.id));
            let mut findings = self.examine(&catalog, &touched, Strictness::Lenient);
            findings.errors.extend(pruned.iter().filter_map(|gone| refuse_if_used(&catalog, gone).err()));
            if findings.errors.is_empty() && (changed || !pruned.is_empty()) {
                if !catalog.commit()? {
                    continue;
                }
                pruned.iter().for_each(|gone| flow::release(self, &before, gone));
            }
            return Ok((catalog, differences, findings));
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
            self.examine(&catalog, std::slice::from_ref(&id), Strictness::Lenient).into_result()?;
            if catalog.commit()? {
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
