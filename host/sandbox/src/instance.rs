//! One running guest: what it may import, and the limits on a call.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime::{Engine, ResourceLimiter, Store, StoreContextMut, bail};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host as _;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use weir_core::State;

use crate::clock::{TICK, Ticking};
use crate::contract::weir::plugin::logging::Level;
use crate::contract::weir::plugin::types;
use crate::limits::size;
use crate::state::Pending;
use crate::voice::Printed;
use crate::{Outcome, Plugin, Trap};

const TABLE_ELEMENTS: usize = 1 << 20;
/// An instance may grow by this much, or by its first size, before it is taken to leak.
const SLACK_BYTES: u64 = 16 << 20;
/// Wasmtime's own limit on what crosses is this, or twice the plugin's 'output'.
const TRANSFER_BYTES: u64 = 256 << 20;

pub struct Host {
    pub plugin: Arc<Plugin>,
    pub state: Option<Pending>,
    pub last_error: Option<String>,
    wasi: WasiCtx,
    resources: ResourceTable,
    stdout: Printed,
    stderr: Printed,
    memory: u64,
}

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<Host>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    crate::contract::DescribedPlugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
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

pub struct Instance {
    store: Store<Host>,
    /// After its first batch.
    first_memory: Option<u64>,
}

impl Instance {
    pub fn new(plugin: Arc<Plugin>) -> Self {
        let (stdout, stderr) = (Printed::default(), Printed::default());
        let mut wasi = WasiCtx::builder();
        wasi.stdout(stdout.clone()).stderr(stderr.clone()).allow_tcp(false).allow_udp(false);
        let host = Host {
            plugin: plugin.clone(),
            state: None,
            last_error: None,
            wasi: wasi.build(),
            resources: ResourceTable::new(),
            stdout,
            stderr,
            memory: 0,
        };
        let mut store = Store::new(plugin.code.ready.engine(), host);
        store.limiter(|host| host);
        store.set_hostcall_fuel(TRANSFER_BYTES.max(2 * plugin.limits.output) as usize);
        Self { store, first_memory: None }
    }

    /// Asked after each batch. Some runtimes leak with every call, so an instance that has grown is replaced.
    pub fn is_worn(&mut self) -> bool {
        let Host { memory, plugin, .. } = self.store.data();
        let first = *self.first_memory.get_or_insert(*memory);
        memory - first > first.max(SLACK_BYTES).min((plugin.limits.memory - first) / 2)
    }

    /// Runs `call`, which also validates the guest's answer, and keeps its puts if all went well.
    pub fn call<T>(
        &mut self,
        limit: Duration,
        state: Option<&Arc<dyn State>>,
        call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<Result<T, String>>,
    ) -> Outcome<T> {
        self.store.data_mut().state = state.cloned().map(Pending::new);
        let ticking = Ticking::start(self.store.engine());
        self.store.set_epoch_deadline(limit.div_duration_f64(TICK).ceil() as u64 + 1);
        let answer = call(&mut self.store);
        drop(ticking);
        let Host { plugin, state, last_error, stdout, stderr, .. } = self.store.data_mut();
        plugin.log_lines(&stdout.take());
        let answer = match answer {
            Ok(answer) => {
                plugin.log_lines(&stderr.take());
                last_error.take().inspect(|message| plugin.log(Level::Error, message));
                answer.map_err(|text| Trap::returned(&text))
            }
            Err(error) => Err(Trap::crashed(&error, limit, last_error.take(), &stderr.take())),
        };
        state.take().map_or(Ok(()), |pending| pending.end(plugin, answer.is_ok()))?;
        Ok(answer.map_err(|trap| Trap { plugin: Some(plugin.name.clone()), ..trap }))
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl ResourceLimiter for Host {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add((desired - current) as u64);
        if self.memory > self.plugin.limits.memory {
            bail!("it ran out of memory ({})", size(self.plugin.limits.memory));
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
