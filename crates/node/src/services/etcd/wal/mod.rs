//! Reads etcd's write-ahead log, and appends the entries that make its member a single-member cluster.
//!
//! etcd's `--force-new-cluster` appends entries that remove the other members. But first it discards the entries that
//! this member did not know to be committed, which the lost leader may have acknowledged. Before 3.5.25 and 3.6.6 it
//! also overlooks learners. So the same entries are appended here, with etcd stopped, after the whole log.

mod protobuf;
mod raft;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use keelyard_engine::write_atomically;
use keelyard_protocol::etcd::LogPosition;
use keelyard_protocol::files::unless_missing;

use self::raft::{ConfChange, HardState, MemberRole, RaftEntry, Snapshot};
use self::segment::{Record, RecordKind, SegmentEnd};

/// A member's log, as it was when it was read.
pub struct Wal {
    log: RaftLog,
    last_file: PathBuf,
    end: SegmentEnd,
}

/// The records that make a member the only one. They fit only the [`Wal`] that they were planned for.
pub struct NewCluster(Vec<Record>);

impl Wal {
    /// Reads and verifies the log in `directory`, which is `member/wal` in etcd's data. etcd may be running.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let mut files = Vec::new();
        for entry in unless_missing(fs_err::read_dir(directory))?.into_iter().flatten() {
            files.push(entry?.path());
        }
        files.retain(|file| file.extension().is_some_and(|extension| extension == "wal"));
        // A name starts with the file's sequence number, in a fixed width.
        files.sort();

        let mut log = RaftLog::default();
        let mut end = SegmentEnd::default();
        for file in &files {
            ensure!(!end.is_torn, "the file before {} is cut short", file.display());
            end = segment::read(file, end.checksum, |record| log.replay(record))?;
        }
        Ok(files.pop().map(|last_file| Self { log, last_file, end }))
    }

    /// The last entry, whether or not the member knew it to be committed.
    pub fn position(&self) -> LogPosition {
        self.log.position()
    }

    /// Returns `None` if the member already is the only one, with all of its log committed.
    pub fn plan_new_cluster(&self) -> Result<Option<NewCluster>> {
        self.log.plan_new_cluster()
    }

    /// etcd must be stopped. The last file is replaced in one step, so a kill leaves the old log or the new one.
    pub fn append(self, NewCluster(records): NewCluster) -> Result<()> {
        let mut content = Vec::new();
        fs_err::File::open(&self.last_file)?.take(self.end.offset).read_to_end(&mut content)?;
        segment::encode(&records, self.end.checksum, &mut content);
        write_atomically(&self.last_file, content, 0o600)
    }
}

/// The Raft state that results from replaying the records.
#[derive(Default)]
struct RaftLog {
    own_id: u64,
    state: HardState,
    snapshot: Snapshot,
    /// The entries after the snapshot, by index.
    entries: BTreeMap<u64, RaftEntry>,
    /// The records of the entries after the commit index, by index.
    uncommitted: BTreeMap<u64, Record>,
}

impl RaftLog {
    fn replay(&mut self, record: Record) -> Result<()> {
        match record.kind {
            RecordKind::Checksum => {}
            RecordKind::Metadata => self.own_id = raft::parse_metadata(&record.data)?,
            RecordKind::Snapshot => self.replay_snapshot(Snapshot::parse(&record.data)?),
            RecordKind::HardState => {
                self.state = HardState::parse(&record.data)?;
                self.uncommitted = self.uncommitted.split_off(&self.state.commit.saturating_add(1));
            }
            RecordKind::Entry => {
                let entry = RaftEntry::parse(&record.data)?;
                let index = entry.position.index;
                // A new leader overwrites entries by sending their indexes again.
                self.truncate(index);
                if index > self.snapshot.position.index {
                    self.entries.insert(index, entry);
                    self.uncommitted.insert(index, record);
                }
            }
        }
        Ok(())
    }

    fn replay_snapshot(&mut self, snapshot: Snapshot) {
        let index = snapshot.position.index;
        if index < self.snapshot.position.index {
            return;
        }
        // A snapshot from the leader replaces a log that disagrees with it.
        if self.entries.get(&index).is_some_and(|entry| entry.position != snapshot.position) {
            self.truncate(index);
        }
        self.entries.retain(|kept, _| *kept > index);
        self.uncommitted.retain(|kept, _| *kept > index);
        self.snapshot = snapshot;
    }

    /// Drops the entries from `index` on.
    fn truncate(&mut self, index: u64) {
        self.entries.split_off(&index);
        self.uncommitted.split_off(&index);
    }

    fn position(&self) -> LogPosition {
        self.entries.values().next_back().map_or(self.snapshot.position, |entry| entry.position)
    }

    /// Committing such an entry would make this member shut down for good.
    fn is_pending_own_removal(&self, entry: &RaftEntry) -> bool {
        entry.change == Some(ConfChange::Remove(self.own_id)) && entry.position.index > self.state.commit
    }

    /// The members once the whole log is applied.
    ///
    /// The result may include a member whose addition etcd rejected. That is harmless, because etcd then rejects its
    /// removal too.
    fn members(&self) -> BTreeMap<u64, MemberRole> {
        let mut members = self.snapshot.members.clone();
        let applied = self.entries.values().filter(|entry| !self.is_pending_own_removal(entry));
        for change in applied.filter_map(|entry| entry.change) {
            match change {
                ConfChange::AddVoter(id) => members.insert(id, MemberRole::Voter),
                ConfChange::AddLearner(id) => members.insert(id, MemberRole::Learner),
                ConfChange::Remove(id) => members.remove(&id),
            };
        }
        members
    }

    /// Overwrites the uncommitted entries with themselves, except that a removal of this member does nothing.
    fn cancel_own_removal(&self) -> Vec<Record> {
        let overwritten = self.entries.values().skip_while(|entry| !self.is_pending_own_removal(entry));
        let rewrite = |entry: &RaftEntry| {
            if self.is_pending_own_removal(entry) {
                return Some(RaftEntry { change: None, ..*entry }.record());
            }
            self.uncommitted.get(&entry.position.index).cloned()
        };
        overwritten.filter_map(rewrite).collect()
    }

    fn plan_new_cluster(&self) -> Result<Option<NewCluster>> {
        let last = self.position();
        let expected_entries = last.index - self.snapshot.position.index;
        ensure!(self.entries.len() as u64 == expected_entries, "entries are missing from its log");

        let mut others = self.members();
        let mut changes = match others.remove(&self.own_id) {
            Some(MemberRole::Voter) => Vec::new(),
            // The promotion comes first, because Raft refuses to remove the last voter.
            Some(MemberRole::Learner) => vec![ConfChange::AddVoter(self.own_id)],
            None => bail!("its log does not list it as a member: it was removed, or had not finished joining"),
        };
        changes.extend(others.into_keys().map(ConfChange::Remove));
        if changes.is_empty() && self.state.commit >= last.index {
            return Ok(None);
        }

        let term = self.state.term.max(last.term) + 1;
        let mut records = self.cancel_own_removal();
        let mut index = last.index;
        for change in changes {
            index += 1;
            records.push(RaftEntry { position: LogPosition { term, index }, change: Some(change) }.record());
        }
        records.push(HardState { term, commit: index }.record());
        Ok(Some(NewCluster(records)))
    }
}
