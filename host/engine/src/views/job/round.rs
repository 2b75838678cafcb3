//! One round of a job: a slice of each build, the inputs' news, and the sync that commits them.

use std::time::{Duration, Instant};

use weir_core::source::Backlog;
use weir_core::{Error, Result, fault};
use weir_stages::sql::incremental::inconsistent;

use super::generation::{Generation, News, Outlet};
use super::member::Member;
use super::{Job, Setting};
use crate::flow::status::Counts;
use crate::monitor::model::Step;
use crate::views::sink::Shared;

/// A build commits what it has after this many of the job's intervals, and after this long at most.
const SLICE_INTERVALS: u32 = 30;
const LONGEST_SLICE: Duration = Duration::from_secs(10);

impl Setting<'_> {
    fn outlet<'a>(&'a self, writes: &'a mut u64) -> Outlet<'a> {
        Outlet {
            context: self.context,
            live: None,
            writes,
            required: &self.required,
            counts: Counts::default(),
        }
    }

    fn spend(&self, member: &Member, step: Step, rows: u64, began: Instant) {
        self.context.meter_of(&member.entry).lock().spend(
            step,
            String::new(),
            rows as usize,
            began.elapsed(),
        );
    }
}

fn shared<'a>(table: &'a mut weir_lake::Table, others: &'a [Member]) -> Shared<'a> {
    Shared { table, others: others.iter().filter_map(|it| it.live.as_ref()?.supplier.as_ref()).collect() }
}

impl Job<'_> {
    /// Says whether the table has changed, or anything was committed.
    pub(super) fn round(&mut self) -> Result<bool> {
        let begun = Instant::now();
        // Vacuum waits for a build only once its start is on record.
        if self.dirty {
            self.sync(begun, self.setting.lock()?.as_ref())?;
        }
        let loaded =
            self.load(begun + (self.setting.options.interval * SLICE_INTERVALS).min(LONGEST_SLICE))?;
        let mut news = Vec::new();
        for (index, member) in self.members.iter_mut().enumerate() {
            self.troubles.blamed = Some((member.entry.id.clone(), false));
            let running = member.live.as_mut().and_then(|live| live.running.as_mut());
            news.extend(running.map_or(Ok(None), |running| running.advance())?.map(|own| (index, own)));
        }
        self.troubles.blamed = None;
        // In an object store a lock takes requests.
        let is_idle = news.is_empty() && loaded.is_empty() && !self.dirty;
        let (lock, before) =
            (if is_idle { None } else { self.setting.lock()? }, self.table.snapshot().point());
        if !self.setting.is_view() {
            self.table.refresh()?;
            self.table.adopt_metadata();
        }
        // The later write wins, so sinks go in the order of their inputs' commits.
        news.sort_by_key(|(_, own)| own.1);
        news.into_iter()
            .try_for_each(|(index, own)| self.with_member(index, false, |job, it| job.follow(it, own)))?;
        loaded.into_iter().try_for_each(|index| self.with_member(index, true, Self::switch))?;
        let has_worked = self.dirty || before != self.table.snapshot().point();
        if self.dirty { self.sync(begun, lock.as_ref()) } else { Ok(()) }.map(|()| has_worked)
    }

    /// While it works, the job's members are the others.
    fn with_member(
        &mut self,
        index: usize,
        builds: bool,
        work: impl FnOnce(&mut Self, &mut Member) -> Result<()>,
    ) -> Result<()> {
        let mut member = self.members.remove(index);
        self.troubles.blamed = Some((member.entry.id.clone(), builds));
        let (began, before) = (Instant::now(), member.counts.read);
        work(self, &mut member)?;
        self.setting.spend(&member, Step::Query, member.counts.read - before, began);
        (self.troubles.blamed, self.dirty) = (None, true);
        self.members.insert(index, member);
        Ok(())
    }

    /// Gives the members whose next generation has read its inputs whole.
    fn load(&mut self, deadline: Instant) -> Result<Vec<usize>> {
        let (mut loaded, mut backlog) = (Vec::new(), None);
        for (index, member) in self.members.iter_mut().enumerate() {
            let Some(next) = member.next.as_mut().filter(|next| next.running.is_some()) else { continue };
            self.troubles.blamed = Some((member.entry.id.clone(), true));
            let (mut outlet, began) = (self.setting.outlet(&mut self.record.writes), Instant::now());
            let is_loaded = next.load(&mut outlet, deadline)?;
            loaded.extend(is_loaded.then_some(index));
            let own = next.record.build.as_ref().filter(|_| !is_loaded).map(|build| Backlog {
                what: format!("the build of {}", member.entry.title()),
                done: build.progress(),
            });
            backlog = own.clone().or(backlog);
            self.setting.context.meter_of(&member.entry).lock().backlog = own;
            self.setting.spend(member, Step::Query, outlet.counts.read, began);
            member.counts += outlet.counts;
            self.dirty = true;
        }
        self.setting.context.report.lock().backlog = backlog;
        Ok(loaded)
    }

    fn follow(&mut self, member: &mut Member, news: News) -> Result<()> {
        let Some(live) = &mut member.live else { return Ok(()) };
        if news.1 > 0 {
            self.setting.context.meter_of(&member.entry).lock().waiting_since.get_or_insert(news.1 * 1000);
        }
        let mut outlet = self.setting.outlet(&mut self.record.writes);
        outlet.live = Some((shared(&mut self.table, &self.members), &mut member.rejects));
        live.apply(news, &mut outlet)?;
        member.counts += outlet.counts;
        if !self.setting.is_view() {
            return Ok(());
        }
        self.table.flush()?;
        if self.table.take_missed() > 0 { Err(inconsistent()) } else { Ok(()) }
    }

    /// The next generation catches up, and comes into force with this sync.
    fn switch(&mut self, member: &mut Member) -> Result<()> {
        let mut next: Generation = member.next.take().ok_or_else(|| Error::bug("nothing was built"))?;
        if let Some(news) = next.running.as_mut().map_or(Ok(None), |running| running.advance())? {
            let mut outlet = self.setting.outlet(&mut self.record.writes);
            next.apply(news, &mut outlet)?;
            member.counts += outlet.counts;
        }
        let standing = next.record.build.take().unwrap_or_default().standing;
        if let Some(branch) = next.branch.take() {
            (self.record.table, self.table) = (standing, branch);
            (self.record.table.branch, self.record.table.switches) =
                (self.table.branch().map(str::to_owned), true);
        }
        if let Some(supplier) = &next.supplier {
            let old = member.live.as_ref().and_then(|live| live.supplier.as_ref());
            supplier.take_over(old, &mut shared(&mut self.table, &self.members))?;
        }
        member.rejects.replace(&*next.tally)?;
        member.note = Some(if member.live.replace(next).is_some() { "rebuilt" } else { "built" }.into());
        self.troubles.switched(&self.setting, &member.entry)?;
        fault::point("view-switching")
    }

    fn sync(&mut self, begun: Instant, lock: Option<&weir_lake::Lock>) -> Result<()> {
        let (Setting { context, job, .. }, record) = (&self.setting, &mut self.record);
        let began = Instant::now();
        record.sync.0 += 1;
        record.table.pending = self.table.prepare()?;
        for member in &mut self.members {
            record.members.insert(member.entry.id.clone(), member.prepare(record.sync, begun)?);
        }
        fault::point("view-state-written")?;
        context.owner.check()?;
        lock.map_or(Ok(()), |lock| lock.check())?;
        if !self.records.0.put(record.sync.0, record)? {
            context.owner.check()?;
            return Err(Error::retry(
                "conflict",
                "the process that ran before this one committed one more sync",
            ));
        }
        context.owner.check()?;
        fault::point("view-committed")?;
        self.members.iter_mut().try_for_each(|member| member.publish(&job.id, record.sync))?;
        record.table.publish(&mut self.table, &job.id, record.sync)?;
        fault::point("view-published")?;
        self.dirty = false;
        for member in &mut self.members {
            if let Some(own) = record.members.get(&member.entry.id).filter(|_| context.monitor.is_some()) {
                let (meter, committed) = (context.meter_of(&member.entry), own.for_meter(&member.entry));
                let mut readings = meter.lock();
                readings.backlog.take_if(|_| own.next.is_none());
                readings.committed = committed;
            }
            self.setting.spend(member, Step::Commit, member.counts.read, began);
            self.troubles.committed(context, &member.entry, std::mem::take(&mut member.counts));
        }
        context.owner.check()?;
        self.records.0.remove_before(record.sync.0)?;
        self.remove_old_state()
    }

    fn remove_old_state(&self) -> Result<()> {
        let (states, generations) =
            (self.setting.states()?, || self.members.iter().flat_map(Member::generations));
        generations().try_for_each(|it| it.tally.remove_unneeded(&it.record.state))?;
        let is_old = |name: &str| generations().all(|generation| generation.record.id != name);
        states
            .folders()?
            .iter()
            .filter(|name| is_old(name))
            .try_for_each(|name| states.child(name)?.clear())?;
        for cache in std::fs::read_dir(self.setting.cache("")).into_iter().flatten().flatten() {
            if is_old(&cache.file_name().to_string_lossy()) {
                let _ = std::fs::remove_dir_all(cache.path());
            }
        }
        Ok(())
    }
}
