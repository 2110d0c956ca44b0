//! The person who runs keelyard's commands against a [`World`], and follows the advice in its errors.

use std::cell::{Cell, OnceCell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use anyhow::{Result, anyhow, bail};
use keelyard_bundle::{NoProgress, Progress, Task};
use keelyard_lifecycle::executor::{self, RunOutcome};
use keelyard_lifecycle::intent::{Desired, FormerCluster, Intent};
use keelyard_lifecycle::plan::Plan;
use keelyard_lifecycle::reboot::NodeSelection;
use keelyard_lifecycle::record::ClusterRecord;
use keelyard_lifecycle::step::Step;
use keelyard_lifecycle::{PlanSummary, Reporter};
use keelyard_protocol::{Phase, PhaseSelection};

use crate::backend::{Fault, Simulation};
use crate::shape::{self, Shape};
use crate::trace::Trace;
use crate::world::{Database, World};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Apply(Shape),
    ApplyInfrastructure(Shape),
    RotateCertificates,
    RotateCa,
    Replace(String),
    /// From the operator's backup.
    Restore(Shape),
    Recover,
    Reboot(NodeSelection),
    Stop,
    Start,
}

#[derive(Clone)]
pub struct Operator {
    pub world: World,
    pub backup: Option<Rc<Database>>,
    /// The cluster that the backup is of, unless it is this one.
    pub backup_is_of: Option<FormerCluster>,
    pub checks_invariants: bool,
    /// Whether every command gets `--delete-volumes`.
    pub deletes_volumes: bool,
    /// What has happened so far. A failed test prints it.
    pub history: Vec<String>,
}

/// One command's run.
pub struct CommandRun {
    pub result: Result<RunOutcome>,
    pub steps: Vec<Step>,
    /// Each fault that could be injected into this run, with the number of its step.
    pub possible_faults: Vec<(usize, Fault)>,
    /// The fewest workers that took pods at any moment.
    pub fewest_serving: Option<usize>,
}

struct SilentObserver;

impl Progress for SilentObserver {
    fn start(&self, label: &str, total: Option<u64>) -> Box<dyn Task> {
        NoProgress.start(label, total)
    }
}

impl Reporter for SilentObserver {
    fn step(&self, _: &str) {}

    fn warn(&self, _: &str) {}

    fn is_interactive(&self) -> bool {
        true
    }

    fn confirm(&self, _: &str, _: &PlanSummary) -> Result<()> {
        Ok(())
    }
}

thread_local! {
    static HAS_PRINTED_HISTORY: Cell<bool> = const { Cell::new(false) };
}

impl Drop for Operator {
    fn drop(&mut self) {
        // The operator that has failed is the innermost, and so the first to be dropped.
        if std::thread::panicking() && !HAS_PRINTED_HISTORY.replace(true) {
            eprintln!("The cluster's history:\n  {}", self.history.join("\n  "));
        }
    }
}

impl Operator {
    pub fn new(shape: Shape) -> Self {
        Self {
            world: World::new(shape.platform),
            backup: None,
            backup_is_of: None,
            checks_invariants: true,
            deletes_volumes: false,
            history: Vec::new(),
        }
    }

    pub fn with_cluster(shape: Shape) -> Self {
        let mut operator = Self::new(shape);
        operator.succeed(&Command::Apply(shape));
        operator
    }

    /// Changes the cluster outside keelyard, as a failure or another user would.
    pub fn inject(&mut self, what: impl Into<String>, change: impl FnOnce(&mut World)) {
        self.history.push(what.into());
        change(&mut self.world);
        self.world.reconcile();
    }

    /// A user of the cluster stores something, if the API takes it.
    pub fn write(&mut self) {
        if let Some(etcd) = self.world.serving_etcd() {
            self.inject("a user writes", |world| world.etcds[etcd].database.writes += 1);
        }
    }

    pub fn back_up(&mut self) {
        self.history.push("backup".to_owned());
        self.backup = self.world.database().cloned().map(Rc::new).or(self.backup.take());
    }

    pub fn succeed(&mut self, command: &Command) -> CommandRun {
        let run = self.run(command, None);
        if let Err(error) = &run.result {
            panic!("{command:?} fails: {error:#}");
        }
        run
    }

    /// Returns the error's text.
    pub fn fail(&mut self, command: &Command) -> String {
        format!("{:#}", self.run(command, None).result.expect_err("the command succeeds"))
    }

    pub fn run(&mut self, command: &Command, fault: Option<(usize, Fault)>) -> CommandRun {
        self.history.push(format!("{command:?}"));
        // Until the API has answered, keelyard cannot tell which members a group has.
        let is_initialized = self.world.record.as_ref().is_some_and(|record| record.initialized);
        let known = if is_initialized { self.world.machines.keys().cloned().collect() } else { Default::default() };
        let trace = Trace { known, ..Trace::default() };
        let confirm = |plan: &Plan| {
            assert!(!plan.is_empty() || plan.destructions().is_empty(), "a plan with no changes is destructive");
            *trace.listed.borrow_mut() = plan.destructions();
            Ok(())
        };
        let result = self.execute(command, fault, &trace, confirm);
        let steps = trace.steps.take();
        let last = steps.last().map(Step::to_string).unwrap_or_default();
        self.history.push(match &result {
            Ok(outcome) => format!("  succeeded. {}", outcome.not_ready_reason.as_deref().unwrap_or("It is Ready.")),
            Err(error) => format!("  failed with {fault:?}, after `{last}`: {error:#}"),
        });
        let harmless = trace.harmless.take();
        let faults_of = |number| {
            // A step that changes nothing has no halfway point, and no effect to outlast a lost reply.
            let faults = if harmless.contains(&number) { &[Fault::KillBefore, Fault::Fail][..] } else { &Fault::ALL };
            faults.iter().map(move |fault| (number, *fault))
        };
        let fewest_serving = trace.serving_workers.take().pop_first();
        CommandRun {
            result,
            steps,
            fewest_serving,
            possible_faults: (0..trace.count.get()).flat_map(faults_of).collect(),
        }
    }

    /// The plan that the command would ask about.
    pub fn plan(&mut self, command: &Command) -> Result<Plan> {
        let mut shown = None;
        let decline = |plan: &Plan| {
            shown = Some(plan.clone());
            bail!("declined")
        };
        let ended = self.execute(command, None, &Trace::default(), decline);
        shown.ok_or_else(|| ended.expect_err("a declined command succeeds"))
    }

    fn execute(
        &mut self,
        command: &Command,
        fault: Option<(usize, Fault)>,
        trace: &Trace,
        confirm: impl FnOnce(&Plan) -> Result<()>,
    ) -> Result<RunOutcome> {
        let (mut desired, intent) = self.prepare(command)?;
        if self.deletes_volumes {
            Rc::make_mut(&mut desired).may_delete_volumes = true;
        }
        let record = match &self.world.record {
            Some(record) => ClusterRecord::clone(record),
            None => ClusterRecord {
                id: "0123456789ab".to_owned(),
                created: self.world.now(),
                ..ClusterRecord::new(&desired.spec)?
            },
        };
        let empty = World::new(self.world.platform);
        let world = RefCell::new(std::mem::replace(&mut self.world, empty));
        let mut simulation = Simulation {
            world: &world,
            desired: &desired,
            intent: &intent,
            backup: self.backup.as_deref(),
            fault,
            trace,
            checks_invariants: self.checks_invariants,
            observed_api_servers: Rc::default(),
            member_node: OnceCell::new(),
        };
        let result = {
            let mut run = pin!(executor::run(&mut simulation, &desired, &intent, record, &SilentObserver, confirm));
            futures::executor::block_on(std::future::poll_fn(|context| match run.as_mut().poll(context) {
                Poll::Pending if trace.is_killed.get() => Poll::Ready(Err(anyhow!("killed"))),
                other => other,
            }))
        };
        self.world = world.into_inner();
        result
    }

    /// What the command line works out before it observes the cluster.
    fn prepare(&mut self, command: &Command) -> Result<(Rc<Desired>, Intent)> {
        let (shape, intent) = match command {
            Command::Apply(shape) => (Some(shape), Intent::Apply),
            Command::ApplyInfrastructure(shape) => (Some(shape), Intent::Infrastructure),
            Command::Restore(shape) => {
                let former = self.backup_is_of.clone();
                (Some(shape), Intent::Restore { pod_ranges: Default::default(), changes_keys: false, former })
            }
            Command::RotateCertificates => {
                self.world.minutes += 1;
                (None, Intent::RotateCertificates { issued_before: self.world.now() })
            }
            Command::RotateCa => (None, Intent::RotateCa { keep_old: false }),
            Command::Replace(node) => (None, Intent::Replace(node.clone())),
            Command::Recover => (None, Intent::Recover),
            Command::Reboot(selection) => (None, Intent::Reboot(selection.clone())),
            Command::Stop => (None, Intent::Stop),
            Command::Start => (None, Intent::Start),
        };
        let record = self.world.record.as_deref();
        if let Some(shape) = shape {
            // The spec's reader refuses this.
            if let Some(newer) =
                record.map(|record| record.spec.kubernetes.version).filter(|version| *version > shape.version)
            {
                bail!("a cluster cannot be downgraded; apply `version: {newer}` first");
            }
            return Ok((shape.desired(), intent));
        }
        let mut desired = shape::desired_for_repairs(record.ok_or_else(|| anyhow!("there is no cluster"))?);
        desired.phases = desired.phases.without(&[Phase::ListedAddons]);
        if matches!(intent, Intent::Reboot(_)) {
            desired.phases = PhaseSelection::default();
            desired.has_pod_network = false;
        }
        Ok((Rc::new(desired), intent))
    }

    /// Runs the command until it succeeds, following the advice in its errors.
    /// Returns the spec of the last `apply` or `restore`.
    pub fn run_following_advice(&mut self, command: &Command, mut shape: Shape) -> Shape {
        let mut command = command.clone();
        for _ in 0..4 {
            let Err(error) = self.run(&command, None).result else { return shape };
            let error = format!("{error:#}");
            if error.contains("run `keelyard restore` again") {
                shape = self.run_following_advice(&Command::Restore(shape), shape);
            } else if error.contains("`keelyard recover`") {
                self.succeed(&Command::Recover);
            } else if error.contains(&format!("apply `version: {}` first", shape::NEW)) {
                shape.version = shape::NEW;
                command = command.with_spec(shape);
            } else if error.contains(&format!("apply `version: {}` first", shape::OLD))
                || error.contains(&format!("with `version: {}`", shape::OLD))
            {
                let old = Shape { version: shape::OLD, ..shape };
                self.run_following_advice(&Command::Apply(old), old);
            } else if error.contains("finish the upgrade with it first") {
                let control = self.world.record.as_ref().unwrap().control_plane().count() as u32;
                self.run_following_advice(&Command::Apply(Shape { control, ..shape }), shape);
            } else if !error.contains("run the command again") && !error.contains("The next `apply` replaces") {
                panic!("{command:?} fails, and advises nothing that helps: {error}");
            }
        }
        panic!("the advice leads in a circle");
    }

    /// Asserts that the cluster matches this spec, and that nothing is left to do.
    pub fn assert_converged(&mut self, shape: Shape) {
        let plan = self.plan(&Command::Apply(shape)).unwrap();
        let changes: Vec<_> = plan.changes.iter().map(|planned| planned.change.to_string()).collect();
        assert!(changes.is_empty() && plan.destructions().is_empty(), "the last plan is not empty: {changes:?}");

        let world = &self.world;
        let count = (shape.control + shape.workers) as usize;
        let database = world.database().expect("the API does not answer");
        assert_eq!(world.machines.len(), count, "{:?}", world.machines.keys());
        assert_eq!(database.nodes.len(), count, "{:?}", database.nodes.keys());
        assert_eq!(world.schedulable_nodes().len(), count, "only {:?} take pods", world.schedulable_nodes());
        assert!(database.nodes.values().all(|object| !object.is_excluded), "a node is out of the load balancers");
        assert!(!database.is_out_of_space);
        for (volume, node) in &database.volumes {
            let has_data = world.machines.get(node).is_some_and(|machine| machine.volumes.contains(volume));
            assert!(has_data, "the volume {volume} has no directory on {node}");
        }
        let etcd = world.serving_etcd().unwrap();
        assert_eq!(world.etcds[etcd].members.len(), shape.control as usize);
        assert!(world.control_plane().all(|(name, _)| world.serves_api(name) && world.etcd_via(name).unwrap() == etcd));
        assert!(world.machines.values().all(|machine| machine.kubelet.as_ref().unwrap().version == shape.version));

        let record = world.record.as_ref().unwrap();
        assert!(record.spec == shape.desired().spec, "state has another spec");
        assert!(
            record.attempted_spec.is_none() && record.upgrade.is_none() && record.restarting.is_empty(),
            "{record:?}"
        );
        assert!(record.reboot.is_none(), "{record:?}");
        assert!(record.pending_replacements.is_empty() && record.renew_before.is_none(), "{record:?}");
    }
}

impl Command {
    pub fn with_spec(&self, shape: Shape) -> Self {
        match self {
            Self::Apply(_) => Self::Apply(shape),
            Self::Restore(_) => Self::Restore(shape),
            other => other.clone(),
        }
    }
}
