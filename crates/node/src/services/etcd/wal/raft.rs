//! The Raft messages in the log. The field numbers are those of etcd's `raft.proto` and `record.proto`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use keelyard_protocol::etcd::LogPosition;

use super::protobuf::{Fields, Message};
use super::segment::{Record, RecordKind};

const ENTRY_NORMAL: u64 = 0;
const ENTRY_CONF_CHANGE: u64 = 1;

const ADD_NODE: u64 = 0;
const REMOVE_NODE: u64 = 1;
const UPDATE_NODE: u64 = 2;
const ADD_LEARNER_NODE: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberRole {
    Voter,
    Learner,
}

/// A change of membership, with the member's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfChange {
    /// Adds a voter, or promotes a learner.
    AddVoter(u64),
    AddLearner(u64),
    Remove(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RaftEntry {
    pub position: LogPosition,
    pub change: Option<ConfChange>,
}

impl RaftEntry {
    pub fn parse(data: &[u8]) -> Result<Self> {
        let fields = Fields::parse(data)?;
        let change = match fields.number(1) {
            ENTRY_NORMAL => None,
            ENTRY_CONF_CHANGE => parse_change(fields.bytes(4))?,
            other => bail!("an entry has the type {other}, which etcd 3.5 and 3.6 do not write"),
        };
        Ok(Self { position: LogPosition { term: fields.number(2), index: fields.number(3) }, change })
    }

    /// Without a change, this is an entry that does nothing. [`ConfChange::AddVoter`] is written as a promotion.
    pub fn record(&self) -> Record {
        let (kind, payload) = match self.change {
            None => (ENTRY_NORMAL, Vec::new()),
            Some(change) => (ENTRY_CONF_CHANGE, encode_change(change)),
        };
        let LogPosition { term, index } = self.position;
        let message = Message::default().number(1, kind).number(2, term).number(3, index).bytes(4, &payload);
        Record { kind: RecordKind::Entry, data: message.finish() }
    }
}

fn parse_change(data: &[u8]) -> Result<Option<ConfChange>> {
    let fields = Fields::parse(data)?;
    let id = fields.number(3);
    Ok(match fields.number(2) {
        ADD_NODE => Some(ConfChange::AddVoter(id)),
        ADD_LEARNER_NODE => Some(ConfChange::AddLearner(id)),
        REMOVE_NODE => Some(ConfChange::Remove(id)),
        UPDATE_NODE => None,
        other => bail!("a change of membership has the unknown type {other}"),
    })
}

fn encode_change(change: ConfChange) -> Vec<u8> {
    let (kind, id, context) = match change {
        ConfChange::AddVoter(id) => (ADD_NODE, id, format!(r#"{{"id":{id},"isPromote":true}}"#)),
        ConfChange::AddLearner(id) => (ADD_LEARNER_NODE, id, format!(r#"{{"id":{id},"isLearner":true}}"#)),
        ConfChange::Remove(id) => (REMOVE_NODE, id, String::new()),
    };
    Message::default().number(2, kind).number(3, id).bytes(4, context.as_bytes()).finish()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    pub term: u64,
    /// The index up to which this member knew the log to be committed.
    pub commit: u64,
}

impl HardState {
    pub fn parse(data: &[u8]) -> Result<Self> {
        let fields = Fields::parse(data)?;
        Ok(Self { term: fields.number(1), commit: fields.number(3) })
    }

    /// The record holds no vote, so the term must be a new one.
    pub fn record(&self) -> Record {
        Record {
            kind: RecordKind::HardState,
            data: Message::default().number(1, self.term).number(3, self.commit).finish(),
        }
    }
}

/// Says that the database holds all entries up to a position, and who the members were then.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub position: LogPosition,
    pub members: BTreeMap<u64, MemberRole>,
}

impl Snapshot {
    pub fn parse(data: &[u8]) -> Result<Self> {
        let fields = Fields::parse(data)?;
        let conf_state = Fields::parse(fields.bytes(3))?;
        let voters = conf_state.numbers(1).map(|id| (id, MemberRole::Voter));
        let learners = conf_state.numbers(2).map(|id| (id, MemberRole::Learner));
        Ok(Self {
            position: LogPosition { term: fields.number(2), index: fields.number(1) },
            members: voters.chain(learners).collect(),
        })
    }
}

/// The id of the member that the log belongs to.
pub fn parse_metadata(data: &[u8]) -> Result<u64> {
    Ok(Fields::parse(data)?.number(1))
}
