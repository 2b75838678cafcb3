//! S3, Azure and Google Cloud Storage: requests that are repeated until they are answered.

use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error as Failure, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::{Builder, Runtime};
use weir_core::{Error, Options, Result};

use crate::{Outcome, PART_BYTES, Store, settings};

/// `object_store` itself repeats what was throttled or never sent. These tries are for the rest, such as a lost response.
pub const TRIES: u32 = 4;
const PARTS_AT_ONCE: usize = 4;

/// Connections live here, whichever thread asks.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name("weir-store").enable_all().build()
});

#[derive(Debug)]
pub struct Cloud {
    /// Its URL.
    pub bucket: String,
    objects: Arc<dyn ObjectStore>,
    has_passed_probe: AtomicBool,
}

fn generic(why: impl ToString) -> Failure {
    Failure::Generic { store: "object store", source: why.to_string().into() }
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0)
}

fn status(text: &str) -> Option<&str> {
    text.split_once("status code: ")?.1.split(':').next()
}

/// The cause and the fix. A store's answer may repeat a request with its token, so only its code and message stay.
pub fn explain(text: &str) -> (String, &'static str) {
    let Some(status) = status(text) else {
        let words = text.split(' ').map(|word| word.split('?').next().unwrap_or(word));
        return (words.collect::<Vec<_>>().join(" "), "check the store's endpoint, region and credentials");
    };
    let said = ["Code", "Message"].iter().filter_map(|name| element(text, name)?.lines().next());
    let fix = match status.get(..3) {
        Some("400" | "401" | "403") => "check the credentials, their rights on this path, and the region",
        Some("404") => "create the bucket or container, or correct the URL",
        _ => "check that the store is well",
    };
    ([status].into_iter().chain(said).collect::<Vec<_>>().join(": "), fix)
}

pub fn lacks_bucket(error: &Failure) -> bool {
    matches!(element(&error.to_string(), "Code"), Some("NoSuchBucket" | "ContainerNotFound"))
}

fn may_pass(error: &Failure) -> bool {
    let is_refusal = |status: &str| status.starts_with('4') && !["408", "429"].contains(&&status[..3]);
    matches!(error, Failure::Generic { .. }) && !status(&error.to_string()).is_some_and(is_refusal)
}

impl Cloud {
    pub fn open(location: &str, options: &Options) -> Result<(Self, Path)> {
        let (bucket, prefix) = settings::split(location)?;
        let objects = settings::connect(&bucket, options)?;
        Ok((Self { bucket, objects, has_passed_probe: false.into() }, prefix))
    }

    fn run<T: Send + 'static>(request: BoxFuture<'static, Outcome<T>>) -> Outcome<T> {
        let (sender, answer) = std::sync::mpsc::channel();
        RUNTIME.as_ref().map_err(generic)?.spawn(request.map(move |outcome| drop(sender.send(outcome))));
        answer.recv().map_err(|_| generic("its answer could not be read"))?
    }

    pub fn persist<T: Send + 'static>(
        &self,
        request: impl Fn(Arc<dyn ObjectStore>) -> BoxFuture<'static, Outcome<T>>,
    ) -> Outcome<T> {
        for tries in 1..TRIES {
            match Self::run(request(self.objects.clone())) {
                Err(error) if may_pass(&error) => std::thread::sleep(Duration::from_millis(25 << tries)),
                outcome => return outcome,
            }
        }
        Self::run(request(self.objects.clone()))
    }

    pub fn put(&self, path: &Path, bytes: Bytes) -> io::Result<()> {
        let part = |start: usize| Ok(bytes.slice(start..bytes.len().min(start + PART_BYTES as usize)));
        if bytes.len() as u64 > 2 * PART_BYTES {
            let parts: Vec<_> =
                (0..bytes.len()).step_by(PART_BYTES as usize).map(part).collect::<io::Result<_>>()?;
            return self.put_parts(path, || parts.clone().into_iter().map(Ok));
        }
        Ok(self.persist(|objects| {
            let (path, bytes) = (path.clone(), bytes.clone());
            async move { objects.put(&path, bytes.into()).await.map(drop) }.boxed()
        })?)
    }

    pub fn upload(&self, path: &Path, local: &std::path::Path) -> io::Result<()> {
        if local.metadata()?.len() <= 2 * PART_BYTES {
            return self.put(path, std::fs::read(local)?.into());
        }
        self.put_parts(path, || {
            let mut file = File::open(local);
            std::iter::from_fn(move || {
                let mut part = Vec::new();
                let file = file.as_mut().map_err(|error| io::Error::from(error.kind()));
                let read = file.and_then(|file| file.take(PART_BYTES).read_to_end(&mut part));
                read.map(|bytes| (bytes > 0).then(|| part.into())).transpose()
            })
        })
    }

    fn put_parts<I>(&self, path: &Path, parts: impl Fn() -> I) -> io::Result<()>
    where
        I: Iterator<Item = io::Result<Bytes>> + Send + 'static,
    {
        Ok(self.persist(|objects| {
            let (path, parts) = (path.clone(), parts());
            let upload = async move {
                let mut upload = objects.put_multipart(&path).await?;
                let sends = parts.map(|part| part.map(|part| upload.put_part(part.into())).map_err(generic));
                let sent = futures::stream::iter(sends).try_buffered(PARTS_AT_ONCE).try_collect::<()>().await;
                let outcome = if sent.is_ok() { upload.complete().await.map(drop) } else { sent };
                if outcome.is_err() {
                    let _ = upload.abort().await;
                }
                // An upload whose completion was repeated is no longer found.
                outcome.map_err(|it| {
                    if matches!(it, Failure::NotFound { .. }) { generic("the upload was lost") } else { it }
                })
            };
            upload.boxed()
        })?)
    }

    /// One try, whose error does not say that it had no effect.
    fn create(&self, path: &Path, bytes: Bytes) -> Outcome<()> {
        let (objects, path) = (self.objects.clone(), path.clone());
        Self::run(
            async move { objects.put_opts(&path, bytes.into(), PutMode::Create.into()).await.map(drop) }
                .boxed(),
        )
    }

    pub fn put_if_absent(&self, path: &Path, bytes: Bytes) -> io::Result<()> {
        Ok(self.create(path, bytes)?)
    }

    pub fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        Ok(self.persist(|objects| {
            let (from, to) = (from.clone(), to.clone());
            async move { objects.copy(&from, &to).await }.boxed()
        })?)
    }

    pub fn clear(&self, folder: &Path) -> io::Result<()> {
        Ok(self.persist(|objects| {
            let mut deleted =
                objects.delete_stream(objects.list(Some(folder)).map_ok(|it| it.location).boxed());
            let all = async move {
                while let Some(outcome) = deleted.next().await {
                    if !matches!(outcome, Err(Failure::NotFound { .. })) {
                        outcome?;
                    }
                }
                Ok(())
            };
            all.boxed()
        })?)
    }

    /// Makes sure, once, that the store refuses to create an object that exists.
    pub fn probe(&self, store: &Store) -> Result<()> {
        if self.has_passed_probe.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (root, name) = (store.root()?.0, format!("_weir/probe-{}", uuid::Uuid::new_v4().simple()));
        let path = root.path(&name)?;
        root.put(&name, "first")?;
        let is_unsupported = |error: &Failure| {
            matches!(error, Failure::NotImplemented { .. } | Failure::NotSupported { .. })
                || status(&error.to_string()).is_some_and(|it| it.starts_with("501"))
        };
        let mut outcome = self.create(&path, "second".into());
        for _ in 1..TRIES {
            if outcome.as_ref().is_err_and(|error| may_pass(error) && !is_unsupported(error)) {
                outcome = self.create(&path, "second".into());
            }
        }
        let removed = root.delete(&name);
        match outcome {
            Err(Failure::AlreadyExists { .. } | Failure::Precondition { .. }) => {
                removed.map(|()| self.has_passed_probe.store(true, Ordering::Relaxed))
            }
            Err(error) if !is_unsupported(&error) => Err(root.failed("write", &name, error)),
            _ => {
                let message = format!(
                    "the store of {} has no conditional put, so two writers could both commit",
                    root.location()
                );
                Err(Error::new("lake", message)
                    .fix("use a store, or a version of it, that honours `If-None-Match: *`"))
            }
        }
    }
}
