//! Notices files that arrive in `plugins/` while the flows run, and takes them in the background.

use std::thread::JoinHandle;

use weir_core::{Result, names};

use super::folder::File;
use crate::Project;
use crate::catalog::Catalog;

pub struct Watch {
    /// As they were when they were last taken.
    taken: Vec<File>,
    seen: Vec<File>,
    /// Gives the files that it has dealt with.
    work: Option<JoinHandle<Option<Vec<File>>>>,
}

impl Watch {
    /// To be made before the files are first taken.
    pub fn new(project: &Project) -> Self {
        let files = project.plugin_files();
        Self { taken: files.clone(), seen: files, work: None }
    }

    /// Files are taken once two looks have found them the same.
    pub fn look(&mut self, project: &Project) {
        if let Some(files) = self.work.take_if(|work| work.is_finished()).and_then(|work| work.join().ok()?) {
            self.taken = files;
        }
        let is_still = std::mem::replace(&mut self.seen, project.plugin_files()) == self.seen;
        if is_still && self.work.is_none() && self.seen != self.taken {
            let (project, before, now) = (project.clone(), self.taken.clone(), self.seen.clone());
            let work = move || {
                let taken = project.reload_plugins(&before, &now);
                taken
                    .inspect_err(|error| tracing::warn!("the plugins are not reloaded yet: {error}"))
                    .ok()
                    .map(|()| now)
            };
            self.work = std::thread::Builder::new().stack_size(weir_core::pool::STACK_BYTES).spawn(work).ok();
        }
    }
}

impl Project {
    fn reload_plugins(&self, before: &[File], now: &[File]) -> Result<()> {
        let has_changed =
            |name: &str| now.iter().any(|file| names::same(&file.name, name) && !before.contains(file));
        loop {
            let mut catalog = Catalog::load(&self.lake)?;
            // What was refused may fit now that another has changed.
            let refused: Vec<String> =
                catalog.plugins.iter().filter(|it| it.refusal.is_some()).map(|it| it.name.clone()).collect();
            let intake = self.take_plugins(&mut catalog, |name| {
                has_changed(name) || refused.iter().any(|it| names::same(it, name))
            });
            if intake.changed && !catalog.commit()? {
                continue;
            }
            intake.tell(&catalog);
            for (name, _) in intake.taken.iter().filter(|(_, replaces)| !replaces) {
                tracing::info!("plugin `{name}` is loaded");
            }
            let gone = before.iter().filter(|file| now.iter().all(|it| !names::same(&it.name, &file.name)));
            gone.filter_map(|file| self.lacking_file(catalog.plugin(&file.name)?))
                .for_each(|why| tracing::warn!("{why}"));
            self.await_flows([]);
            return Ok(());
        }
    }
}
