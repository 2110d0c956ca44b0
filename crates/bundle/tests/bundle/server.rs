//! An HTTP server on loopback that serves files, and fails on request.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::{BASE64_STANDARD, Engine};

pub enum InjectedFault {
    Status(u16),
    /// Hangs up after this many bytes of the body.
    Cut(usize),
    IgnoreRange,
}

#[derive(Default)]
pub struct State {
    /// Extra header lines and the body, by path.
    pub files: BTreeMap<String, (String, Vec<u8>)>,
    /// Each request takes the next one.
    pub faults: VecDeque<InjectedFault>,
    /// Each request's target, and the start of its range.
    pub requests: Vec<(String, usize)>,
    /// With this `user:password`, `/v2/` needs a token from `/token`.
    pub login: Option<&'static str>,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: Arc::default() };
        let handler = Self { url: server.url.clone(), state: server.state.clone() };
        std::thread::spawn(move || listener.incoming().for_each(|stream| handler.serve(stream.unwrap())));
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn put(&self, path: &str, body: impl Into<Vec<u8>>) {
        self.state().files.insert(path.to_owned(), (String::new(), body.into()));
    }

    /// Changes the last byte of every file whose path holds `part`.
    pub fn corrupt(&self, part: &str) {
        for (_, (_, body)) in self.state().files.iter_mut().filter(|(path, _)| path.contains(part)) {
            *body.last_mut().unwrap() ^= 1;
        }
    }

    pub fn take_requests(&self) -> Vec<(String, usize)> {
        std::mem::take(&mut self.state().requests)
    }

    fn serve(&self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(target) = lines.first().and_then(|line| line.split(' ').nth(1)) else { return };
        let header = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
        let from = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        self.state().requests.push((target.to_owned(), from));
        let fault = self.state().faults.pop_front();
        let (status, headers, body) = match fault {
            Some(InjectedFault::Status(status)) => (status, String::new(), Vec::new()),
            Some(InjectedFault::IgnoreRange) => self.respond(target, 0, None),
            _ => self.respond(target, from, header("authorization: ")),
        };
        let sent = if let Some(InjectedFault::Cut(sent)) = fault { sent } else { body.len() };
        let head =
            format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
        let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
    }

    fn respond(&self, target: &str, from: usize, authorization: Option<&str>) -> (u16, String, Vec<u8>) {
        let state = self.state();
        let bare = |status| (status, String::new(), Vec::new());
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if let Some(login) = state.login {
            if path == "/token" {
                let known = authorization == Some(&format!("Basic {}", BASE64_STANDARD.encode(login)));
                let asked = query.starts_with("service=mock&scope=repository");
                return if known && asked { (200, String::new(), br#"{"token":"t0"}"#.into()) } else { bare(401) };
            }
            if path.starts_with("/v2/") && authorization != Some("Bearer t0") {
                let challenge = format!("www-authenticate: Bearer realm=\"{}/token\",service=\"mock\"\r\n", self.url);
                return (401, challenge, Vec::new());
            }
        }
        match state.files.get(path) {
            None => bare(404),
            Some((headers, body)) if from == 0 => (200, headers.clone(), body.clone()),
            Some((_, body)) if from >= body.len() => bare(416),
            Some((_, body)) => {
                (206, format!("content-range: bytes {from}-{}/{}\r\n", body.len() - 1, body.len()), body[from..].into())
            }
        }
    }
}
