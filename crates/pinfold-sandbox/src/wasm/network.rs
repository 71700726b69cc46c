//! A guest's network. As elsewhere, an allowed name gets a stand-in address, and a connection is judged by that name.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use pinfold_policy::{Reach, SafetyPolicy, Target, Verdict};
use wasmtime::component::{Linker, Resource};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::Host as _;
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpSocketAddress};
use wasmtime_wasi::p2::bindings::sockets::tcp::HostTcpSocket as _;
use wasmtime_wasi::p2::{Network, SocketResult, TcpSocket};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSocketsView};

use super::guest::Guest;
use crate::egress::{DialError, Egress};
use crate::report::Report;

/// Gives what judges its hosts, unless it may reach them all.
pub(super) fn arrange(
    context: &mut WasiCtxBuilder,
    policy: &SafetyPolicy,
    report: &Arc<Report>,
) -> Option<Arc<Egress>> {
    let (rules, is_open) = (policy.allow_network.clone(), policy.allow_network.reach() == Reach::Everything);
    let egress = (!is_open).then(|| Arc::new(Egress::new(rules.clone(), Arc::clone(report))));
    let judge = egress.clone();
    context.allow_ip_name_lookup(true).allow_tcp(true).allow_udp(is_open).socket_addr_check(move |address, purpose| {
        let is_published =
            || address.ip().is_loopback() && rules.decide(Target::Listen(address.port())).verdict == Verdict::Allow;
        let is_allowed = judge.as_ref().is_none_or(|egress| match purpose {
            SocketAddrUse::TcpConnect => egress.has_cleared(address),
            SocketAddrUse::TcpBind => address.port() == 0 || is_published(),
            SocketAddrUse::TcpListen => is_published(),
            SocketAddrUse::TcpAccept => true,
            _ => false,
        });
        Box::pin(std::future::ready(is_allowed))
    });
    egress
}

fn answer<T>(result: SocketResult<T>) -> Result<(Result<T, ErrorCode>,)> {
    Ok((result.map_or_else(|error| error.downcast().map(Err), |value| Ok(Ok(value)))?,))
}

pub(super) fn link(linker: &mut Linker<Guest>) -> Result<()> {
    let look_up = |mut store: StoreContextMut<'_, Guest>, (network, name): (Resource<Network>, String)| {
        let name =
            match store.data().egress.as_ref().filter(|_| name.trim_matches(['[', ']']).parse::<IpAddr>().is_err()) {
                Some(egress) => {
                    egress.look_up(&name).map(|stand_in| stand_in.to_string()).ok_or(ErrorCode::NameUnresolvable.into())
                }
                None => Ok(name),
            };
        answer(name.and_then(|name| store.data_mut().sockets().resolve_addresses(network, name)))
    };
    linker.instance("wasi:sockets/ip-name-lookup@0.2.12")?.func_wrap("resolve-addresses", look_up)?;
    linker.instance("wasi:sockets/tcp@0.2.12")?.func_wrap_async(
        "[method]tcp-socket.start-connect",
        |mut store: StoreContextMut<'_, Guest>,
         (socket, network, asked): (Resource<TcpSocket>, Resource<Network>, IpSocketAddress)| {
            Box::new(async move {
                let address = match store.data().egress.clone() {
                    Some(egress) => tokio::task::spawn_blocking(move || real_address(&egress, asked.into())).await?,
                    None => Ok(asked.into()),
                };
                answer(
                    address
                        .and_then(|address| store.data_mut().sockets().start_connect(socket, network, address.into())),
                )
            })
        },
    )
}

/// The first address that may be dialled, of the family that the guest's socket has.
fn real_address(egress: &Egress, asked: SocketAddr) -> SocketResult<SocketAddr> {
    match egress.clear(&egress.endpoint(asked), asked.is_ipv4()) {
        Ok(address) => Ok(address),
        Err(DialError::Refused(_)) => Err(ErrorCode::AccessDenied.into()),
        Err(DialError::Failed(_)) => Err(ErrorCode::RemoteUnreachable.into()),
    }
}
