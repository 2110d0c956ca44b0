//! A fake provider that keeps state, assigns ids, and is as strict about order as a cloud.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use keelyard_engine::*;
use serde::Serialize;

pub const OWNER: &str = "ours";
pub const CALL_DURATION: Duration = Duration::from_secs(1);

/// A resource is replaced along with those that it is `inside`. It is only detached from those that it `uses`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FakeResource {
    #[serde(skip)]
    pub name: &'static str,
    pub image: u32,
    pub size: u32,
    pub login: BTreeMap<&'static str, &'static str>,
    pub inside: Vec<&'static str>,
    pub uses: Vec<&'static str>,
}

pub fn resource(name: &'static str, inside: &[&'static str]) -> FakeResource {
    FakeResource { name, inside: inside.into(), ..FakeResource::default() }
}

pub fn key(name: &str) -> ResourceKey {
    ResourceKey::new(name.split('-').next().unwrap(), name)
}

impl Resource for FakeResource {
    fn key(&self) -> ResourceKey {
        key(self.name)
    }
    fn depends_on(&self) -> Vec<ResourceKey> {
        self.inside.iter().chain(&self.uses).map(|name| key(name)).collect()
    }
    fn on_change(&self, path: &str) -> ChangeEffect {
        if matches!(path, "image" | "inside") { ChangeEffect::Replace } else { ChangeEffect::Update }
    }
    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        if self.inside.contains(&&*dependency.name) { ChangeEffect::Replace } else { ChangeEffect::Update }
    }
    fn is_secret(&self, path: &str) -> bool {
        path == "login"
    }
    fn is_pre_existing(&self) -> bool {
        self.name == "external"
    }
    fn is_replaced_by_lifecycle(&self) -> bool {
        self.name == "control"
    }
    fn disrupted_nodes(&self, action: Action) -> Vec<String> {
        if action >= Action::Replace { vec![self.name.into()] } else { Vec::new() }
    }
}

#[derive(Default)]
pub struct FakeState {
    /// Each resource and its owner, by id.
    pub items: BTreeMap<usize, (FakeResource, String)>,
    pub log: Vec<String>,
    /// The failures to inject, by call. An uncertain failure is returned after the call has taken effect.
    pub faults: BTreeMap<String, VecDeque<ProviderError>>,
}

#[derive(Default)]
pub struct FakeProvider(Mutex<FakeState>);

impl FakeProvider {
    pub async fn with(desired: &[FakeResource]) -> Self {
        let fake = Self::default();
        fake.run(desired).await.into_result().unwrap();
        fake
    }

    pub fn state(&self) -> MutexGuard<'_, FakeState> {
        self.0.lock().unwrap()
    }

    pub fn fail(&self, call: &str, failures: impl IntoIterator<Item = ProviderError>) {
        self.state().faults.insert(call.into(), failures.into_iter().collect());
    }

    pub async fn run(&self, desired: &[FakeResource]) -> ApplyReport {
        let observed = observe(self, &CallLimits::default()).await.unwrap();
        apply(self, &mut plan(desired, &observed, OWNER).unwrap(), &CallLimits::default(), |_| {}).await
    }

    pub async fn plan(&self, desired: &[FakeResource]) -> Result<Vec<Change>, PlanError> {
        Ok(plan(desired, &self.observe().await.unwrap(), OWNER)?.plan().changes.clone())
    }

    /// The call takes effect halfway through its duration, so that a crash can come before or after the effect.
    async fn call(&self, call: String, effect: impl FnOnce(&mut FakeState) -> usize) -> Result<usize, ProviderError> {
        tokio::time::sleep(CALL_DURATION / 2).await;
        let fault = self.state().faults.get_mut(&call).and_then(VecDeque::pop_front);
        let fault = match fault {
            None | Some(ProviderError::Uncertain(_)) => fault,
            Some(other) => return Err(other),
        };
        self.state().log.push(call);
        let id = effect(&mut self.state());
        tokio::time::sleep(CALL_DURATION / 2).await;
        fault.map_or(Ok(id), Err)
    }
}

impl FakeState {
    fn put(&mut self, id: usize, resource: &FakeResource, inputs: &ResourceInputs<usize>) -> usize {
        let dependencies: Vec<usize> = resource.depends_on().iter().map(|key| *inputs.get(key).unwrap()).collect();
        assert!(
            dependencies.iter().all(|id| self.items.contains_key(id)),
            "{} depends on a deleted resource",
            resource.name
        );
        self.items.insert(id, (resource.clone(), inputs.owner.clone()));
        id
    }
}

#[async_trait]
impl ResourceProvider for FakeProvider {
    type Resource = FakeResource;
    type Outputs = usize;

    async fn observe(&self) -> Result<Vec<ObservedResource<usize>>, ProviderError> {
        let mut state = self.state();
        if let Some(failure) = state.faults.get_mut("observe").and_then(VecDeque::pop_front) {
            return Err(failure);
        }
        Ok(state
            .items
            .iter()
            .map(|(&id, (resource, owner))| ObservedResource::from_resource(resource, Some(owner.clone()), id).unwrap())
            .collect())
    }

    async fn create(&self, desired: &FakeResource, inputs: &ResourceInputs<usize>) -> Result<usize, ProviderError> {
        self.call(format!("create {}", desired.name), |state| state.put(state.log.len(), desired, inputs)).await
    }

    async fn update(
        &self,
        desired: &FakeResource,
        old: &ObservedResource<usize>,
        inputs: &ResourceInputs<usize>,
    ) -> Result<usize, ProviderError> {
        self.call(format!("update {}", desired.name), |state| state.put(old.outputs, desired, inputs)).await
    }

    async fn delete(&self, old: &ObservedResource<usize>) -> Result<(), ProviderError> {
        if self.state().items.values().any(|(resource, ..)| resource.inside.contains(&&*old.key.name)) {
            return Err(anyhow!("it is not empty").into());
        }
        let remove = |state: &mut FakeState| {
            state.items.remove(&old.outputs);
            state.items.values_mut().for_each(|(resource, _)| resource.uses.retain(|name| *name != old.key.name));
            old.outputs
        };
        self.call(format!("delete {}", old.key.name), remove).await.map(drop)
    }
}

pub fn names(changes: &[Change]) -> Vec<String> {
    changes.iter().map(|change| format!("{} {}", change.action, change.name)).collect()
}

pub fn cluster() -> Vec<FakeResource> {
    let balancer = FakeResource { uses: vec!["vm-1"], ..resource("balancer", &[]) };
    vec![resource("net", &[]), resource("vm-1", &["net"]), resource("vm-2", &["net"]), balancer]
}
