//! Sends prepared gRPC requests to a server on loopback as fast as it answers, and prints what came of them.
//!
//! `load PORT METHOD FILE CLIENTS SECONDS REQUESTS` stops after that time or that many requests. FILE holds
//! gRPC's own frames, which the clients send in turn. Each client has its own connection, and one request at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::http::Request;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use serde_json::json;
use tokio::net::TcpStream;

/// Longer replies are counted, and not kept.
const MAX_KEPT_BYTES: usize = 1024;
const WINDOW: u32 = 16 << 20;

struct Plan {
    port: u16,
    method: String,
    frames: Vec<Bytes>,
    end: Instant,
    requests: usize,
    sent: AtomicUsize,
}

/// The index of a request in the file, its status, and its reply.
type Outcome = (usize, String, Vec<u8>);

async fn client(plan: Arc<Plan>) -> Result<(BTreeMap<Outcome, usize>, Vec<Duration>)> {
    let stream = TcpStream::connect(("127.0.0.1", plan.port)).await?;
    stream.set_nodelay(true)?;
    let mut builder = h2::client::Builder::new();
    let (mut sender, connection) =
        builder.initial_window_size(WINDOW).initial_connection_window_size(WINDOW).handshake(stream).await?;
    tokio::spawn(connection);
    let uri: axum::http::Uri = format!("http://127.0.0.1:{}{}", plan.port, plan.method).parse()?;
    let (mut outcomes, mut times) = (BTreeMap::new(), Vec::new());
    loop {
        let (turn, start) = (plan.sent.fetch_add(1, Relaxed), Instant::now());
        if turn >= plan.requests || start >= plan.end {
            return Ok((outcomes, times));
        }
        let head = Request::post(&uri)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())?;
        sender = sender.ready().await?;
        let (index, (reply, mut body)) = (turn % plan.frames.len(), sender.send_request(head, false)?);
        body.send_data(plan.frames[index].clone(), true)?;
        let ((head, mut body), mut bytes) = (reply.await?.into_parts(), Vec::new());
        while let Some(part) = body.data().await.transpose()? {
            body.flow_control().release_capacity(part.len())?;
            bytes.extend(part.iter().take(MAX_KEPT_BYTES + 1 - bytes.len()));
        }
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        let status = trailers.get("grpc-status").context("a reply has no status")?.to_str()?.to_owned();
        times.push(start.elapsed());
        *outcomes
            .entry((index, status, if bytes.len() > MAX_KEPT_BYTES { Vec::new() } else { bytes }))
            .or_default() += 1;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [port, method, file, clients, seconds, requests] = &arguments[..] else {
        anyhow::bail!("usage: load PORT METHOD FILE CLIENTS SECONDS REQUESTS")
    };
    let (mut rest, mut frames) = (Bytes::from(std::fs::read(file)?), Vec::new());
    while let Some(&[_, length @ ..]) = rest.first_chunk::<5>() {
        frames.push(rest.split_to(5 + u32::from_be_bytes(length) as usize));
    }
    let start = Instant::now();
    let (end, sent) = (start + Duration::from_secs_f64(seconds.parse()?), 0.into());
    let plan = Arc::new(Plan {
        port: port.parse()?,
        method: method.clone(),
        frames,
        end,
        requests: requests.parse()?,
        sent,
    });
    let (mut outcomes, mut times) = (BTreeMap::<Outcome, usize>::new(), Vec::new());
    for task in Vec::from_iter((0..clients.parse()?).map(|_: usize| tokio::spawn(client(plan.clone())))) {
        let (own_outcomes, own_times) = task.await??;
        own_outcomes.into_iter().for_each(|(outcome, count)| *outcomes.entry(outcome).or_default() += count);
        times.extend(own_times);
    }
    let seconds = start.elapsed().as_secs_f64();
    times.sort();
    let milliseconds =
        |share: f64| times.get((times.len() as f64 * share) as usize).map(|it| it.as_secs_f64() * 1e3);
    let outcome = |((request, status, reply), count): (Outcome, usize)| json!({"request": request, "status": status, "reply": BASE64.encode(reply.get(5..).unwrap_or_default()), "count": count});
    let outcomes = Vec::from_iter(outcomes.into_iter().map(outcome));
    println!(
        "{}",
        json!({"rate": times.len() as f64 / seconds, "median": milliseconds(0.5), "p99": milliseconds(0.99), "outcomes": outcomes})
    );
    Ok(())
}
