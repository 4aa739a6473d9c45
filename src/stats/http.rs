// SPDX-License-Identifier: GPL-2.0-only
//! `--metrics`: the HTTP server.
//!
//! One thread collects requests from many connections at once, so a client that is slow or silent
//! holds up no other. Only a whole request is handed to one of the few threads that answer.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use nix::poll::{PollFd, PollFlags, poll};

use super::{Source, lock, metrics};

const WORKERS: usize = 4;
/// One more pushes out the oldest.
const MOST_CLIENTS: usize = 256;
const PATIENCE_MS: u16 = 2000;
const PATIENCE: Duration = Duration::from_millis(PATIENCE_MS as u64);
const MAX_REQUEST: usize = 8192;
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

enum Request {
    Metrics { plain: bool, gzip: bool },
    Other,
    Bad,
}

struct Client {
    stream: TcpStream,
    received: Vec<u8>,
    deadline: Instant,
}

/// Whether a header lists `choice`, with a quality above zero.
fn accepts(headers: &[httparse::Header], name: &str, choice: &str) -> bool {
    let is_it = |item: &str| {
        let mut parts = item.split(';').map(str::trim);
        let is_zero = |part: &str| part.strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0));
        parts.next().is_some_and(|own| own.eq_ignore_ascii_case(choice)) && !parts.any(is_zero)
    };
    let mut named = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.any(|header| String::from_utf8_lossy(header.value).split(',').any(is_it))
}

impl Client {
    /// Takes what has come. `None` while there is more to wait for.
    fn read(&mut self) -> Option<Request> {
        let room = (MAX_REQUEST - self.received.len()) as u64;
        let read = (&self.stream).take(room).read_to_end(&mut self.received);
        let more = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&self.received) {
            Ok(status) if status.is_complete() => {
                let path = request.path.and_then(|path| path.split('?').next());
                let wanted = request.method == Some("GET") && path == Some("/metrics");
                let accepts = |header, choice| accepts(request.headers, header, choice);
                let plain = accepts("accept", "text/plain")
                    && !accepts("accept", "application/openmetrics-text");
                let gzip = accepts("accept-encoding", "gzip");
                Some(if wanted { Request::Metrics { plain, gzip } } else { Request::Other })
            }
            Ok(_) if more => None,
            _ => Some(Request::Bad),
        }
    }
}

fn collect(listener: &TcpListener, requests: &SyncSender<(TcpStream, Request)>) {
    let mut clients: VecDeque<Client> = VecDeque::new();
    loop {
        let files = clients.iter().map(|client| client.stream.as_fd()).chain([listener.as_fd()]);
        let mut files: Vec<_> = files.map(|file| PollFd::new(file, PollFlags::POLLIN)).collect();
        let _ = poll(&mut files, (!clients.is_empty()).then_some(PATIENCE_MS));
        let ready: Vec<bool> = files.iter().map(|file| file.any() == Some(true)).collect();

        for (mut client, ready) in std::mem::take(&mut clients).into_iter().zip(ready) {
            match ready.then(|| client.read()).flatten() {
                Some(request) => drop(requests.try_send((client.stream, request))),
                None if Instant::now() < client.deadline => clients.push_back(client),
                None => {}
            }
        }
        match listener
            .accept()
            .and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream))
        {
            Ok(stream) => {
                clients.drain(..clients.len().saturating_sub(MOST_CLIENTS - 1));
                clients.push_back(Client {
                    stream,
                    received: Vec::new(),
                    deadline: Instant::now() + PATIENCE,
                });
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Out of descriptors, most likely. Do not spin on that.
            Err(_) => std::thread::sleep(PATIENCE / 10),
        }
    }
}

fn answer(mut stream: TcpStream, request: &Request, source: &Source) -> std::io::Result<()> {
    let (status, kind, body) = match request {
        Request::Metrics { plain, .. } => match metrics::exposition(source) {
            Ok(text) if *plain => ("200 OK", PLAIN_TEXT, metrics::as_plain_text(&text)),
            Ok(text) => ("200 OK", OPENMETRICS, text),
            Err(error) => ("503 Service Unavailable", "text/plain", format!("{error}\n")),
        },
        Request::Other => ("404 Not Found", "text/plain", "GET /metrics\n".into()),
        Request::Bad => ("400 Bad Request", "text/plain", String::new()),
    };
    let (mut body, mut encoding) = (body.into_bytes(), "");
    if let Request::Metrics { gzip: true, .. } = request {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(&body)?;
        (body, encoding) = (packer.finish()?, "Content-Encoding: gzip\r\n");
    }
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\
         {encoding}Connection: close\r\n\r\n",
        body.len()
    );
    stream.set_nonblocking(false)?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(&[head.into_bytes(), body].concat())
}

/// Starts serving, for the rest of the process's life.
pub fn serve(address: SocketAddr, source: &Source) -> Result<()> {
    // IPv6's wildcard takes IPv4 too, but a kernel may lack it.
    let second = (address.ip() == Ipv6Addr::UNSPECIFIED)
        .then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    let listener =
        TcpListener::bind(&[address, second.unwrap_or(address)][..]).with_context(|| {
            format!("cannot listen on {address}; give --metrics a free local address")
        })?;
    listener.set_nonblocking(true)?;
    let (sender, receiver) = sync_channel(MOST_CLIENTS);
    let receiver = Arc::new(Mutex::new(receiver));
    std::thread::spawn(move || collect(&listener, &sender));
    for _ in 0..WORKERS {
        let (receiver, source) = (receiver.clone(), source.clone());
        std::thread::spawn(move || {
            for (stream, request) in std::iter::from_fn(|| lock(&receiver).recv().ok()) {
                let _ = answer(stream, &request, &source);
            }
        });
    }
    Ok(())
}
