//! A WASI module gets WASI's own adapter around it, so that all guests are components and are linked alike.

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as WASI, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER as ADAPTER,
};
use wasm_encoder::{ImportSection, Module, RawSection};
use wasmparser::{Parser, Payload};
use wasmtime::{Result, bail, format_err};

pub(super) fn as_component(code: Vec<u8>) -> Result<Vec<u8>> {
    if Parser::is_component(&code) {
        return Ok(code);
    } else if !Parser::is_core_wasm(&code) {
        bail!("it isn't WebAssembly");
    }
    wit_component::ComponentEncoder::default()
        .module(&with_its_exit_code(&code)?)
        .and_then(|it| it.adapter(WASI, ADAPTER))
        .and_then(|mut it| it.encode())
        .map_err(|error| format_err!("it isn't a WASI command: {error:#}"))
}

/// The adapter's `proc_exit` would turn each code but 0 into 1, so the module is linked past it.
fn with_its_exit_code(code: &[u8]) -> Result<Vec<u8>> {
    let mut module = Module::new();
    for payload in Parser::new(0).parse_all(code) {
        let payload = payload?;
        if let Payload::ImportSection(section) = payload {
            let mut imports = ImportSection::new();
            for import in section.into_imports() {
                let import = import?;
                let (from, name) = match (import.module, import.name) {
                    (WASI, "proc_exit") => ("wasi:cli/exit@0.2.12", "exit-with-code"),
                    other => other,
                };
                imports.import(from, name, wasm_encoder::EntityType::try_from(import.ty)?);
            }
            module.section(&imports);
        } else if let Some((id, data)) = payload.as_section().and_then(|(id, range)| Some((id, code.get(range)?))) {
            module.section(&RawSection { id, data });
        }
    }
    Ok(module.finish())
}
