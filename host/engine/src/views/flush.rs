//! `FLUSH`: waits until views and sinks show what their inputs have now.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use weir_core::{Error, Result, bell};
use weir_lake::{Point, Snapshot};

use super::check::in_order;
use super::record::Records;
use super::status::Condition;
use super::{job, target_of};
use crate::Project;
use crate::catalog::{Catalog, Entry};
use crate::flow::Context;
use crate::owner::Owner;

impl Project {
    /// Runs their jobs here if no process runs the flows.
    pub(crate) fn flush(&self, is_wanted: impl Fn(&Entry) -> bool, cancelled: &AtomicBool) -> Result<()> {
        self.await_flows([]);
        let catalog = Catalog::load(&self.lake)?;
        let (mut owner, mut asked) = (Owner::claim_if_free(self, None)?.map(Arc::new), Instant::now());
        for job in in_order(&catalog)?.into_iter().filter(|job| is_wanted(job)) {
            let run = |owner: &Option<Arc<Owner>>| {
                let context =
                    owner.clone().map(|owner| Context::alone(self, owner, &catalog, job)).transpose()?;
                context.iter().for_each(|context| job::supervise(context, &catalog, job));
                Ok::<_, Error>(())
            };
            run(&owner)?;
            for member in catalog.members_of(job) {
                let point = |origin: &super::binding::Origin| {
                    origin.locate(self, &catalog).ok()?.load().ok()?.point()
                };
                let (points, mut heard): (Vec<_>, _) = (member.origins().iter().map(point).collect(), 0);
                while owner.is_none() && !self.has_reached(&job.id, &member.id, &points)? {
                    if cancelled.load(Ordering::Relaxed) {
                        return Err(Error::new("cancelled", "the wait was cancelled"));
                    }
                    heard = bell::wait(heard, Duration::from_millis(20));
                    // Whoever had the lake may have been another statement.
                    if asked.elapsed() >= Duration::from_secs(1) {
                        (owner, asked) = (Owner::claim_if_free(self, None)?.map(Arc::new), Instant::now());
                        run(&owner)?;
                    }
                }
                if let Condition::Failed(error) = Condition::load(self, &member.id)? {
                    return Err(Error::new("failed", format!("the {} has failed: {error}", member.title())));
                }
            }
        }
        Ok(())
    }

    /// Also true if it cannot get there by itself.
    fn has_reached(&self, job_id: &str, member_id: &str, points: &[Option<Point>]) -> Result<bool> {
        let (catalog, record) = (Catalog::load(&self.lake)?, Records::new(self, job_id)?.load()?);
        let Some(entry) = catalog.by_id(member_id) else { return Ok(true) };
        let is_far_enough = |(own, wanted): (&Point, &Option<Point>)| {
            wanted.as_ref().is_none_or(|wanted| own.table == wanted.table && own.version >= wanted.version)
        };
        let member = record.members.get(member_id).filter(|member| member.is_built(entry));
        if member
            .and_then(|it| it.live.as_ref())
            .is_some_and(|live| live.points.iter().zip(points).all(is_far_enough))
        {
            let writes = record.table.pending.is_some() || record.table.switches;
            return Ok(!writes
                || Snapshot::load(target_of(entry)?.store(&self.lake)?)?.published(job_id) >= record.sync);
        }
        Ok(match Condition::load(self, member_id)? {
            Condition::Sound => false,
            Condition::Waiting(_) => points.contains(&None),
            Condition::Failed(_) => true,
        })
    }
}
