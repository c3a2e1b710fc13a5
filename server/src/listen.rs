//! Sockets and connections.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{self, AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use crate::flags::{Flags, path};
use crate::server::Server;
use crate::{config, routes};

const BACKLOG: u32 = 4096;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// How long a REST connection may wait for the head of its next request.
const IDLE: Duration = Duration::from_secs(120);
const PING: Duration = Duration::from_secs(60);
/// How long a client may go on sending what has been refused.
const LINGER: Duration = Duration::from_secs(2);
const MAX_STREAMS: u32 = 1024;
/// For models, plugins, and connections that are being refused.
const SPARE_FILES: u64 = 256;

/// Addresses that are taken, where nothing listens yet.
pub struct Listeners {
    grpc: Option<TcpSocket>,
    rest: Option<TcpSocket>,
    tls: Option<TlsAcceptor>,
    /// After so long a gRPC client is asked to connect again, which lets a load balancer move it.
    max_age: Duration,
}

impl Listeners {
    pub fn reserve(flags: &Flags) -> Result<Self> {
        let serving = &flags.serving;
        let rest_port = serving.rest_api_port.unwrap_or(if flags.model.is_some() { 8501 } else { 0 });
        let has_socket = path(&serving.grpc_socket_path).is_some();
        ensure!(
            serving.port != 0 || rest_port != 0 || has_socket,
            "--port and --rest_api_port are both 0, so nothing could reach the server"
        );
        ensure!(
            serving.port != rest_port || rest_port == 0,
            "--port and --rest_api_port are both {rest_port}, and must differ"
        );
        let bind = |port: u16| {
            let host = flags.host.trim_matches(['[', ']']);
            let bound = || {
                let address = (host, port)
                    .to_socket_addrs()?
                    .min_by_key(SocketAddr::is_ipv6)
                    .context("it has no address")?;
                let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
                socket.set_reuseaddr(true)?;
                socket.set_keepalive(true)?;
                socket.bind(address)?;
                anyhow::Ok(socket)
            };
            (port != 0)
                .then(bound)
                .transpose()
                .with_context(|| format!("cannot listen on port {port} of {host}"))
        };
        let mut max_age = Duration::MAX;
        for argument in serving.grpc_channel_arguments.iter().filter(|it| !it.is_empty()) {
            match argument.trim().strip_prefix("grpc.max_connection_age_ms=") {
                Some(age) => {
                    max_age = Duration::from_millis(
                        age.parse().with_context(|| format!("cannot read {argument:?}"))?,
                    )
                }
                None => tracing::warn!("the channel argument {argument:?} has no effect"),
            }
        }
        let tls = path(&serving.ssl_config_file).map(config::tls).transpose()?.map(TlsAcceptor::from);
        Ok(Self { grpc: bind(serving.port)?, rest: bind(rest_port)?, tls, max_age })
    }

    /// Serves until the server drains, and then waits for its connections to end.
    pub async fn serve(self, server: Arc<Server>) -> Result<()> {
        let listen = |socket: Option<TcpSocket>| {
            socket.map(|it| it.listen(BACKLOG)).transpose().context("cannot listen")
        };
        let socket_path = path(&server.flags.serving.grpc_socket_path);
        let (grpc, rest, unix) =
            (listen(self.grpc)?, listen(self.rest)?, socket_path.map(bind_unix).transpose()?);
        announce(&grpc, &rest, socket_path, self.tls.is_some())?;

        let connections = Arc::new(Connections {
            free: Semaphore::new(most_connections(server.flags.limits.max_connections.get())),
            refusing: Semaphore::new(SPARE_FILES as usize / 4),
            grpc: routes::grpc(&server),
            rest: routes::rest(&server),
            server: server.clone(),
            tls: self.tls,
            max_age: self.max_age,
        });
        let tasks = TaskTracker::new();
        loop {
            let connections = connections.clone();
            let accepted = tokio::select! {
                biased;
                () = server.draining() => break,
                Some(stream) = accept(&grpc) => stream.map(|it| tasks.spawn(connections.grpc(it))),
                Some(stream) = accept(&rest) => stream.map(|it| tasks.spawn(connections.rest(it))),
                Some(stream) = async { Some(unix.as_ref()?.accept().await) } => stream.map(|it| tasks.spawn(connections.grpc(it.0))),
            };
            if accepted.is_err() {
                // The process may be out of files, and trying again at once would spin.
                sleep(Duration::from_millis(20)).await;
            }
        }
        drop((grpc, rest, unix, socket_path.map(std::fs::remove_file)));
        tasks.close();
        tasks.wait().await;
        Ok(())
    }
}

async fn accept(listener: &Option<TcpListener>) -> Option<io::Result<TcpStream>> {
    Some(listener.as_ref()?.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)))
}

fn bind_unix(path: &Path) -> Result<UnixListener> {
    // A server that was killed leaves its socket behind.
    let is_socket = path.metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        let _ = std::fs::remove_file(path);
    }
    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}

fn announce(
    grpc: &Option<TcpListener>,
    rest: &Option<TcpListener>,
    socket: Option<&Path>,
    has_tls: bool,
) -> Result<()> {
    let names = if has_tls { ["gRPC with TLS", "REST without TLS"] } else { ["gRPC", "REST"] };
    let (mut places, mut is_local) = (Vec::new(), true);
    for (name, listener) in names.iter().zip([grpc, rest]) {
        let Some(address) = listener.as_ref().map(TcpListener::local_addr).transpose()? else { continue };
        is_local &= address.ip().is_loopback();
        places.push(format!("{name} on {address}"));
    }
    places.extend(socket.map(|path| format!("{} on {}", names[0], path.display())));
    let reach = match is_local {
        true => "that is loopback, for this machine only, and --host 0.0.0.0 lets others in",
        false => "other machines can reach it",
    };
    tracing::warn!("listening for {}; {reach}", places.join(" and "));
    Ok(())
}

/// Raises the limit on open files as far as the connections need and the system allows.
fn most_connections(wanted: usize) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = (wanted as u64).saturating_add(SPARE_FILES).min(maximum.unwrap_or(1 << 20));
    if current.is_some_and(|current| current < needed) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum });
    }
    let most = needed.saturating_sub(SPARE_FILES).max(1) as usize;
    if most < wanted {
        tracing::warn!("the limit on open files allows only {most} connections");
    }
    most
}

struct Connections {
    server: Arc<Server>,
    free: Semaphore,
    /// Bounds the connections that are being told of the limit.
    refusing: Semaphore,
    grpc: Router,
    rest: Router,
    tls: Option<TlsAcceptor>,
    max_age: Duration,
}

impl Connections {
    async fn grpc(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        // A gRPC client reports a closed connection as UNAVAILABLE.
        let Ok(_open) = self.free.try_acquire() else { return self.server.metrics.refused_connections.inc() };
        let Some(tls) = &self.tls else { return self.http2(stream).await };
        if let Ok(Ok(stream)) = timeout(HANDSHAKE, tls.accept(stream)).await {
            self.http2(stream).await;
        }
    }

    async fn http2(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .max_concurrent_streams(MAX_STREAMS)
            .auto_date_header(false);
        let connection =
            builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(self.grpc.clone()));
        tokio::pin!(connection);
        tokio::select! {
            _ = &mut connection => return,
            () = self.server.draining() => {}
            // Clients that came together would otherwise all leave together.
            () = sleep(self.max_age.saturating_add((self.max_age / 10).mul_f64(fastrand::f64()))) => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }

    async fn rest(self: Arc<Self>, mut stream: TcpStream) {
        let open = self.free.try_acquire();
        let Ok(_held) = open.as_ref().map(|_| None).or_else(|_| self.refusing.try_acquire().map(Some)) else {
            return self.server.metrics.refused_connections.inc();
        };
        if open.is_ok() {
            self.http1(&mut stream).await;
        } else {
            self.server.metrics.refused_connections.inc();
            let body = r#"{"error":"the server has too many connections (--max-connections)"}"#;
            let head =
                "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json";
            let _ = stream
                .write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
                .await;
        }
        // Closing with a body unread would reset the connection before the client has read why it was refused.
        let _ = stream.shutdown().await;
        let mut nowhere = io::sink();
        tokio::select! {
            _ = timeout(LINGER, io::copy(&mut stream, &mut nowhere)) => {}
            () = self.server.draining() => {}
        }
    }

    async fn http1(&self, stream: &mut TcpStream) {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE);
        let connection =
            builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(self.rest.clone()));
        tokio::pin!(connection);
        tokio::select! {
            biased;
            _ = &mut connection => return,
            () = self.server.draining() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}
