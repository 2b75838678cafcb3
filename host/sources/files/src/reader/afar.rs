//! Has executors read the queue of files: large ones in cuts, small ones several at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::source::{Boundary, Event};
use weir_core::split::{Executors, Haul, Reading, SPLIT_BYTES};
use weir_core::{Error, Result};
use weir_records::infer::Survey;

use super::{FileReader, changed};
use crate::content::Cut;
use crate::listing::File;
use crate::split::{Piece, Read, Seen, Split};
use crate::survey::SAMPLE_BYTES;

const FILES_A_SPLIT: usize = 256;

struct Planned {
    file: File,
    /// Those still to read. `None` is the whole file.
    cuts: VecDeque<Option<Cut>>,
    seen: Survey,
}

/// A split that is being read.
struct Begun {
    reading: Reading<Vec<Read>>,
    pieces: usize,
    /// Its last piece ends its file.
    ends: bool,
}

pub struct Afar {
    executors: Arc<dyn Executors>,
    split_bytes: u64,
    /// So many files at the front of the queue are planned or being read.
    taken: usize,
    planned: VecDeque<Planned>,
    begun: VecDeque<Begun>,
    /// That of the first file, once a part of it has been handed on.
    hash: Option<[u8; 8]>,
    boundary: Option<Boundary>,
}

impl Afar {
    pub fn new(executors: Arc<dyn Executors>) -> Self {
        let of_tests = std::env::var("WEIR_SPLIT_BYTES").ok().filter(|_| cfg!(debug_assertions));
        let split_bytes = of_tests.and_then(|text| text.parse().ok()).unwrap_or(SPLIT_BYTES);
        let (planned, begun) = Default::default();
        Self { executors, split_bytes, taken: 0, planned, begun, hash: None, boundary: None }
    }

    fn forget(&mut self) {
        *self = Self::new(self.executors.clone());
    }
}

impl FileReader {
    /// `None` if there is nothing for executors to do.
    pub(super) fn next_afar(&mut self, afar: &mut Afar, wait: Duration) -> Result<Option<Event>> {
        if let Some(boundary) = afar.boundary.take() {
            return Ok(Some(Event::Boundary(boundary)));
        }
        while afar.begun.len() <= afar.executors.threads() && self.begin_split(afar)? {}
        let Some(first) = afar.begun.front() else { return Ok(None) };
        let Some(Haul { mut batches, report }) = first.reading.wait(wait)? else {
            return Ok(Some(Event::Nothing));
        };
        let (is_whole, ends) = (report.len() == first.pieces, first.ends);
        afar.begun.pop_front();
        if report.is_empty() {
            return self.miss(afar, 0).map(|()| Some(Event::Nothing));
        }
        batches.truncate(report.iter().map(|read| read.batches).sum());
        for read in report {
            read.guesses.iter().for_each(|guess| tracing::warn!("{guess}"));
            afar.hash = afar.hash.or(read.hash);
            if let Some(file) = self.queue.pop_front_if(|_| ends) {
                let mut boundary = self.finish(&file, afar.hash.take())?;
                boundary.state.extend(afar.boundary.take().into_iter().flat_map(|earlier| earlier.state));
                (afar.boundary, afar.taken) = (Some(boundary), afar.taken - 1);
            }
        }
        if !is_whole {
            // The file that stopped it comes first next time, and fails then if it must.
            let boundary = afar.boundary.take();
            afar.forget();
            afar.boundary = boundary;
        }
        Ok(Some(Event::Staged(batches)))
    }

    /// An executor has not found the file at this place in the queue.
    fn miss(&mut self, afar: &mut Afar, place: usize) -> Result<()> {
        let file = &self.queue[place];
        if file.is_unchanged()? {
            let error = Error::new(
                "files",
                format!("an executor does not have {} as this machine has it", file.name),
            );
            return Err(error.fix(
                "keep the files in an object store, or mount their folder at the same path everywhere",
            ));
        }
        if afar.hash.is_some() {
            return Err(changed(file));
        }
        afar.forget();
        (self.complete, self.next_poll) = (false, Instant::now());
        self.queue.clear();
        Ok(())
    }

    /// Says whether one could begin.
    fn begin_split(&mut self, afar: &mut Afar) -> Result<bool> {
        if afar.planned.is_empty() && afar.taken < self.queue.len() {
            self.plan(afar)?;
        }
        let (mut pieces, mut bytes, mut ends) = (Vec::<Piece>::new(), 0, true);
        // Files that are read together are committed together.
        let most = if self.request.gather.is_zero() { 1 } else { FILES_A_SPLIT };
        while let Some(next) = afar.planned.front_mut() {
            let mut columns = self.columns.clone();
            columns.extend(next.seen.clone());
            bytes += next.file.stamp.size;
            // A position has the columns of the files before it, and no later ones.
            let waits =
                columns.schema != self.columns.schema && !(afar.begun.is_empty() && pieces.is_empty());
            if waits || (!pieces.is_empty() && (bytes > afar.split_bytes || pieces.len() == most)) {
                break;
            }
            if columns.is_empty() {
                // It has no rows, or none that can be read. Which, shows here.
                afar.forget();
                break;
            }
            self.columns = columns;
            self.columns
                .check_limits()
                .map_err(|error| error.within(format!("cannot read {}", next.file.name)))?;
            pieces.push((next.file.reference()?, next.cuts.pop_front().flatten()));
            ends = afar.planned.pop_front_if(|it| it.cuts.is_empty()).is_some();
        }
        let count = pieces.len();
        if count > 0 {
            let reading = afar.executors.read(&Split::Read(self.target()?, pieces))?;
            afar.begun.push_back(Begun { reading, pieces: count, ends });
        }
        Ok(count > 0)
    }

    /// Has the next files cut, and their columns inferred.
    fn plan(&mut self, afar: &mut Afar) -> Result<()> {
        let (executors, size, mut before) = (afar.executors.clone(), afar.split_bytes, 0);
        let most = SAMPLE_BYTES.max(4 * size * executors.threads() as u64);
        let has_room = |file: &&File| (before < most, before += file.stamp.size).0;
        let files: Vec<File> = self.queue.iter().skip(afar.taken).take_while(has_room).cloned().collect();
        let cut = |file: &File| {
            executors.read::<Option<Vec<Cut>>>(&Split::Cut(self.columns.clone(), file.reference()?, size))
        };
        let cutting = files.iter().map(|file| (file.stamp.size > size).then(|| cut(file)).transpose());
        let (cutting, mut planned) = (cutting.collect::<Result<Vec<_>>>()?, Vec::new());
        for (file, cutting) in files.into_iter().zip(cutting) {
            let cuts = cutting.map_or(Ok(Some(Vec::new())), |it| it.finish().map(|haul| haul.report))?;
            let Some(cuts) = cuts else { return self.miss(afar, afar.taken + planned.len()) };
            let cuts = if cuts.is_empty() { [None].into() } else { cuts.into_iter().map(Some).collect() };
            planned.push(Planned { file, cuts, seen: Survey::default() });
        }
        if self.columns.inferred {
            for (place, seen) in self.survey(&executors, &planned, size)? {
                let Some(seen) = seen else { return self.miss(afar, afar.taken + place) };
                planned[place].seen.absorb(Survey::of(seen));
            }
        }
        if self.columns.is_empty() {
            let (mut first, mut before) = (Survey::default(), 0);
            let sampled =
                planned.iter().take_while(|it| (before < SAMPLE_BYTES, before += it.file.stamp.size).0);
            sampled.for_each(|it| first.absorb(it.seen.clone()));
            planned[0].seen = first;
        }
        afar.taken += planned.len();
        afar.planned = planned.into();
        Ok(())
    }

    /// What each piece holds, with the place of its file.
    fn survey(
        &self,
        executors: &Arc<dyn Executors>,
        planned: &[Planned],
        size: u64,
    ) -> Result<Vec<(usize, Option<Seen>)>> {
        let (mut splits, mut places, mut bytes) = (Vec::<Vec<Piece>>::new(), Vec::new(), 0);
        for (place, Planned { file, cuts, .. }) in planned.iter().enumerate() {
            for &cut in cuts {
                bytes += file.stamp.size;
                if splits.last().is_none_or(|last| bytes > size || last.len() == FILES_A_SPLIT) {
                    splits.push(Vec::new());
                    bytes = file.stamp.size;
                }
                let last = splits.len() - 1;
                splits[last].push((file.reference()?, cut));
                places.push(place);
            }
        }
        let begin =
            |pieces| executors.read::<Vec<Option<Seen>>>(&Split::Survey(self.columns.clone(), pieces));
        let begun = splits.into_iter().map(begin).collect::<Result<Vec<_>>>()?;
        let hauls = begun.into_iter().map(Reading::finish).collect::<Result<Vec<_>>>()?;
        Ok(places.into_iter().zip(hauls.into_iter().flat_map(|haul| haul.report)).collect())
    }
}
