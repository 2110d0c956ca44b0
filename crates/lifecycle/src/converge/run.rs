//! One pass over a cluster: its nodes as they were found, and the way to change each.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use keelyard_engine::Change;
use keelyard_model::node_files::EtcdStart;
use keelyard_node::phases::{self, Selection, is_within};
use keelyard_node::protocol::{Converge, Facts, Mode, Outcome, Request};
use keelyard_provider::{Contents, Provider, Survey};
use keelyard_spec::Spec;

use super::draft::{Draft, Goal};
use super::groups::UNTIL_RETIRED;
use super::roster::{self, Fate};
use crate::keys::Keys;
use crate::kit::{self, Kit};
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
    /// As the run began: see [`Draft::roster`]. The members that have joined and stay are among `nodes`.
    pub roster: Option<Vec<roster::Entry>>,
    /// The members that have joined and must go.
    pub retiring: Vec<Node>,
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
    pub fn new(record: NodeRecord, kit: &Kit, provider: &dyn Provider) -> Result<Self> {
        let contents = kit.contents(&record.place.node)?;
        let program = contents.programs.get("keelyard-node").context("the bundle has no keelyard-node")?.clone();
        let remote = Remote { machine: provider.machine(&record.place)?, program };
        Ok(Self { record, remote, contents, seen: RefCell::default(), was_changed: Cell::default() })
    }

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
        let Self { goal, before, record, keys: stored_keys, adopted_keys, provider, survey, roster } = self;
        let members = || roster.iter().flatten().filter_map(|entry| Some((entry.joined.as_ref()?, &entry.fate)));
        let existing =
            record.nodes.iter().chain(members().map(|(member, _)| member)).map(|node| node.place.node.clone());
        let all: Vec<_> = existing.chain(kit::samples(&record.spec)).collect();
        let keys = match adopted_keys.or(stored_keys.clone()) {
            Some(keys) => Some(keys),
            // An inspection needs some. Those that reach a node are made by the first save.
            None if !before.nodes.is_empty() => Some(Keys::provisional()?),
            None => None,
        };
        let kit = goal.timeline.time("gather the bundle", Kit::gather(goal.tools, goal.blueprint, &all)).await?;

        let (mut nodes, mut leaving) = (Vec::new(), Vec::new());
        let position = |node: &NodeRecord| survey.places.iter().position(|place| place.node.name == node.name());
        let mut in_order = record.nodes.clone();
        in_order.sort_by_key(position);
        for known in in_order {
            let stays = position(&known).is_some() && known.stage != Stage::Condemned;
            let node = Node::new(known, &kit, &*provider)?;
            if !stays {
                leaving.push(node);
            } else if !survey.unreachable.contains_key(node.name()) {
                nodes.push(node);
            }
        }
        let mut retiring = Vec::new();
        for (member, fate) in members() {
            if *fate == Fate::Stays { &mut nodes } else { &mut retiring }.push(Node::new(
                member.clone(),
                &kit,
                &*provider,
            )?);
        }
        let stored = tokio::sync::Mutex::new(before.clone());
        let (record, changed_anything) = (RefCell::new(record), Cell::default());
        let mut run = Run {
            goal,
            before,
            keys,
            provider,
            survey,
            kit,
            nodes,
            leaving,
            roster,
            retiring,
            record,
            stored,
            stored_keys,
            changed_anything,
        };
        run.inspect_all().await?;
        Ok(run)
    }
}

/// The phases whose result depends on which other nodes there are.
pub const WIRING: &[&str] = &[phases::FIREWALL, phases::API_PROXY];

impl Run<'_> {
    async fn inspect_all(&mut self) -> Result<()> {
        let is_running = |node: &&Node| {
            let name = node.name();
            self.before.node(name).is_some()
                && !self.survey.absent.contains(name)
                && !self.survey.unreachable.contains_key(name)
        };
        let (members, singles): (Vec<_>, Vec<_>) = self.nodes.iter().partition(|node| self.is_in_group(node));
        let ask = async |node: &Node| self.inspect(node, &self.goal.phases).await;
        let (inspected, answers, ..) = tokio::join!(
            together(singles.into_iter().filter(is_running).map(ask)),
            futures::future::join_all(members.into_iter().map(async |node| (node.name().to_owned(), ask(node).await))),
            // One that is too broken to answer is removed like a dead one.
            together(
                self.leaving.iter().filter(is_running).map(async |node| self.inspect(node, &self.only(WIRING)).await)
            ),
            together(self.retiring.iter().map(async |node| self.inspect(node, &self.only(UNTIL_RETIRED)).await)),
        );
        inspected?;
        for (name, error) in answers.into_iter().filter_map(|(name, answer)| Some((name, answer.err()?))) {
            let text = format!("{error:#}; unless its group is ending it, `keelyard replace {name}` makes another");
            anyhow::ensure!(self.goal.passes_over_unreachable, "{text}");
            self.goal.tools.warn(text);
            self.nodes.retain(|node| node.name() != name);
        }
        Ok(())
    }

    pub fn is_in_group(&self, node: &Node) -> bool {
        self.scaling().is_some() && !node.is_control_plane()
    }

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
        let record = self.record().revocable();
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
            timeline.time("store the keys", self.goal.store_secrets(self.stored_keys.as_ref(), self.keys.clone())),
            timeline.time("make the machines", created)
        );
        self.keys = Some(keys?);
        created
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
        let offered = self.offered_by(node)?;
        let blobs = offered.iter().chain([&node.contents]).flat_map(|Contents { programs, images }| {
            programs.values().chain(images.iter().map(|image| &image.archive))
        });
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
        let (step, phases) = (format!("set up {}", node.name()), request.phases.clone());
        let parts = |sent: &Result<Outcome>| sent.as_ref().map(|outcome| outcome.timings.clone()).unwrap_or_default();
        let outcome = self.goal.timeline.time_in_parts(step, self.send(node, request), parts).await?;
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
