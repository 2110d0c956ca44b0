//! Stands between keelyard and a cloud: counts the calls, and makes the trouble that a real cloud makes.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, OnceLock};

use keelyard_testbed::web::{Reply, Request, Server};

use crate::cloud::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    Calm,
    /// Throttles, replies lost after the cloud has acted, and short pages. The seed picks the requests.
    Storm(u64),
    /// Every write loses its first reply, where a storm picks some by luck.
    Fog,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub calls: usize,
    /// The requests that reached the cloud to change something.
    pub writes: Vec<String>,
    pub throttled: usize,
    pub lost_writes: usize,
    pub paged: usize,
    /// The most writes that were under way together.
    pub most_at_once: usize,
}

pub struct Proxy {
    shared: Arc<Shared>,
    _servers: Vec<Server>,
}

struct Shared {
    dialect: Arc<dyn Dialect>,
    weather: Weather,
    /// The proxy's origin for each of the cloud's.
    fronts: OnceLock<BTreeMap<String, String>>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    tally: Tally,
    /// How many more writes may pass. The last one's reply is withheld, and nothing passes after it.
    fuse: Option<usize>,
    under_way: usize,
    writing: usize,
    draws: u64,
    /// How often in a row each request has met trouble.
    streaks: BTreeMap<(String, Vec<u8>), u32>,
}

#[derive(PartialEq)]
enum Fate {
    Answered,
    Throttled,
    Lost,
}

impl Proxy {
    pub fn start(origins: Vec<String>, dialect: Arc<dyn Dialect>, weather: Weather) -> Self {
        let (fronts, state, changed) = Default::default();
        let shared = Arc::new(Shared { dialect, weather, fronts, state, changed });
        let serve = |origin: &String| {
            let (shared, origin) = (shared.clone(), origin.clone());
            Server::start(move |request| shared.answer(&origin, request)).unwrap()
        };
        let servers: Vec<_> = origins.iter().map(serve).collect();
        let fronts = servers.iter().map(|server| server.origin().to_owned());
        shared.fronts.set(origins.into_iter().zip(fronts).collect()).unwrap();
        Self { shared, _servers: servers }
    }

    /// The same URL, or text with URLs, by way of the proxy.
    pub fn front(&self, url: &str) -> String {
        self.shared.front(url)
    }

    /// All since the proxy started.
    pub fn tally(&self) -> Tally {
        self.shared.state.lock().unwrap().tally.clone()
    }

    /// Lets this many more writes reach the cloud, and then falls silent.
    pub fn cut_after(&self, writes: usize) {
        self.shared.state.lock().unwrap().fuse = Some(writes);
    }

    pub fn is_cut(&self) -> bool {
        self.shared.state.lock().unwrap().fuse == Some(0)
    }

    /// Waits until the cloud has answered all that it was asked, and lets requests pass again.
    pub fn mend(&self) {
        let state = self.shared.state.lock().unwrap();
        self.shared.changed.wait_while(state, |state| state.under_way > 0).unwrap().fuse = None;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn answer(&self, origin: &str, mut request: Request) -> Option<Reply> {
        // Replies are rewritten, so they must be plain.
        request.headers.remove("accept-encoding");
        let reply = self.exchange(origin, request);
        if reply.is_none() {
            // A keelyard that is about to be killed must not learn of it, and tidy up.
            drop(self.changed.wait_while(self.state.lock().unwrap(), |state| state.fuse == Some(0)));
        }
        reply
    }

    fn exchange(&self, origin: &str, request: Request) -> Option<Reply> {
        let fate = self.admit(&request)?;
        if fate == Fate::Throttled {
            return Some(self.dialect.throttle(&request));
        }
        let _under_way = UnderWay(self, self.dialect.is_write(&request));
        let pass = |request: &Request| request.send(origin).unwrap_or_else(|error| Reply::new(502, error.to_string()));
        let page = if matches!(self.weather, Weather::Storm(_)) { self.dialect.page(&request, &pass) } else { None };
        self.state.lock().unwrap().tally.paged += usize::from(page.is_some());
        let mut reply = page.unwrap_or_else(|| pass(&request));
        if let Ok(text) = str::from_utf8(&reply.body) {
            reply.body = self.front(text).into();
        }
        (fate == Fate::Answered).then_some(reply)
    }

    /// `None` once the line is cut.
    fn admit(&self, request: &Request) -> Option<Fate> {
        let is_write = self.dialect.is_write(request);
        let mut state = self.state.lock().unwrap();
        if state.fuse == Some(0) {
            return None;
        }
        state.tally.calls += 1;
        let mut fate = match self.weather {
            Weather::Storm(seed) => state.draw(seed, request, is_write),
            Weather::Fog if is_write => state.limit(Fate::Lost, request, 1),
            Weather::Calm | Weather::Fog => Fate::Answered,
        };
        if fate == Fate::Throttled {
            state.tally.throttled += 1;
            return Some(fate);
        }
        if is_write {
            let action = request.parameter("Action").unwrap_or_default();
            state.tally.writes.push(format!("{} {} {action}", request.method, request.path()));
            state.tally.lost_writes += usize::from(fate == Fate::Lost);
            state.writing += 1;
            state.tally.most_at_once = state.tally.most_at_once.max(state.writing);
            state.fuse = state.fuse.map(|left| left - 1);
            if state.fuse == Some(0) {
                fate = Fate::Lost;
            }
        }
        state.under_way += 1;
        Some(fate)
    }

    fn front(&self, text: &str) -> String {
        self.fronts.wait().iter().fold(text.to_owned(), |text, (origin, front)| {
            let mut pieces = text.split(origin.as_str());
            let first = pieces.next().unwrap_or_default().to_owned();
            pieces.fold(first, |done, piece| {
                let is_longer_port = piece.starts_with(|c: char| c.is_ascii_digit());
                done + if is_longer_port { origin } else { front } + piece
            })
        })
    }
}

impl State {
    /// Of all requests one in twelve is throttled. One write in six loses its reply, and one read in fifty.
    fn draw(&mut self, seed: u64, request: &Request, is_write: bool) -> Fate {
        self.draws += 1;
        let fate = match scatter(seed.wrapping_add(self.draws)) % 300 {
            0..25 => Fate::Throttled,
            25..31 => Fate::Lost,
            31..75 if is_write => Fate::Lost,
            _ => Fate::Answered,
        };
        // Any client gives up at some point, and a test must not depend on luck.
        self.limit(fate, request, 2)
    }

    /// A request that has met trouble this often in a row is answered.
    fn limit(&mut self, fate: Fate, request: &Request, most: u32) -> Fate {
        let streak = self.streaks.entry((request.target.clone(), request.body.clone())).or_default();
        *streak = if fate == Fate::Answered || *streak == most { 0 } else { *streak + 1 };
        if *streak == 0 { Fate::Answered } else { fate }
    }
}

/// SplitMix64.
fn scatter(number: u64) -> u64 {
    let mut bits = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// With whether it is a write.
struct UnderWay<'a>(&'a Shared, bool);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock().unwrap();
        state.under_way -= 1;
        state.writing -= usize::from(self.1);
        self.0.changed.notify_all();
    }
}
