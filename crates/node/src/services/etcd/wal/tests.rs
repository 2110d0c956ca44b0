use tempfile::TempDir;

use super::protobuf::Message;
use super::raft::ConfChange::{AddLearner, AddVoter, Remove};
use super::*;

const OWN: u64 = u64::MAX - 1;

fn at(term: u64, index: u64) -> LogPosition {
    LogPosition { term, index }
}

fn write(term: u64, index: u64, value: &[u8]) -> Record {
    Record {
        kind: RecordKind::Entry,
        data: Message::default().number(2, term).number(3, index).bytes(4, value).finish(),
    }
}

fn change(term: u64, index: u64, change: ConfChange) -> Record {
    RaftEntry { position: at(term, index), change: Some(change) }.record()
}

fn commit(term: u64, commit: u64) -> Record {
    HardState { term, commit }.record()
}

fn snapshot(term: u64, index: u64, voters: &[u64], learners: &[u64]) -> Record {
    let conf_state = voters.iter().fold(Message::default(), |message, id| message.number(1, *id));
    let conf_state = learners.iter().fold(conf_state, |message, id| message.number(2, *id)).finish();
    let data = Message::default().number(1, index).number(2, term).bytes(3, &conf_state).finish();
    Record { kind: RecordKind::Snapshot, data }
}

/// A log on disk, with a file for each list of records.
struct Disk(TempDir);

impl Disk {
    fn with(files: &[&[Record]]) -> Self {
        let disk = Self(TempDir::new().unwrap());
        let mut checksum = 0;
        for (number, records) in files.iter().enumerate() {
            let opening = [
                Record { kind: RecordKind::Checksum, data: Vec::new() },
                Record { kind: RecordKind::Metadata, data: Message::default().number(1, OWN).finish() },
            ];
            let mut content = Vec::new();
            checksum = segment::encode(&[&opening, *records].concat(), checksum, &mut content);
            content.resize(8192, 0);
            fs_err::write(disk.file(number), content).unwrap();
        }
        fs_err::write(disk.0.path().join("0.tmp"), "etcd's next file").unwrap();
        disk
    }

    fn file(&self, number: usize) -> PathBuf {
        self.0.path().join(format!("{number:016x}-0000000000000000.wal"))
    }

    fn edit(&self, number: usize, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut content = fs_err::read(self.file(number)).unwrap();
        edit(&mut content);
        fs_err::write(self.file(number), content).unwrap();
    }

    fn read(&self) -> Wal {
        Wal::read(self.0.path()).unwrap().unwrap()
    }

    /// Returns the records that were appended, after checking that the member is then alone and has no more to do.
    fn force(&self) -> Vec<Record> {
        let wal = self.read();
        let plan = wal.plan_new_cluster().unwrap().unwrap();
        let records = plan.0.clone();
        wal.append(plan).unwrap();
        let after = self.read();
        assert_eq!(after.log.members(), [(OWN, MemberRole::Voter)].into());
        assert_eq!(after.log.state.commit, after.position().index);
        assert!(after.plan_new_cluster().unwrap().is_none());
        records
    }
}

#[test]
fn no_data_is_no_log() {
    let directory = TempDir::new().unwrap();
    assert!(Wal::read(directory.path()).unwrap().is_none());
    assert!(Wal::read(&directory.path().join("absent")).unwrap().is_none());
}

#[test]
fn the_position_is_that_of_the_last_entry_that_stands() {
    let position = |records: &[Record]| Disk::with(&[records]).read().position();
    let three = [write(1, 1, b"a"), commit(1, 1), write(1, 2, b"b"), write(1, 3, b"c")];
    let then = |next: Record| position(&[three.as_slice(), &[next]].concat());
    assert_eq!(position(&three), at(1, 3));
    assert_eq!(then(write(2, 2, b"from a new leader")), at(2, 2));
    assert_eq!(then(snapshot(1, 2, &[OWN], &[])), at(1, 3));
    assert_eq!(then(snapshot(2, 2, &[OWN], &[])), at(2, 2));
    assert_eq!(then(snapshot(4, 90, &[OWN], &[])), at(4, 90));
    assert!(at(2, 2) > at(1, 3));
}

#[test]
fn entries_beyond_the_commit_index_are_committed_and_every_other_member_goes() {
    let first = [snapshot(2, 10, &[OWN, 2, 3], &[4]), change(2, 11, Remove(3)), commit(2, 11)];
    let second = [write(2, 12, b"acknowledged"), change(2, 13, AddLearner(5)), commit(7, 11)];
    assert_eq!(
        Disk::with(&[&first, &second]).force(),
        [change(8, 14, Remove(2)), change(8, 15, Remove(4)), change(8, 16, Remove(5)), commit(8, 16)]
    );
}

#[test]
fn a_pending_removal_of_the_last_other_member_is_committed() {
    let disk = Disk::with(&[&[snapshot(1, 5, &[OWN, 2], &[]), commit(1, 5), change(1, 6, Remove(2))]]);
    assert_eq!(disk.force(), [commit(2, 6)]);
}

#[test]
fn a_learner_is_promoted_before_the_voters_go() {
    let disk = Disk::with(&[&[change(1, 1, AddVoter(2)), change(1, 2, AddLearner(OWN)), commit(1, 2)]]);
    assert_eq!(disk.force(), [change(2, 3, AddVoter(OWN)), change(2, 4, Remove(2)), commit(2, 4)]);
}

#[test]
fn a_pending_removal_of_this_member_is_cancelled_and_later_writes_stay() {
    let later = write(1, 7, b"later");
    let disk = Disk::with(&[&[snapshot(1, 5, &[OWN, 2], &[]), commit(1, 5), change(1, 6, Remove(OWN)), later.clone()]]);
    let nothing = RaftEntry { position: at(1, 6), change: None }.record();
    assert_eq!(disk.force(), [nothing, later, change(2, 8, Remove(2)), commit(2, 8)]);
}

#[test]
fn a_log_that_cannot_carry_a_cluster_is_refused() {
    let error = |records: &[Record]| Disk::with(&[records]).read().plan_new_cluster().err().unwrap().to_string();
    let base = snapshot(1, 5, &[OWN, 2], &[]);
    assert!(error(&[base.clone(), change(1, 6, Remove(OWN)), commit(1, 6)]).contains("it was removed"));
    assert!(error(&[change(1, 1, AddVoter(2)), commit(1, 1)]).contains("had not finished joining"));
    assert!(error(&[base, write(1, 9, b"after a gap")]).contains("entries are missing"));
}

#[test]
fn a_write_that_was_cut_off_is_left_out() {
    let records = [snapshot(1, 5, &[OWN, 2], &[]), write(1, 6, b"whole"), write(1, 7, &[1; 3000])];
    let cuts: [fn(&mut Vec<u8>); 2] = [|file| file.truncate(2000), |file| file[1024..1536].fill(0)];
    for cut in cuts {
        let disk = Disk::with(&[&records]);
        disk.edit(0, cut);
        assert_eq!(disk.read().position(), at(1, 6));
        assert_eq!(disk.force(), [change(2, 7, Remove(2)), commit(2, 7)]);
    }
}

#[test]
fn damage_is_an_error_and_not_a_shorter_log() {
    let error = |damage: fn(&Disk)| {
        let disk = Disk::with(&[&[write(1, 1, &[1; 3000])], &[write(1, 2, &[2; 3000])], &[write(1, 3, b"c")]]);
        damage(&disk);
        format!("{:#}", Wal::read(disk.0.path()).err().unwrap())
    };
    assert!(error(|disk| disk.edit(1, |file| file[1000] ^= 1)).contains("a checksum is wrong"));
    assert!(error(|disk| disk.edit(1, |file| file.truncate(1000))).contains("cut short"));
    assert!(error(|disk| fs_err::remove_file(disk.file(1)).unwrap()).contains("does not continue"));
}
