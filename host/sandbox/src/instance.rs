//! One running guest: what it may import, and its limits.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime::{Engine, ResourceLimiter, Store, StoreContextMut, bail};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host as _;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use weir_core::{Error, Result, State, StateEntry};

use crate::contract::weir::plugin::{logging, state, types};

pub const TICK: Duration = Duration::from_millis(10);
const MEMORY_BYTES: usize = 256 << 20;
const TABLE_ELEMENTS: usize = 1 << 20;
const TRANSFER_BYTES: usize = 128 << 20;
const STATE_KEY_BYTES: usize = 4 << 10;
pub const STATE_VALUE_BYTES: usize = 1 << 20;
const MESSAGE_CHARS: usize = 1000;
const MESSAGES_A_CALL: usize = 100;

/// The time for one call.
pub static TIME_LIMIT: LazyLock<Duration> = LazyLock::new(|| {
    let milliseconds = std::env::var("WEIR_PLUGIN_TIMEOUT_MS").ok().and_then(|text| text.parse::<u32>().ok());
    Duration::from_millis(milliseconds.unwrap_or(10_000).into())
});

/// A call that the guest spoiled. Its instance is not used again.
#[derive(Debug)]
pub struct Trap {
    pub reason: String,
    pub timed_out: bool,
}

impl From<String> for Trap {
    fn from(reason: String) -> Self {
        Self { reason, timed_out: false }
    }
}

/// The outer error is the host's, and the inner one the guest's.
pub type Outcome<T> = Result<Result<T, Trap>>;

pub fn shorten(message: &str) -> String {
    message.trim().chars().take(MESSAGE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub struct Host {
    plugin: String,
    wasi: WasiCtx,
    resources: ResourceTable,
    stderr: MemoryOutputPipe,
    memory: usize,
    state: Option<Arc<dyn State>>,
    /// Applied when the call has succeeded.
    puts: HashMap<Vec<u8>, Option<Vec<u8>>>,
    put_bytes: usize,
    messages: usize,
    last_error: Option<String>,
    host_failure: Option<Error>,
}

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<Host>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    crate::contract::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
    // A sleeping guest runs no code and so could not be interrupted. Every sleep ends within a tick.
    const LONGEST_SLEEP: u64 = TICK.as_nanos() as u64;
    let mut clock = linker.allow_shadowing(true).instance("wasi:clocks/monotonic-clock@0.2.12")?;
    clock.func_wrap("subscribe-duration", |mut store: StoreContextMut<Host>, (nanos,): (u64,)| {
        Ok((store.data_mut().clocks().subscribe_duration(nanos.min(LONGEST_SLEEP))?,))
    })?;
    clock.func_wrap("subscribe-instant", |mut store: StoreContextMut<Host>, (when,): (u64,)| {
        let mut clocks = store.data_mut().clocks();
        let nanos = when.saturating_sub(clocks.now()?);
        Ok((clocks.subscribe_duration(nanos.min(LONGEST_SLEEP))?,))
    })?;
    Ok(linker)
}

pub struct Instance(pub Store<Host>);

impl Instance {
    pub fn new(engine: &Engine, plugin: &str) -> Self {
        let stderr = MemoryOutputPipe::new(1 << 20);
        let wasi = WasiCtx::builder().stderr(stderr.clone()).allow_tcp(false).allow_udp(false).build();
        let host = Host {
            plugin: plugin.to_owned(),
            wasi,
            resources: ResourceTable::new(),
            stderr,
            memory: 0,
            state: None,
            puts: HashMap::new(),
            put_bytes: 0,
            messages: 0,
            last_error: None,
            host_failure: None,
        };
        let mut store = Store::new(engine, host);
        store.limiter(|host| host);
        store.set_hostcall_fuel(TRANSFER_BYTES);
        Self(store)
    }

    /// Some runtimes leak with every call, so an instance is replaced well before a limit.
    pub fn is_worn(&self) -> bool {
        let host = self.0.data();
        host.memory > MEMORY_BYTES / 2 || host.stderr.contents().len() > 64 << 10
    }

    /// Runs `call`, which also validates the guest's answer, and keeps its puts if all went well.
    pub fn call<T>(
        &mut self,
        limit: Duration,
        state: Option<&Arc<dyn State>>,
        call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<Result<T, String>>,
    ) -> Outcome<T> {
        self.0.set_epoch_deadline(limit.div_duration_f64(TICK).ceil() as u64 + 1);
        let host = self.0.data_mut();
        (host.state, host.put_bytes, host.messages, host.last_error) = (state.cloned(), 0, 0, None);
        let answer = call(&mut self.0);
        let host = self.0.data_mut();
        let puts = std::mem::take(&mut host.puts);
        if let Some(failure) = host.host_failure.take() {
            return Err(failure);
        }
        match answer {
            Ok(Ok(value)) => {
                if let Some(message) = host.last_error.take() {
                    tracing::warn!("plugin {}: {message}", host.plugin);
                }
                let entries: Vec<_> =
                    puts.into_iter().map(|(key, value)| StateEntry { key, value }).collect();
                state.map_or(Ok(()), |state| state.put(&entries)).map(|()| Ok(value))
            }
            Ok(Err(reason)) => Ok(Err(shorten(&reason).into())),
            Err(error) => Ok(Err(host.explain(&error, limit))),
        }
    }
}

impl Host {
    fn explain(&mut self, error: &wasmtime::Error, limit: Duration) -> Trap {
        let trap = error.downcast_ref::<wasmtime::Trap>();
        let cause = match trap {
            Some(wasmtime::Trap::Interrupt) => format!("it ran out of time ({limit:?})"),
            Some(wasmtime::Trap::UnreachableCodeReached) => "it panicked".into(),
            _ => shorten(&error.root_cause().to_string()),
        };
        let printed = self.stderr.contents();
        let printed = String::from_utf8_lossy(&printed[printed.len().saturating_sub(MESSAGE_CHARS)..]);
        let said = self.last_error.take().unwrap_or_else(|| shorten(&printed));
        let reason = if said.is_empty() { cause } else { format!("{cause}: {said}") };
        Trap { reason, timed_out: trap == Some(&wasmtime::Trap::Interrupt) }
    }

    fn state(&self) -> wasmtime::Result<Arc<dyn State>> {
        self.state
            .clone()
            .ok_or_else(|| wasmtime::format_err!("it used state in `init`, or without a stateful plan"))
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl ResourceLimiter for Host {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add(desired - current);
        if self.memory > MEMORY_BYTES {
            bail!("it ran out of memory ({} MiB)", MEMORY_BYTES >> 20);
        }
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= TABLE_ELEMENTS)
    }

    fn tables(&self) -> usize {
        32
    }
}

impl types::Host for Host {}

impl state::Host for Host {
    fn get(&mut self, keys: Vec<Vec<u8>>) -> wasmtime::Result<Vec<Option<Vec<u8>>>> {
        let (state, mut values, mut bytes) = (self.state()?, Vec::with_capacity(keys.len()), 0);
        // In parts, so that the same large value asked for many times is noticed in time.
        for keys in keys.chunks(128) {
            let stored = state.get(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
            let stored = stored.inspect_err(|error| self.host_failure = Some(error.clone()))?;
            for (key, stored) in keys.iter().zip(stored) {
                let value = self.puts.get(key).cloned().unwrap_or(stored);
                bytes += value.as_ref().map_or(0, Vec::len);
                values.push(value);
            }
            if bytes > TRANSFER_BYTES {
                bail!("it asked for more than {} MiB of state at once", TRANSFER_BYTES >> 20);
            }
        }
        Ok(values)
    }

    fn put(&mut self, entries: Vec<(Vec<u8>, Option<Vec<u8>>)>) -> wasmtime::Result<()> {
        self.state()?;
        for (key, value) in entries {
            let value_bytes = value.as_ref().map_or(0, Vec::len);
            self.put_bytes += key.len() + value_bytes + 64;
            if key.len() > STATE_KEY_BYTES
                || value_bytes > STATE_VALUE_BYTES
                || self.put_bytes > TRANSFER_BYTES
            {
                bail!("it put more state than allowed (4 KiB a key, 1 MiB a value, 128 MiB a call)");
            }
            self.puts.insert(key, value);
        }
        Ok(())
    }
}

impl logging::Host for Host {
    fn log(&mut self, level: logging::Level, message: String) -> wasmtime::Result<()> {
        let (plugin, message) = (&self.plugin, shorten(&message));
        self.messages += 1;
        match level {
            // Held back until the call ends: a trap takes it as its reason.
            logging::Level::Error => self.last_error = Some(message),
            _ if self.messages > MESSAGES_A_CALL => {}
            logging::Level::Debug => tracing::debug!("plugin {plugin}: {message}"),
            logging::Level::Info => tracing::info!("plugin {plugin}: {message}"),
            logging::Level::Warn => tracing::warn!("plugin {plugin}: {message}"),
        }
        Ok(())
    }
}
