//! Makes components of what compilers emit.

use std::path::Path;

use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER;
use wasmtime::Engine;
use wasmtime::component::Component;
use weir_core::{Error, Result};

const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";
const WORLD: &str = "described-plugin";

pub fn compile(engine: &Engine, bytes: &[u8]) -> wasmtime::Result<Component> {
    if bytes.starts_with(CORE_MODULE) {
        // Wrapping assumes a valid module.
        wasmtime::Module::validate(engine, bytes)?;
        Component::from_binary(engine, &wrap(bytes)?)
    } else if bytes.starts_with(&CORE_MODULE[..4]) {
        Component::from_binary(engine, bytes)
    } else {
        wasmtime::bail!("it is not WebAssembly")
    }
}

fn wrap(module: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let encode = || {
        wit_component::ComponentEncoder::default()
            .validate(true)
            .module(module)?
            .adapter("wasi_snapshot_preview1", WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
            .encode()
    };
    let encoded =
        std::panic::catch_unwind(encode).map_err(|_| wasmtime::format_err!("its embedded WIT is damaged"))?;
    encoded.map_err(|error| wasmtime::format_err!("{error:#}"))
}

/// Gives a core module that does not say what it implements the whole contract in the folder `wit`.
pub fn embed_world(bytes: &mut Vec<u8>, wit: &Path) -> Result<()> {
    let lacks_wit = || wit_component::metadata::decode(bytes).is_ok_and(|(stripped, _)| stripped.is_none());
    if !(bytes.starts_with(CORE_MODULE) && lacks_wit()) {
        return Ok(());
    }
    let mut resolve = wit_parser::Resolve::default();
    let world = resolve.push_dir(wit).and_then(|(package, _)| resolve.select_world(&[package], Some(WORLD)));
    let utf8 = wit_component::StringEncoding::UTF8;
    world.and_then(|world| wit_component::embed_component_metadata(bytes, &resolve, world, utf8)).map_err(
        |error| Error::new("plugin", format!("cannot embed the WIT in {}: {error:#}", wit.display())),
    )
}
