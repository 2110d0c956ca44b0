//! etcd: its members, its quorum and what it stores.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use keelyard_model::node_files::etcd_peer_url;
use keelyard_protocol::etcd::{self, EtcdHealth, EtcdMember, MemberId, Membership};
use keelyard_spec::Version;

use super::{NodeObject, World};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Etcd {
    pub members: BTreeMap<String, Vote>,
    pub database: Database,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vote {
    Voter,
    Learner,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Database {
    /// Counts the writes of the cluster's users.
    pub writes: u64,
    pub is_out_of_space: bool,
    pub nodes: BTreeMap<String, NodeObject>,
    /// The node of each local PersistentVolume, by the volume's name.
    pub volumes: BTreeMap<String, String>,
    /// The version for which the add-ons were rendered, and likewise kubeadm's ConfigMaps.
    pub addons: Option<Version>,
    pub system_objects: Option<Version>,
}

/// A member's data on its disk.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberData {
    pub cluster: usize,
    /// How many of the users' writes it has.
    pub writes: u64,
}

impl World {
    /// The cluster in which this node's member runs. One that has been removed exits.
    fn running_member(&self, name: &str) -> Option<usize> {
        let machine = self.machines.get(name)?;
        machine.running_etcd.as_ref()?;
        let cluster = machine.etcd_data.as_ref()?.cluster;
        self.etcds[cluster].members.contains_key(name).then_some(cluster)
    }

    pub(super) fn is_running_voter(&self, cluster: usize, name: &str) -> bool {
        self.running_member(name) == Some(cluster) && self.etcds[cluster].members[name] == Vote::Voter
    }

    pub fn voters(&self, cluster: usize) -> impl Iterator<Item = &String> {
        self.etcds[cluster].members.iter().filter(|(_, vote)| **vote == Vote::Voter).map(|(name, _)| name)
    }

    pub fn has_quorum(&self, cluster: usize) -> bool {
        let running = self.voters(cluster).filter(|name| self.is_running_voter(cluster, name)).count();
        running > self.voters(cluster).count() / 2
    }

    pub fn has_quorum_on(&self, name: &str) -> bool {
        self.running_member(name)
            .is_some_and(|cluster| self.is_running_voter(cluster, name) && self.has_quorum(cluster))
    }

    pub(super) fn replicate(&mut self) {
        for cluster in (0..self.etcds.len()).filter(|cluster| self.has_quorum(*cluster)).collect::<Vec<_>>() {
            let writes = self.etcds[cluster].database.writes;
            let members = self.etcds[cluster].members.keys().filter(|name| self.running_member(name) == Some(cluster));
            for name in members.cloned().collect::<Vec<_>>() {
                self.machine(&name).etcd_data = Some(MemberData { cluster, writes });
            }
        }
    }

    /// `None` unless the node has a voting member that answers.
    pub fn etcd_health(&self, name: &str) -> Option<EtcdHealth> {
        let cluster = self.running_member(name).filter(|cluster| self.is_running_voter(*cluster, name))?;
        let has_quorum = self.has_quorum(cluster);
        let mut membership = Membership::default();
        for ((name, vote), id) in self.etcds[cluster].members.iter().zip((1..).map(MemberId)) {
            membership.members.push(EtcdMember {
                id,
                name: name.clone(),
                peer_urls: vec![etcd_peer_url(super::group::address_of(name))],
                client_urls: Vec::new(),
                is_learner: *vote == Vote::Learner,
            });
            if has_quorum && self.is_running_voter(cluster, name) {
                membership.healthy.insert(id);
            }
        }
        Some(EtcdHealth {
            membership,
            has_quorum,
            is_out_of_space: self.etcds[cluster].database.is_out_of_space,
            quota: etcd::DEFAULT_QUOTA,
            ..EtcdHealth::default()
        })
    }

    /// The cluster that takes a write through this node.
    pub fn etcd_via(&self, via: &str) -> Result<usize> {
        let cluster = if self.has_quorum_on(via) { self.running_member(via) } else { None };
        cluster.with_context(|| format!("{via} has no quorum"))
    }

    /// Gives the node the data of a new cluster, whose only member it is.
    pub fn bootstrap_etcd(&mut self, name: &str, database: Database) {
        self.machine(name).etcd_data = None;
        let data = MemberData { cluster: self.etcds.len(), writes: database.writes };
        self.etcds.push(Etcd { members: [(name.to_owned(), Vote::Voter)].into(), database });
        self.machine(name).etcd_data = Some(data);
    }

    /// Like the real etcd, it takes one learner at a time, and only while every voter is connected.
    pub fn add_learner(&mut self, name: &str, via: &str) -> Result<usize> {
        let cluster = self.etcd_via(via)?;
        self.remove_member(name, via)?;
        let members = &self.etcds[cluster].members;
        ensure!(members.keys().all(|member| self.is_running_voter(cluster, member)), "etcdserver: unhealthy cluster");
        self.etcds[cluster].members.insert(name.to_owned(), Vote::Learner);
        Ok(cluster)
    }

    pub fn start_learner(&mut self, name: &str, cluster: usize) {
        // A member that finds data on its disk keeps it, whichever cluster that is from.
        self.machine(name).etcd_data.get_or_insert(MemberData { cluster, writes: 0 });
    }

    pub fn promote(&mut self, name: &str, via: &str) -> Result<()> {
        let cluster = self.etcd_via(via)?;
        ensure!(self.running_member(name) == Some(cluster), "the learner on {name} does not catch up");
        self.etcds[cluster].members.insert(name.to_owned(), Vote::Voter);
        Ok(())
    }

    /// Unlike `keelyard-node`, it does not check the quorum first, so that the planner's own guards are tested.
    pub fn remove_member(&mut self, name: &str, via: &str) -> Result<()> {
        let cluster = self.etcd_via(via)?;
        self.etcds[cluster].members.remove(name);
        Ok(())
    }
}
