//! A provider that keeps state, gives out ids, and is as strict about order as a cloud.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use keelyard_engine::*;
use serde::Serialize;

pub const OWNER: &str = "ours";
pub const CALL: Duration = Duration::from_secs(1);

/// It lives `inside` some things, and falls with them. It only `uses` others, and is detached when they go.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Thing {
    #[serde(skip)]
    pub name: &'static str,
    pub image: u32,
    pub size: u32,
    pub login: BTreeMap<&'static str, &'static str>,
    pub inside: Vec<&'static str>,
    pub uses: Vec<&'static str>,
}

pub fn thing(name: &'static str, inside: &[&'static str]) -> Thing {
    Thing { name, inside: inside.into(), ..Thing::default() }
}

pub fn key(name: &str) -> Key {
    Key::new(name.split('-').next().unwrap(), name)
}

impl Resource for Thing {
    fn key(&self) -> Key {
        key(self.name)
    }
    fn depends_on(&self) -> Vec<Key> {
        self.inside.iter().chain(&self.uses).map(|name| key(name)).collect()
    }
    fn on_change(&self, path: &str) -> Effect {
        if matches!(path, "image" | "inside") { Effect::Replace } else { Effect::Update }
    }
    fn on_replaced(&self, dependency: &Key) -> Effect {
        if self.inside.contains(&&*dependency.name) { Effect::Replace } else { Effect::Update }
    }
    fn is_secret(&self, path: &str) -> bool {
        path == "login"
    }
    fn is_lent(&self) -> bool {
        self.name == "lent"
    }
    fn is_replaced_by_lifecycle(&self) -> bool {
        self.name == "control"
    }
    fn disturbs(&self, action: Action) -> Vec<String> {
        Vec::from_iter((action >= Action::Replace).then(|| self.name.into()))
    }
}

#[derive(Default)]
pub struct State {
    /// By id: the thing and its owner.
    pub items: BTreeMap<usize, (Thing, String)>,
    pub log: Vec<String>,
    /// By call. An uncertain failure comes after the effect.
    pub faults: BTreeMap<String, VecDeque<Failure>>,
}

#[derive(Default)]
pub struct Fake(Mutex<State>);

impl Fake {
    pub async fn with(desired: &[Thing]) -> Self {
        let fake = Self::default();
        fake.run(desired).await.into_result().unwrap();
        fake
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn fail(&self, call: &str, failures: impl IntoIterator<Item = Failure>) {
        self.state().faults.insert(call.into(), failures.into_iter().collect());
    }

    pub async fn run(&self, desired: &[Thing]) -> Report {
        let observed = observe(self, &Limits::default()).await.unwrap();
        apply(self, &mut plan(desired, &observed, OWNER).unwrap(), &Limits::default(), |_| {}).await
    }

    pub async fn plan(&self, desired: &[Thing]) -> Result<Vec<Change>, Refusal> {
        Ok(plan(desired, &self.observe().await.unwrap(), OWNER)?.plan().changes.clone())
    }

    /// Takes effect halfway through, so that a crash can fall on either side.
    async fn call(&self, call: String, effect: impl FnOnce(&mut State) -> usize) -> Result<usize, Failure> {
        tokio::time::sleep(CALL / 2).await;
        let fault = self.state().faults.get_mut(&call).and_then(VecDeque::pop_front);
        let fault = match fault {
            None | Some(Failure::Uncertain(_)) => fault,
            Some(other) => return Err(other),
        };
        self.state().log.push(call);
        let id = effect(&mut self.state());
        tokio::time::sleep(CALL / 2).await;
        fault.map_or(Ok(id), Err)
    }
}

impl State {
    fn put(&mut self, id: usize, thing: &Thing, inputs: &Inputs<usize>) -> usize {
        let ties: Vec<usize> = thing.depends_on().iter().map(|key| *inputs.get(key).unwrap()).collect();
        assert!(ties.iter().all(|id| self.items.contains_key(id)), "{} is tied to something gone", thing.name);
        self.items.insert(id, (thing.clone(), inputs.owner.clone()));
        id
    }
}

#[async_trait]
impl Provider for Fake {
    type Resource = Thing;
    type Outputs = usize;

    async fn observe(&self) -> Result<Vec<Observed<usize>>, Failure> {
        let mut state = self.state();
        if let Some(failure) = state.faults.get_mut("observe").and_then(VecDeque::pop_front) {
            return Err(failure);
        }
        Ok(state
            .items
            .iter()
            .map(|(&id, (thing, owner))| Observed::of(thing, Some(owner.clone()), id).unwrap())
            .collect())
    }

    async fn create(&self, desired: &Thing, inputs: &Inputs<usize>) -> Result<usize, Failure> {
        self.call(format!("create {}", desired.name), |state| state.put(state.log.len(), desired, inputs)).await
    }

    async fn update(&self, desired: &Thing, old: &Observed<usize>, inputs: &Inputs<usize>) -> Result<usize, Failure> {
        self.call(format!("update {}", desired.name), |state| state.put(old.outputs, desired, inputs)).await
    }

    async fn delete(&self, old: &Observed<usize>) -> Result<(), Failure> {
        if self.state().items.values().any(|(thing, ..)| thing.inside.contains(&&*old.key.name)) {
            return Err(anyhow!("it is not empty").into());
        }
        let remove = |state: &mut State| {
            state.items.remove(&old.outputs);
            state.items.values_mut().for_each(|(thing, _)| thing.uses.retain(|name| *name != old.key.name));
            old.outputs
        };
        self.call(format!("delete {}", old.key.name), remove).await.map(drop)
    }
}

pub fn names(changes: &[Change]) -> Vec<String> {
    changes.iter().map(|change| format!("{} {}", change.action, change.name)).collect()
}

pub fn cluster() -> Vec<Thing> {
    let balancer = Thing { uses: vec!["vm-1"], ..thing("balancer", &[]) };
    vec![thing("net", &[]), thing("vm-1", &["net"]), thing("vm-2", &["net"]), balancer]
}
