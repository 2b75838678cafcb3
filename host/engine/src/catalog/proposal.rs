//! The catalog as the project's files would make it.

use weir_core::{Result, names};
use weir_dms::mappings;
use weir_dms::resources::Resource;
use weir_sql::{Definition, FlowDefinition, Kind};

use super::difference::{self, Change, Difference, outline};
use super::order::{Order, Task};
use super::{Catalog, Entry, dataflows, read_definition, secrets};
use crate::check::{Findings, Strictness};
use crate::flow::{self, Logic};
use crate::plugins::intake::Refusal;
use crate::{Project, views};

pub(crate) struct Proposal {
    pub catalog: Catalog,
    pub differences: Vec<Difference>,
    /// The ids of the entries that are new or replaced.
    pub touched: Vec<String>,
    /// Whether it must be stored.
    pub(super) changed: bool,
    refused: Vec<Refusal>,
    /// Of the dataflows that wait for a restart to take them.
    deferred: Vec<Definition>,
    /// Whether a datasource has another address.
    moved: bool,
    warnings: Vec<String>,
}

impl Proposal {
    /// A file that cannot replace a plugin is an error, unless the flows are to run `regardless`.
    pub fn examine(&mut self, project: &Project, strictness: Strictness, regardless: bool) -> Findings {
        let mut restarted = self.catalog.clone();
        for definition in &self.deferred {
            let entry = restarted.put(definition.clone());
            entry.orders.push(Order { number: entry.last_order() + 1, task: Task::Clean(0) });
        }
        let mut findings = project.examine(&restarted, &self.touched, strictness);
        for error in findings.errors.iter_mut().filter(|it| self.moved && it.code == "slot-lost") {
            *error = error.clone().fix(dataflows::MOVE_ADVICE);
        }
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
        findings.warnings.append(&mut self.warnings);
        for difference in self.differences.iter_mut().filter(|it| it.kind == Some(Kind::Flow)) {
            let id = self.catalog.find(Kind::Flow, &difference.name).map(|entry| &entry.id);
            difference.tables = findings
                .mapped
                .extract_if(.., |(flow, _)| Some(&*flow) == id)
                .map(|(_, table)| table)
                .collect();
        }
        findings
    }

    fn take(
        &mut self,
        project: &Project,
        typed: &Definition,
        resource: Option<&Resource>,
        stored: bool,
    ) -> Result<()> {
        let mut sealed = typed.clone();
        secrets::seal(sealed.options_mut(), stored)?;
        let (kind, text) = (typed.kind(), sealed.to_string());
        let known = self.catalog.find(kind, &typed.name);
        // What the entry is to be, once it has been restarted.
        let wanted = known
            .map(|it| it.notes.awaits_restart.as_deref().map_or(Ok(it.definition.clone()), read_definition))
            .transpose()?;
        let old = known
            .zip(wanted.as_ref())
            .map(|(entry, wanted)| outline(wanted, entry.notes.resource.as_ref()))
            .unwrap_or_default();
        let labels =
            |it: Option<&Resource>| it.into_iter().flat_map(dataflows::properties).collect::<Vec<_>>();
        let is_relabelled =
            known.is_some_and(|entry| labels(entry.notes.resource.as_ref()) != labels(resource));
        let in_line = wanted.is_some_and(|wanted| wanted.to_string() == text);
        let applied = known.is_some_and(|entry| entry.applied.as_ref() == Some(&text));
        let waits = match known.filter(|_| resource.is_some()) {
            Some(entry) if in_line || applied => entry.notes.awaits_restart.is_some(),
            Some(entry) => project.needs_restart(&self.catalog, entry, &sealed)?,
            None => false,
        };
        let change = match known {
            None => Some(Change::Create),
            _ if is_relabelled || !(in_line || applied) => Some(Change::Replace),
            _ => (!in_line).then_some(Change::Drift),
        };
        let moves = resource.is_some()
            && !applied
            && known.is_some_and(|it| dataflows::url(&it.definition) != dataflows::url(&sealed));
        self.moved |= moves;
        let note = match known {
            Some(_) if moves => Some(dataflows::MOVE_ADVICE.into()),
            Some(entry) => waits.then(|| dataflows::restart_note(entry)),
            None => (kind == Kind::Flow && resource.is_some()).then(|| dataflows::resume_note(&typed.name)),
        };
        match change {
            Some(change) => {
                let is_told = change != Change::Create || resource.is_some();
                let lines =
                    if is_told { difference::compare(&old, &outline(&sealed, resource)) } else { Vec::new() };
                let (resource, notes) = (resource.cloned(), note.into_iter().collect());
                self.differences.push(Difference {
                    resource,
                    lines,
                    notes,
                    ..Difference::new(change, Some(kind), &typed.name)
                });
            }
            None => self.warnings.extend(note.map(|note| format!("flow `{}`: {note}", typed.name.value))),
        }
        // What is in line is put too, so that its errors point into the files.
        let (is_taken, id) = (in_line || !applied, known.map(|entry| entry.id.clone()));
        self.changed |= !applied || known.is_some_and(|entry| entry.notes.resource.as_ref() != resource);
        let entry = match &id {
            Some(id) if waits || !is_taken => self.catalog.by_id_mut(id)?,
            _ => self.catalog.put(if stored { sealed } else { typed.clone() }),
        };
        entry.paused |= id.is_none() && kind == Kind::Flow && resource.is_some();
        entry.notes.resource = resource.cloned();
        if is_taken {
            (entry.notes.awaits_restart, entry.notes.implied) = (waits.then(|| text.clone()), false);
            entry.applied = Some(text);
            self.touched.extend((!in_line).then(|| entry.id.clone()));
            self.deferred.extend(waits.then(|| typed.clone()));
        }
        Ok(())
    }
}

impl Project {
    /// With `stored`, passwords are sealed; else they stay as typed, for a catalog that is only checked.
    pub(crate) fn propose(&self, catalog: Catalog, stored: bool) -> Result<Proposal> {
        let (before, defined) = (catalog.clone(), self.definitions(&catalog)?);
        let (differences, touched, refused, deferred) = Default::default();
        let mut proposal = Proposal {
            catalog,
            differences,
            touched,
            changed: false,
            refused,
            deferred,
            moved: false,
            warnings: defined.warnings,
        };
        for (typed, resource) in &defined.definitions {
            proposal.take(self, typed, resource.as_ref(), stored)?;
        }
        let Proposal { catalog, differences, .. } = &mut proposal;
        let is_defined = |own: &Definition| {
            defined
                .definitions
                .iter()
                .any(|(it, _)| it.kind() == own.kind() && names::same(&it.name, &own.name))
        };
        let extra =
            catalog.entries.iter().filter(|entry| !entry.notes.implied && !is_defined(&entry.definition));
        let (resources, others): (Vec<&Entry>, Vec<&Entry>) =
            extra.partition(|entry| entry.notes.resource.is_some());
        for Entry { definition, notes, .. } in
            [others, catalog.in_order_of_removal(resources.into_iter())].concat()
        {
            let extra = Difference::new(Change::Extra, Some(definition.kind()), &definition.name);
            differences.push(Difference { resource: notes.resource.clone(), ..extra });
        }
        let intake = self.take_plugins(catalog, |_| true);
        for record in &catalog.plugins {
            let change = match intake.taken.iter().find(|(name, _)| *name == record.name) {
                Some((_, true)) => Change::Replace,
                Some(_) => Change::Create,
                None if !self.has_plugin_file(&record.name) => Change::Extra,
                None if record.is_rolled_back() => Change::Drift,
                None => continue,
            };
            differences.push(Difference::new(change, None, &record.name));
        }
        views::refuse_moved_sinks(&before, catalog)?;
        let implied = self.complete(catalog, true)?;
        self.refill_intakes(&before, catalog)?;
        proposal.changed |= intake.changed || !implied.is_empty();
        proposal.touched.extend(implied);
        Ok(Proposal { refused: intake.refused, ..proposal })
    }

    /// What `apply` would do, and what it would find wrong.
    pub fn plan(&self) -> Result<(Vec<Difference>, Findings)> {
        let before = Catalog::load(&self.lake)?;
        let mut proposal = self.propose(before.clone(), false)?;
        let findings = proposal.examine(self, Strictness::Lenient, false);
        for difference in proposal.differences.iter_mut().filter(|it| it.change == Change::Replace) {
            let rebuilds = self.rebuilds(&before, &proposal.catalog, difference)?;
            difference.notes.extend(rebuilds);
        }
        Ok((proposal.differences, findings))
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
                    let (checkpoint, was, is) = (
                        flow::Checkpoints::new(self, &new.id)?.load()?,
                        flow::flow_of(old)?,
                        flow::flow_of(new)?,
                    );
                    let rules = |it: &FlowDefinition| {
                        it.options.find(mappings::OPTION).map(|it| it.value.value.clone())
                    };
                    let concerns_them =
                        rules(was) == rules(is) || dataflows::remaps(was, is, &checkpoint.tables)?;
                    (checkpoint.counts.read > 0 && concerns_them).then(|| {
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
