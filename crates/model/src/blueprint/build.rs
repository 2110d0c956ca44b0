//! Builds a blueprint: runs every check, and derives the flows and the host-port ledger.

use keelyard_spec::{Report, Spans, Spec};

use super::{Blueprint, BlueprintOptions, UserObjects};
use crate::object_findings::ObjectFindings;
use crate::object_index::{self, ObjectIndex};
use crate::{Flow, NodeScope, addon_flows, checks, cloud, flows, ledger, object_checks, pools};

impl Blueprint {
    /// Checks a spec together with its add-ons' objects. The report holds every error, and the warnings too.
    ///
    /// A spec that came from no file has [`Spans::none`]. An add-on that `user_objects` lacks is left out of
    /// [`Self::addons`] and of the ledger, which suits a caller that needs only flows or pools.
    pub fn new(spec: &Spec, spans: &Spans, user_objects: UserObjects) -> Result<Self, Report> {
        Self::with_options(spec, spans, user_objects, BlueprintOptions::default())
    }

    pub fn with_options(
        spec: &Spec,
        spans: &Spans,
        user_objects: UserObjects,
        options: BlueprintOptions,
    ) -> Result<Self, Report> {
        let mut report = Report::new();
        let mut blueprint = Self {
            spec: spec.clone(),
            options,
            user_objects,
            pools: pools::plan(spec),
            node_ports: checks::node_ports(spec, spans, &mut report),
            flows: Vec::new(),
            addon_flows: Vec::new(),
            claims: Vec::new(),
            warnings: Report::new(),
        };
        blueprint.place_user_workloads();
        checks::run(&blueprint, spans, &mut report);
        cloud::check(&blueprint, spans, &mut report);

        let built_in = object_index::built_in_objects(&blueprint);
        checks::objects_are_unique(&blueprint, &built_in, &mut report);
        let index = ObjectIndex::new(&blueprint, &built_in, &mut report);
        let addon_flows = addon_flows::derive(&blueprint, &index);
        let flows = flows::derive(&blueprint, &addon_flows);
        let mut findings = ObjectFindings::new(spec, spans, &mut report);
        let claims = ledger::build(&blueprint, &index, &mut findings);
        if !options.skips_object_checks {
            object_checks::run(&blueprint, &index, &flows, &mut findings);
        }
        if report.has_errors() {
            return Err(report);
        }
        Ok(Self { flows, addon_flows, claims, warnings: report, ..blueprint })
    }

    /// Restores the add-ons' stored flows in a blueprint that was built without the user's objects.
    pub fn with_addon_flows(mut self, known: &[Flow]) -> Self {
        let has_destination = |flow: &&Flow| !matches!(&flow.to, NodeScope::Pool(name) if self.pool(name).is_none());
        self.addon_flows = known.iter().filter(has_destination).cloned().collect();
        self.flows = flows::derive(&self, &self.addon_flows);
        self
    }

    /// Moves the user's workloads that need cloud credentials to the nodes that have them.
    fn place_user_workloads(&mut self) {
        let mut user_objects = std::mem::take(&mut self.user_objects);
        for addon in self.spec.addons.iter().filter(|addon| addon.needs_cloud_credentials) {
            let Some(objects) = user_objects.get_mut(&addon.name) else { continue };
            for object in objects {
                self.move_to_control_plane(object);
            }
        }
        self.user_objects = user_objects;
    }
}
