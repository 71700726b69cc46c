//! `pinfold serve`, between real clients and a scripted provider on loopback.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod access;
mod api;
mod console;
mod gateway;
mod http;
mod kept;
mod mcp;
mod official;
mod remote;
mod replicas;
mod replies;
mod requests;
mod script;
mod service;
mod soak;
mod streams;
mod upstream;
mod wrap;
