//! A proxy between keelyard and a cloud, which counts the calls and injects the faults that a real cloud has.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, OnceLock};

use keelyard_testbed::web::{HttpReply, HttpRequest, HttpServer};

/// How a cloud's API looks on the wire.
pub trait WireProtocol: Send + Sync {
    /// Whether the request changes a resource. A login does not.
    fn is_write(&self, request: &HttpRequest) -> bool;

    /// The reply that tells this request's sender to slow down.
    fn throttle(&self, request: &HttpRequest) -> HttpReply;

    /// Replies to a listing with a short page, or returns `None` for any other request. `pass` calls the real server.
    fn page(&self, request: &HttpRequest, pass: &dyn Fn(&HttpRequest) -> HttpReply) -> Option<HttpReply>;
}

/// The faults that the proxy injects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Faults {
    None,
    /// Throttling, replies that are lost after the cloud has acted, and short pages. The seed picks the requests.
    Random(u64),
    /// Every write loses its first reply.
    LostReplies,
}

#[derive(Clone, Debug, Default)]
pub struct RequestStats {
    pub calls: usize,
    /// The requests that reached the cloud to change something.
    pub writes: Vec<String>,
    pub throttled: usize,
    pub lost_writes: usize,
    pub paged: usize,
    /// The largest number of concurrent writes.
    pub max_concurrent_writes: usize,
}

pub struct Proxy {
    shared: Arc<Shared>,
    _servers: Vec<HttpServer>,
}

struct Shared {
    wire_protocol: Arc<dyn WireProtocol>,
    faults: Faults,
    /// The proxy's origin for each of the cloud's.
    proxy_origins: OnceLock<BTreeMap<String, String>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    stats: RequestStats,
    /// How many more writes may pass. The last one's reply is withheld, and no request passes after it.
    writes_until_cut: Option<usize>,
    in_flight: usize,
    writes_in_flight: usize,
    draws: u64,
    /// How many times in a row each request has had a fault.
    streaks: BTreeMap<(String, Vec<u8>), u32>,
}

#[derive(PartialEq)]
enum RequestOutcome {
    Answered,
    Throttled,
    Lost,
}

impl Proxy {
    pub fn start(origins: Vec<String>, wire_protocol: Arc<dyn WireProtocol>, faults: Faults) -> Self {
        let shared = Arc::new(Shared {
            wire_protocol,
            faults,
            proxy_origins: OnceLock::new(),
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let serve = |origin: &String| {
            let shared = shared.clone();
            let origin = origin.clone();
            HttpServer::start(move |request| shared.answer(&origin, request)).unwrap()
        };
        let servers: Vec<_> = origins.iter().map(serve).collect();
        let proxy_origins = servers.iter().map(|server| server.origin().to_owned());
        shared.proxy_origins.set(origins.into_iter().zip(proxy_origins).collect()).unwrap();
        Self { shared, _servers: servers }
    }

    /// Rewrites the cloud's URLs in the text to go through the proxy.
    pub fn front(&self, url: &str) -> String {
        self.shared.front(url)
    }

    /// The counts since the proxy started.
    pub fn stats(&self) -> RequestStats {
        self.shared.state.lock().unwrap().stats.clone()
    }

    /// Lets this many more writes reach the cloud, and then stops replying.
    pub fn cut_after(&self, writes: usize) {
        self.shared.state.lock().unwrap().writes_until_cut = Some(writes);
    }

    pub fn is_cut(&self) -> bool {
        self.shared.state.lock().unwrap().writes_until_cut == Some(0)
    }

    /// Waits until the cloud has replied to every request in flight, and lets requests pass again.
    pub fn reconnect(&self) {
        let state = self.shared.state.lock().unwrap();
        self.shared.changed.wait_while(state, |state| state.in_flight > 0).unwrap().writes_until_cut = None;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn answer(&self, origin: &str, mut request: HttpRequest) -> Option<HttpReply> {
        // Replies are rewritten, so they must not be compressed.
        request.headers.remove("accept-encoding");
        let reply = self.exchange(origin, request);
        if reply.is_none() {
            // Keep the connection open, so that a keelyard that is about to be killed sees no error and does not clean
            // up.
            drop(self.changed.wait_while(self.state.lock().unwrap(), |state| state.writes_until_cut == Some(0)));
        }
        reply
    }

    fn exchange(&self, origin: &str, request: HttpRequest) -> Option<HttpReply> {
        let outcome = self.admit(&request)?;
        if outcome == RequestOutcome::Throttled {
            return Some(self.wire_protocol.throttle(&request));
        }
        let _in_flight = InFlight { shared: self, is_write: self.wire_protocol.is_write(&request) };
        let pass =
            |request: &HttpRequest| request.send(origin).unwrap_or_else(|error| HttpReply::new(502, error.to_string()));
        let page =
            if matches!(self.faults, Faults::Random(_)) { self.wire_protocol.page(&request, &pass) } else { None };
        self.state.lock().unwrap().stats.paged += usize::from(page.is_some());
        let mut reply = page.unwrap_or_else(|| pass(&request));
        if let Ok(text) = str::from_utf8(&reply.body) {
            reply.body = self.front(text).into();
        }
        (outcome == RequestOutcome::Answered).then_some(reply)
    }

    /// Counts the request and picks its outcome. Returns `None` once the connection is cut.
    fn admit(&self, request: &HttpRequest) -> Option<RequestOutcome> {
        let is_write = self.wire_protocol.is_write(request);
        let mut state = self.state.lock().unwrap();
        if state.writes_until_cut == Some(0) {
            return None;
        }
        state.stats.calls += 1;
        let mut outcome = match self.faults {
            Faults::Random(seed) => state.draw(seed, request, is_write),
            Faults::LostReplies if is_write => state.limit(RequestOutcome::Lost, request, 1),
            Faults::None | Faults::LostReplies => RequestOutcome::Answered,
        };
        if outcome == RequestOutcome::Throttled {
            state.stats.throttled += 1;
            return Some(outcome);
        }
        if is_write {
            let action = request.parameter("Action").unwrap_or_default();
            state.stats.writes.push(format!("{} {} {action}", request.method, request.path()));
            state.stats.lost_writes += usize::from(outcome == RequestOutcome::Lost);
            state.writes_in_flight += 1;
            state.stats.max_concurrent_writes = state.stats.max_concurrent_writes.max(state.writes_in_flight);
            state.writes_until_cut = state.writes_until_cut.map(|left| left - 1);
            if state.writes_until_cut == Some(0) {
                outcome = RequestOutcome::Lost;
            }
        }
        state.in_flight += 1;
        Some(outcome)
    }

    fn front(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (origin, proxy_origin) in self.proxy_origins.wait() {
            let mut pieces = text.split(origin.as_str());
            let mut rewritten = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let is_longer_port = piece.starts_with(|c: char| c.is_ascii_digit());
                rewritten.push_str(if is_longer_port { origin } else { proxy_origin });
                rewritten.push_str(piece);
            }
            text = rewritten;
        }
        text
    }
}

impl State {
    /// Of all requests one in twelve is throttled. One write in six loses its reply, and one read in fifty.
    fn draw(&mut self, seed: u64, request: &HttpRequest, is_write: bool) -> RequestOutcome {
        self.draws += 1;
        let outcome = match split_mix(seed.wrapping_add(self.draws)) % 300 {
            0..25 => RequestOutcome::Throttled,
            25..31 => RequestOutcome::Lost,
            31..75 if is_write => RequestOutcome::Lost,
            _ => RequestOutcome::Answered,
        };
        // Limit the faults in a row, because every client gives up at some point and a test must not depend on luck.
        self.limit(outcome, request, 2)
    }

    /// Lets a request succeed once it has had `max_streak` faults in a row.
    fn limit(&mut self, outcome: RequestOutcome, request: &HttpRequest, max_streak: u32) -> RequestOutcome {
        let streak = self.streaks.entry((request.target.clone(), request.body.clone())).or_default();
        *streak = if outcome == RequestOutcome::Answered || *streak == max_streak { 0 } else { *streak + 1 };
        if *streak == 0 { RequestOutcome::Answered } else { outcome }
    }
}

/// SplitMix64.
fn split_mix(number: u64) -> u64 {
    let mut bits = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Counts a request as in flight until it is dropped.
struct InFlight<'a> {
    shared: &'a Shared,
    is_write: bool,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock().unwrap();
        state.in_flight -= 1;
        state.writes_in_flight -= usize::from(self.is_write);
        self.shared.changed.notify_all();
    }
}
