//! A cluster on the fake OpenStack, taken through the provider's calls in the same order as the driver's.

use std::collections::BTreeMap;

use anyhow::Result;
use keelyard_cloud::{Cloud, CloudChoices, CloudDesign, CloudInventory, Outputs, ResourceChanges};
use keelyard_engine::{CallLimits, Change, ObservedResource, ProviderError, ResourceProvider, apply, plan};
use keelyard_model::{Blueprint, BlueprintOptions, UserObjects};
use keelyard_openstack::{Environment, Openstack};
use keelyard_spec::{SourceFile, Spec, SpecContext};
use serde_json::{Value, json};

use crate::cloud::{FakeOpenstack, PASSWORD};

pub const CLUSTER_ID: &str = "0123456789ab";
pub const NO_CHANGES: [&str; 0] = [];

pub struct Cluster {
    pub cloud: FakeOpenstack,
    pub spec: Value,
    pub variables: BTreeMap<&'static str, String>,
    pub choices: CloudChoices,
}

pub struct Survey {
    pub inventory: CloudInventory,
    provider: Openstack,
    design: CloudDesign,
    observed: Vec<ObservedResource<Outputs>>,
    changes: Vec<Change>,
}

#[track_caller]
pub fn fatal<T>(result: Result<T, ProviderError>) -> String {
    match result.map(drop) {
        Err(ProviderError::Fatal(error)) => format!("{error:#}"),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn assert_mentions(texts: &[String], fragment: &str) {
    assert!(texts.iter().any(|text| text.contains(fragment)), "no `{fragment}` in {texts:#?}");
}

impl Cluster {
    pub fn new() -> Self {
        let cloud = FakeOpenstack::start();
        let pool =
            |name, role| json!({"name": name, "role": role, "count": 1, "machineType": "small", "image": "debian"});
        let spec = json!({
            "name": "a",
            "provider": {"openstack": {}},
            "cloudLabels": {"team": "platform"},
            "firewall": {"sshAccess": ["203.0.113.0/24"], "apiAccess": ["203.0.113.0/24"]},
            "pools": [pool("control", "control-plane"), pool("workers", "worker")],
        });
        let variables = BTreeMap::from([
            ("OS_AUTH_URL", format!("{}/identity", cloud.origin())),
            ("OS_USERNAME", "first".to_owned()),
            ("OS_PASSWORD", PASSWORD.to_owned()),
            ("OS_PROJECT_ID", "any".to_owned()),
        ]);
        Self { cloud, spec, variables, choices: CloudChoices::default() }
    }

    /// The fields of `provider.openstack`.
    pub fn settings(&mut self) -> &mut Value {
        &mut self.spec["provider"]["openstack"]
    }

    fn blueprint(&self) -> Blueprint {
        let file = SourceFile::new("cluster.yaml", self.spec.to_string());
        let parsed = keelyard_spec::parse(&file, &SpecContext::new("/", "/"), None).unwrap();
        Blueprint::with_options(&parsed.spec, &parsed.spans, UserObjects::new(), BlueprintOptions::default()).unwrap()
    }

    pub fn parsed_spec(&self) -> Spec {
        self.blueprint().spec().clone()
    }

    /// The provider as a new process has it.
    pub fn provider(&self) -> Openstack {
        let variables = self.variables.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        let environment = Environment { variables, directories: Vec::new() };
        let provider = Openstack::with_environment(environment, &self.parsed_spec(), CLUSTER_ID).unwrap();
        provider.load_choices(&self.choices).unwrap();
        provider
    }

    fn design(&self, choices: CloudChoices) -> CloudDesign {
        CloudDesign {
            id: CLUSTER_ID.to_owned(),
            blueprint: self.blueprint(),
            choices,
            authorized_keys: vec!["ecdsa-sha2-nistp256 a2V5 keelyard".to_owned()],
            join_ca: String::new(),
            service_account_key: String::new(),
            sizes: BTreeMap::new(),
        }
    }

    pub async fn try_survey(&self) -> Result<Survey> {
        let provider = self.provider();
        let mut choices = self.choices.clone();
        provider.resolve_choices(&mut choices).await?;
        let observed = provider.observe().await.unwrap();
        let inventory = provider.inventory(&choices, &observed).await.unwrap();
        choices.set_addresses(&inventory.chosen_addresses);
        let design = self.design(choices);
        let resources = Openstack::resources(&design)?;
        let changes = plan(&resources, &observed, CLUSTER_ID)?.plan().changes.clone();
        provider.check_changes(&ResourceChanges::new(&resources, &observed, &changes)).await?;
        Ok(Survey { inventory, provider, design, observed, changes })
    }

    pub async fn inventory(&self) -> CloudInventory {
        self.try_survey().await.unwrap().inventory
    }

    /// Each change as in `create server control-1`.
    pub async fn plan(&self) -> Vec<String> {
        self.try_survey().await.unwrap().changes.iter().map(ToString::to_string).collect()
    }

    pub async fn assert_refused(&self, fragment: &str) {
        let error = format!("{:#}", self.try_survey().await.map(drop).unwrap_err());
        assert!(error.contains(fragment), "no `{fragment}` in: {error}");
    }

    pub async fn try_apply(&mut self) -> Result<()> {
        let Survey { provider, design, observed, .. } = self.try_survey().await?;
        self.choices = design.choices.clone();
        let resources = Openstack::resources(&design)?;
        let mut work = plan(&resources, &observed, CLUSTER_ID)?;
        for key in work.held().clone() {
            work.release(&key);
        }
        apply(&provider, &mut work, &CallLimits::default(), |_| {}).await.into_result()?;
        Ok(())
    }

    pub async fn apply(&mut self) {
        self.try_apply().await.unwrap();
        let survey = self.try_survey().await.unwrap();
        assert_eq!(survey.changes, [], "after apply");
        self.choices = survey.design.choices;
    }

    pub async fn delete(&self) {
        let provider = self.provider();
        let observed = provider.observe().await.unwrap();
        let mut work = plan::<keelyard_openstack::Resource, _>(&[], &observed, CLUSTER_ID).unwrap();
        apply(&provider, &mut work, &CallLimits::default(), |_| {}).await.into_result().unwrap();
        assert!(provider.observe().await.unwrap().is_empty());
    }

    /// All files of the export, with each run of white space as one space.
    pub fn terraform(&self) -> String {
        let mut choices = self.choices.clone();
        assert!(self.provider().resolve_choices_offline(&mut choices).unwrap());
        let files = Openstack::terraform(self.design(choices), &[]).unwrap().into_files().unwrap();
        Vec::from_iter(files.values().flat_map(|text| text.split_whitespace())).join(" ")
    }

    #[track_caller]
    pub fn assert_exports(&self, fragment: &str) {
        assert_mentions(&[self.terraform()], fragment);
    }
}
