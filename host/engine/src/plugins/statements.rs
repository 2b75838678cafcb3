//! `SHOW PLUGINS`, and `DESCRIBE`, `ALTER` and `DROP PLUGIN`.

use chrono::{DateTime, SecondsFormat};
use weir_core::{Error, Located, Result, names};
use weir_sandbox::Limits;
use weir_sql::{Kind, PluginAlteration};

use crate::Project;
use crate::catalog::Catalog;
use crate::catalog::plugins::Record;
use crate::listings::Properties;

impl Project {
    /// What to say of a plugin that is in force without a file.
    pub(crate) fn lacking_file(&self, record: &Record) -> Option<String> {
        let (name, current) =
            (&record.name, record.current().filter(|_| !self.has_plugin_file(&record.name))?);
        Some(format!(
            "plugin `{name}` stays at {}: plugins/{name}.wasm is gone, and the lake has its code; DROP PLUGIN removes it",
            current.short_hash()
        ))
    }

    /// Why its file is not what is in force.
    pub(crate) fn plugin_problem(&self, record: &Record) -> Option<String> {
        let rolled_back = record
            .is_rolled_back()
            .then(|| "it was rolled back; ALTER PLUGIN … RELOAD takes its file again".into());
        self.lacking_file(record).or(record.refusal.clone()).or(rolled_back)
    }

    pub(crate) fn describe_plugin(&self, catalog: &Catalog, record: &Record) -> Result<Properties> {
        let mut all = Properties::default();
        all.add("name", &record.name);
        if let Some(current) = record.current() {
            let manifest = &current.manifest;
            all.add("exports", manifest.exports());
            if let Some(options) = &manifest.options {
                let mut named: Vec<&str> = Vec::new();
                for option in options {
                    named.extend((!named.contains(&&*option.name)).then_some(&*option.name));
                }
                all.add("options", named.join(", "));
                for option in options.iter().filter(|option| !option.help.is_empty()) {
                    all.add(&format!("{} option {}", option.role.name(), option.name), &option.help);
                }
            }
            all.add(
                "functions",
                manifest.functions.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
            );
            all.add("hash", &current.hash);
            all.add("wit", &manifest.wit);
        }
        let (flows, stages): (Vec<_>, Vec<_>) =
            catalog.users_of(&record.name).partition(|it| it.definition.kind() >= Kind::Flow);
        for (property, users) in [("used_by", flows), ("stages", stages)] {
            all.add(
                property,
                users.iter().map(|it| it.definition.name.as_str()).collect::<Vec<_>>().join(", "),
            );
        }
        Limits::NAMES.iter().zip(record.limits()?.texts()).for_each(|(name, limit)| all.add(name, limit));
        self.plugin_problem(record).inspect(|why| all.add("problem", why));
        for (age, version) in record.versions.iter().rev().enumerate().skip(1) {
            let at = DateTime::from_timestamp(version.taken_at, 0).unwrap_or_default();
            all.add(
                &format!("earlier {age}"),
                format!("{} of {}", version.hash, at.to_rfc3339_opts(SecondsFormat::Secs, true)),
            );
        }
        Ok(all)
    }

    pub(crate) fn describe_plugins(&self) -> Result<Vec<Properties>> {
        let mut catalog = self.catalog_with_plugins()?;
        catalog.plugins.sort_by_key(|record| record.name.to_lowercase());
        catalog.plugins.iter().map(|record| self.describe_plugin(&catalog, record)).collect()
    }

    pub(crate) fn alter_plugin(&self, name: &Located, alteration: &PluginAlteration) -> Result<String> {
        let is_it = |other: &str| names::same(other, name);
        loop {
            let mut before = Catalog::load(&self.lake)?;
            // A rollback starts from what DESCRIBE shows, which without a runner includes a file that waits.
            let rolls_back = matches!(alteration, PluginAlteration::Rollback) && self.link.is_none();
            let intake = self.take_plugins(&mut before, |name| rolls_back && is_it(name));
            before.require_plugin(name)?;
            let mut catalog = before.clone();
            let record = catalog.plugin_mut(name);
            match alteration {
                PluginAlteration::Rollback if record.versions.len() < 2 => {
                    return Err(Error::new(
                        "plugin",
                        format!("the plugin `{}` has no earlier version", record.name),
                    ));
                }
                PluginAlteration::Rollback => _ = record.versions.pop(),
                PluginAlteration::Reload => {
                    self.plugin_from_file(&before, name)?;
                    record.taken = None;
                    let refused = self.take_plugins(&mut catalog, is_it).refused;
                    refused.into_iter().find(|it| it.has_older).map_or(Ok(()), |it| Err(it.error))?;
                }
                PluginAlteration::Set(options) => {
                    Limits::parse(options)?;
                    for key in Limits::NAMES {
                        record.limits.extend(options.text(key)?.map(|text| (key.to_owned(), text.value)));
                    }
                    // Its file may have been refused for want of them.
                    if record.refusal.is_some() {
                        self.take_plugins(&mut catalog, is_it);
                    }
                }
            }
            if !matches!(alteration, PluginAlteration::Reload) {
                self.refuse_harm(&before, &catalog)?;
            }
            if catalog.commit()? {
                intake.tell(&catalog);
                self.await_flows(catalog.users_of(name));
                let record = catalog.require_plugin(name)?;
                return Ok(match (alteration, record.current()) {
                    (PluginAlteration::Set(_), _) | (_, None) => format!("altered plugin {}", record.name),
                    (_, Some(current)) => format!("plugin {} is now {}", record.name, current.short_hash()),
                });
            }
        }
    }

    pub(crate) fn drop_plugin(&self, name: &Located, if_exists: bool) -> Result<String> {
        loop {
            let mut catalog = Catalog::load(&self.lake)?;
            if self.has_plugin_file(name) {
                let error = Error::new("in-use", format!("the plugin `{}` still has its file", name.value));
                return Err(error
                    .at(&name.place)
                    .fix(format!("delete it from {} first", self.plugins_folder().display())));
            }
            if if_exists && catalog.plugin(name).is_none() {
                return Ok(format!("there is no plugin {}", name.value));
            }
            catalog.require_plugin(name)?;
            catalog.remove_plugin(name)?;
            if catalog.commit()? {
                return Ok(format!("dropped plugin {}", name.value));
            }
        }
    }
}
