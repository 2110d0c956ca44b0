//! One pass over a cluster: its nodes as they were found, and the way to change each.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};
use keelyard_engine::Change;
use keelyard_model::node_files::EtcdStart;
use keelyard_node::phases::{self, Selection, is_within};
use keelyard_node::protocol::{Converge, Facts, Mode, Outcome, Request};
use keelyard_node::services::backup;
use keelyard_provider::{Contents, Provider, Survey};
use keelyard_spec::Spec;

use super::draft::{Draft, Goal};
use crate::files::Files;
use crate::keys::{BackupKey, Keys};
use crate::kit::Kit;
use crate::record::{NodeRecord, Record, Stage};
use crate::remote::Remote;
use crate::together;

pub struct Run<'a> {
    pub goal: Goal<'a>,
    /// As it was found.
    pub before: Record,
    /// `None` until a new cluster's machines are made.
    keys: Option<Keys>,
    pub provider: Box<dyn Provider>,
    pub survey: Survey,
    pub kit: Kit,
    /// Those that stay and can be reached, in the spec's order.
    pub nodes: Vec<Node>,
    /// Those that the spec lacks, and those that are to be replaced.
    pub leaving: Vec<Node>,
    pub(super) record: RefCell<Record>,
    /// What state holds.
    stored: tokio::sync::Mutex<Record>,
    stored_keys: Option<Keys>,
    pub changed_anything: Cell<bool>,
}

pub struct Node {
    /// As the run began.
    pub record: NodeRecord,
    pub remote: Remote,
    pub contents: Contents,
    /// What an inspection found, less the changes that have been made since.
    seen: RefCell<Option<Outcome>>,
    pub was_changed: Cell<bool>,
}

impl Node {
    pub fn name(&self) -> &str {
        self.record.name()
    }

    pub fn is_control_plane(&self) -> bool {
        self.record.is_control_plane()
    }

    /// Whether it answered an inspection.
    pub fn is_seen(&self) -> bool {
        self.seen.borrow().is_some()
    }

    pub fn facts(&self) -> Facts {
        self.seen.borrow().as_ref().map(|seen| seen.facts.clone()).unwrap_or_default()
    }

    /// What these phases have yet to change.
    pub fn pending(&self, groups: &[&str]) -> Vec<Change> {
        let seen = self.seen.borrow();
        let all = seen.iter().flat_map(|seen| &seen.changes);
        all.filter(|(phase, _)| groups.iter().any(|group| is_within(phase, group)))
            .map(|(_, one)| one.clone())
            .collect()
    }

    pub fn is_disturbed_by(&self, groups: &[&str]) -> bool {
        self.pending(groups).iter().any(|change| !change.disturbs.is_empty())
    }
}

impl<'a> Draft<'a> {
    /// Gathers the bundle and the keys, and inspects the nodes that run.
    pub async fn equip(self) -> Result<Run<'a>> {
        let Self { goal, before, record, keys: stored_keys, adopted_keys, provider, survey } = self;
        let all: Vec<_> = record.nodes.iter().map(|node| node.place.node.clone()).collect();
        let keys = match adopted_keys.or(stored_keys.clone()) {
            Some(keys) => Some(keys),
            // An inspection needs some. Those that reach a node are made by the first save.
            None if !before.nodes.is_empty() => Some(Keys::generate(backup::Identity::generate().recipient())?),
            None => None,
        };
        let kit = goal.timeline.time("gather the bundle", Kit::gather(goal.tools, goal.blueprint, &all)).await?;

        let (mut nodes, mut leaving) = (Vec::new(), Vec::new());
        let position = |node: &NodeRecord| survey.places.iter().position(|place| place.node.name == node.name());
        let mut in_order = record.nodes.clone();
        in_order.sort_by_key(position);
        for known in in_order {
            let contents = kit.contents(&known.place.node)?;
            let program = contents.programs.get("keelyard-node").context("the bundle has no keelyard-node")?.clone();
            let remote = Remote { machine: provider.machine(&known.place)?, program };
            let stays = position(&known).is_some() && known.stage != Stage::Condemned;
            let node = Node { record: known, remote, contents, seen: RefCell::default(), was_changed: Cell::default() };
            if !stays {
                leaving.push(node);
            } else if !survey.unreachable.contains_key(node.name()) {
                nodes.push(node);
            }
        }
        let stored = tokio::sync::Mutex::new(before.clone());
        let (record, changed_anything) = (RefCell::new(record), Cell::default());
        let run = Run {
            goal,
            before,
            keys,
            provider,
            survey,
            kit,
            nodes,
            leaving,
            record,
            stored,
            stored_keys,
            changed_anything,
        };
        let is_running = |node: &&Node| {
            let name = node.name();
            run.before.node(name).is_some()
                && !run.survey.absent.contains(name)
                && !run.survey.unreachable.contains_key(name)
        };
        let (inspected, _) = tokio::join!(
            together(run.nodes.iter().filter(is_running).map(|node| run.inspect(node, &run.goal.phases))),
            // One that is too broken to answer is removed like a dead one.
            together(
                run.leaving.iter().filter(is_running).map(async |node| run.inspect(node, &run.only(WIRING)).await)
            ),
        );
        inspected?;
        Ok(run)
    }
}

/// The phases whose result depends on which other nodes there are.
pub const WIRING: &[&str] = &[phases::FIREWALL, phases::API_PROXY];

impl Run<'_> {
    pub fn spec(&self) -> &Spec {
        self.goal.blueprint.spec()
    }

    pub fn record(&self) -> Record {
        self.record.borrow().clone()
    }

    pub fn only(&self, groups: &[&str]) -> Selection {
        self.goal.phases.only(groups)
    }

    pub fn step(&self, text: impl AsRef<str>) {
        self.goal.tools.step(text);
    }

    /// Changes the record, and stores it if it now differs from what state holds.
    pub async fn note(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        change(&mut self.record.borrow_mut());
        let mut stored = self.stored.lock().await;
        let mut record = self.record();
        // Until an API server is touched, the user may still take a new version back.
        if let Some(upgrade) = record.upgrade.take_if(|upgrade| !upgrade.committed) {
            record.spec.kubernetes.version = upgrade.from;
        }
        if *stored != record {
            self.goal.state.write(&record).await?;
            *stored = record;
            self.changed_anything.set(true);
        }
        Ok(())
    }

    pub fn keys(&self) -> Result<&Keys> {
        self.keys.as_ref().context("the cluster has no keys yet")
    }

    /// The record is stored before any machine is made, and the keys before any reaches a node.
    pub async fn make_machines(&mut self) -> Result<()> {
        self.note(|_| {}).await?;
        let contents: BTreeMap<_, _> =
            self.nodes.iter().map(|node| (node.name().to_owned(), node.contents.clone())).collect();
        let mut survey = self.survey.clone();
        survey.places.retain(|place| contents.contains_key(&place.node.name));
        let starting: Vec<_> = self.nodes.iter().filter(|node| !node.is_seen()).collect();
        if !starting.is_empty() {
            self.step(format!("starting {}", names(starting)));
        }
        self.changed_anything.set(self.changed_anything.get() || !survey.changes.is_empty());
        let (timeline, created) =
            (self.goal.timeline, self.provider.create(&survey, &contents, self.goal.tools.progress()));
        let (keys, created) = tokio::join!(
            timeline.time("store the keys", self.store_secrets()),
            timeline.time("make the machines", created)
        );
        self.keys = Some(keys?);
        created
    }

    async fn store_secrets(&self) -> Result<Keys> {
        let state = self.goal.state;
        let backup_recipient = match &self.stored_keys {
            Some(stored) => stored.backup_recipient.clone(),
            None => BackupKey::read_or_make(state).await?.recipient(),
        };
        let keys = match self.keys.clone() {
            Some(keys) => Keys { backup_recipient, ..keys },
            None => tokio::task::spawn_blocking(|| Keys::generate(backup_recipient)).await??,
        };
        if self.stored_keys.as_ref() != Some(&keys) {
            state.write(&keys).await?;
        }
        if state.read::<Files>().await?.unwrap_or_default() != *self.goal.files {
            state.write(self.goal.files).await?;
        }
        Ok(keys)
    }

    /// Inspects the nodes that have just started, and gives all what they lack.
    pub async fn supply(&self) -> Result<()> {
        let supply = async |node: &Node| {
            if !node.is_seen() {
                self.inspect(node, &self.goal.phases).await?;
            }
            self.upload(node).await
        };
        together(self.nodes.iter().chain(&self.leaving).filter(|node| node.is_seen() || self.stays(node)).map(supply))
            .await?;
        Ok(())
    }

    pub fn stays(&self, node: &Node) -> bool {
        self.nodes.iter().any(|staying| staying.name() == node.name())
    }

    pub async fn upload(&self, node: &Node) -> Result<()> {
        let missing = node.seen.borrow_mut().as_mut().map(|seen| std::mem::take(&mut seen.missing_blobs));
        let Some(missing) = missing.filter(|missing| !missing.is_empty()) else { return Ok(()) };
        let Contents { programs, images } = &node.contents;
        let blobs = programs.values().chain(images.iter().map(|image| &image.archive));
        let blobs: BTreeMap<_, _> =
            blobs.filter(|blob| missing.contains(&blob.sha256)).map(|blob| (&blob.sha256, blob)).collect();
        let uploads = async {
            for blob in blobs.values() {
                node.remote.upload(blob).await?;
            }
            Ok(())
        };
        self.goal.timeline.time(format!("upload to {}", node.name()), uploads).await
    }

    pub async fn inspect(&self, node: &Node, phases: &Selection) -> Result<()> {
        let request = self.request(node, phases.clone(), Mode::Inspect)?;
        let outcome = self.goal.timeline.time(format!("inspect {}", node.name()), self.send(node, request)).await?;
        node.seen.replace(Some(outcome));
        Ok(())
    }

    /// Runs these phases, unless they would change nothing.
    pub async fn change(&self, node: &Node, groups: &[&str], mode: Mode) -> Result<()> {
        if node.pending(groups).is_empty() { Ok(()) } else { self.carry_out(node, self.only(groups), mode, None).await }
    }

    pub async fn carry_out(&self, node: &Node, phases: Selection, mode: Mode, etcd: Option<EtcdStart>) -> Result<()> {
        self.carry_out_request(node, Converge { etcd, ..self.request(node, phases, mode)? }).await.map(drop)
    }

    pub async fn carry_out_request(&self, node: &Node, request: Converge) -> Result<Vec<Change>> {
        let (began, phases) = (Instant::now(), request.phases.clone());
        let outcome = self.send(node, request).await?;
        self.goal.timeline.add(format!("set up {}", node.name()), began, outcome.timings);
        if let Some(seen) = node.seen.borrow_mut().as_mut() {
            seen.changes.retain(|(phase, _)| !phases.has(phase));
            seen.facts.cri_socket = outcome.facts.cri_socket;
        }
        if !outcome.changes.is_empty() {
            node.was_changed.set(true);
            self.changed_anything.set(true);
        }
        Ok(outcome.changes.into_iter().map(|(_, change)| change).collect())
    }

    async fn send(&self, node: &Node, request: Converge) -> Result<Outcome> {
        node.remote.call(&Request::Converge(Box::new(request))).await
    }
}

/// As in "control-1, workers-1 and 20 more".
pub fn names<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    let all: Vec<_> = nodes.into_iter().map(Node::name).collect();
    match all.len() {
        0..=5 => all.join(", "),
        count => format!("{} and {} more", all[..4].join(", "), count - 4),
    }
}
