//! Takes new files into a catalog, unless they would harm a flow.

use weir_core::{Error, Result, names};
use weir_sql::Kind;

use crate::Project;
use crate::catalog::plugins::{Record, Version};
use crate::catalog::{Catalog, Entry};

pub struct Refusal {
    pub error: Error,
    /// An earlier version stays in force.
    pub has_older: bool,
    /// The catalog did not have this reason yet.
    pub is_news: bool,
}

#[derive(Default)]
pub struct Intake {
    /// Each plugin that got a version, and whether it had one.
    pub taken: Vec<(String, bool)>,
    pub refused: Vec<Refusal>,
    /// The catalog must be stored.
    pub changed: bool,
}

impl Intake {
    /// Logs what is new, once the catalog is stored.
    pub fn tell(&self, catalog: &Catalog) {
        for (name, _) in self.taken.iter().filter(|(_, replaces)| *replaces) {
            let hash = catalog.plugin(name).and_then(|it| it.current()).map_or("", Version::short_hash);
            tracing::info!("plugin `{name}` is now {hash}");
        }
        self.refused.iter().filter(|it| it.is_news).for_each(|it| tracing::warn!("{}", it.error));
    }

    fn take(&mut self, catalog: &mut Catalog, name: &str, version: Version) {
        let record = catalog.plugin_mut(name);
        self.taken.push((record.name.clone(), record.current().is_some()));
        record.take(version);
        self.changed = true;
    }

    fn refuse(&mut self, catalog: &mut Catalog, name: &str, error: Error) {
        let record = catalog.plugin_mut(name);
        let error = match record.current() {
            Some(old) => error.within(format!("plugin `{}` stays at {}", record.name, old.short_hash())),
            None => error,
        };
        let is_news = record.refusal.replace(error.message.clone()).as_ref() != Some(&error.message);
        self.changed |= is_news;
        self.refused.push(Refusal { error, has_older: record.current().is_some(), is_news });
    }
}

impl Project {
    /// Takes the files of new plugins, and the changed files of those that are `replaceable`.
    pub(crate) fn take_plugins(&self, catalog: &mut Catalog, replaceable: impl Fn(&str) -> bool) -> Intake {
        let (mut intake, mut offered, files) = (Intake::default(), Vec::new(), self.plugin_files());
        let has_file = |name: &str| files.iter().any(|file| names::same(&file.name, name));
        let known = catalog.plugins.len();
        catalog.plugins.retain(|it| it.current().is_some() || has_file(&it.name));
        intake.changed = catalog.follow_renames(has_file) || catalog.plugins.len() < known;
        for file in &files {
            let record = catalog.plugin_mut(&file.name);
            if record.current().is_some() && !replaceable(&file.name) {
                continue;
            }
            let version = file.read().and_then(|content| {
                let is_new = record.taken.as_ref() != Some(&content.1);
                is_new.then(|| self.version_of(file, content, record)).transpose()
            });
            match version {
                Ok(None) => intake.changed |= record.refusal.take().is_some(),
                Ok(Some(version)) => offered.push((file.name.clone(), version)),
                Err(error) => intake.refuse(catalog, &file.name, error),
            }
        }
        let with_versions = |catalog: &Catalog, versions: &[(String, Version)]| {
            let mut after = catalog.clone();
            versions.iter().for_each(|(name, version)| after.plugin_mut(name).take(version.clone()));
            after.follow_renames(has_file);
            after
        };
        // Some may fit only together.
        let all_fit =
            offered.len() > 1 && self.refuse_harm(catalog, &with_versions(catalog, &offered)).is_ok();
        for (name, version) in offered {
            let alone =
                || self.refuse_harm(catalog, &with_versions(catalog, &[(name.clone(), version.clone())]));
            match if all_fit { Ok(()) } else { alone() } {
                Ok(()) => intake.take(catalog, &name, version),
                Err(error) => intake.refuse(catalog, &name, error),
            }
            catalog.follow_renames(has_file);
        }
        intake
    }

    /// For a statement that touches these entries: other plugins stay as they are.
    pub(crate) fn take_plugins_for(&self, catalog: &mut Catalog, id: &str) -> Intake {
        let used = catalog.by_id(id).map(|entry| catalog.plugins_of(entry)).unwrap_or_default();
        let used: Vec<String> = used.iter().map(|record| record.name.clone()).collect();
        self.take_plugins(catalog, |name| used.iter().any(|it| names::same(it, name)))
    }

    /// Fails with a mistake that a flow has with the plugins of `after`, and not with those of `before`.
    pub(super) fn refuse_harm(&self, before: &Catalog, after: &Catalog) -> Result<()> {
        let is_touched = |flow: &&Entry| {
            let (old, new) = (before.plugins_of(flow), after.plugins_of(flow));
            let is_shared =
                |name: &String| new.iter().filter(|it| it.functions().any(|own| own == name)).count() > 1;
            let is_replaced = |it: &&Record| {
                let now = new.iter().find(|now| now.name == it.name).map(|now| now.fingerprint());
                it.current().is_some() && now != Some(it.fingerprint())
            };
            old.iter().any(is_replaced)
                || new.len() > old.len() && new.iter().any(|it| it.functions().any(is_shared))
        };
        for flow in after.all(Kind::Flow).filter(is_touched) {
            let errors = self.stage_errors(after, flow);
            let known = if errors.is_empty() { Vec::new() } else { self.stage_errors(before, flow) };
            if let Some(mut error) =
                errors.into_iter().find(|it| known.iter().all(|old| old.message != it.message))
            {
                error.place = None;
                return Err(error.within(format!("flow `{}`", flow.definition.name.value)));
            }
        }
        Ok(())
    }

    /// The catalog with the plugins that a flow would use now. Nothing is stored.
    pub(crate) fn catalog_with_plugins(&self) -> Result<Catalog> {
        let mut catalog = Catalog::load(&self.lake)?;
        // A runner takes the files by itself.
        self.take_plugins(&mut catalog, |_| self.link.is_none());
        Ok(catalog)
    }
}
