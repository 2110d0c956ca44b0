//! Large files, kept under their expected digest while they arrive.

use std::collections::BTreeSet;
use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow};
use fs_err::{File, OpenOptions};
use reqwest::{StatusCode, Url};

use super::{Auth, Failure, header, retrying, successful};
use crate::digest::{BUFFER_SIZE, Sha256};
use crate::job::Job;
use crate::store::{Store, remove_if_present};

/// The downloads that a job has used.
#[derive(Default)]
pub struct Downloads(Mutex<BTreeSet<Sha256>>);

impl Downloads {
    pub fn discard(&self, store: &Store) -> Result<()> {
        for sha256 in self.0.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            if let Some(_lock) = store.try_lock(sha256.as_str())? {
                remove_if_present(&path(store, sha256))?;
            }
        }
        Ok(())
    }
}

fn path(store: &Store, sha256: &Sha256) -> PathBuf {
    store.dir.join("downloads").join(sha256.as_str())
}

pub struct Download<'a> {
    pub label: &'a str,
    pub url: Url,
    pub sha256: &'a Sha256,
    pub size: Option<u64>,
    pub auth: Option<&'a Auth>,
}

impl Download<'_> {
    /// The verified file, open at its start.
    pub fn fetch(&self, job: &Job) -> Result<File> {
        let _lock = job.store.lock(self.sha256.as_str())?;
        let mut file = OpenOptions::new().create(true).read(true).append(true).open(path(&job.store, self.sha256))?;
        let mut furthest = file.metadata()?.len();
        if digest_of(&mut file)? != *self.sha256 {
            retrying(&self.url, || match self.attempt(job, &mut file) {
                Err(Failure::Transient(..)) if file.metadata()?.len() > furthest => {
                    furthest = file.metadata()?.len();
                    Err(Failure::Interrupted)
                }
                outcome => outcome,
            })?;
        }
        job.downloads.0.lock().unwrap_or_else(PoisonError::into_inner).insert(self.sha256.clone());
        file.rewind()?;
        Ok(file)
    }

    fn attempt(&self, job: &Job, file: &mut File) -> Result<(), Failure> {
        let resumed = self.transfer(job, file)?;
        let found = digest_of(file)?;
        if found == *self.sha256 {
            return Ok(());
        }
        file.set_len(0)?;
        let error = anyhow!("the download is corrupt: its SHA-256 is {found}, but should be {}", self.sha256);
        // The fault may be in the part kept from before, so only a whole transfer condemns the server.
        Err(if resumed { Failure::transient(error) } else { error.into() })
    }

    /// Brings the file to its end, and tells whether an earlier part was kept.
    fn transfer(&self, job: &Job, file: &mut File) -> Result<bool, Failure> {
        let mut have = file.metadata()?.len();
        let range = format!("bytes={have}-");
        let headers: &[_] = if have > 0 { &[("range", range.as_str())] } else { &[] };
        let response = job.http.send(&self.url, headers, self.auth)?;
        if have > 0 && response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            return Ok(true);
        }
        let mut response = successful(response)?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            have = 0;
            file.set_len(0)?;
        } else if !header(&response, "content-range").is_some_and(|sent| sent.starts_with(&format!("bytes {have}-"))) {
            file.set_len(0)?;
            return Err(Failure::transient(anyhow!("the server sent another range than was asked for")));
        }
        let resumed = have > 0;
        let total = self.size.or(response.content_length().map(|rest| have.saturating_add(rest)));
        let task = job.task(self.label, total);
        task.advance(have);
        let mut buffer = vec![0; BUFFER_SIZE];
        while total.is_none_or(|total| have <= total) {
            let count = response.read(&mut buffer).map_err(|error| {
                Failure::transient(anyhow!("the transfer broke off after {have} bytes ({})", error.kind()))
            })?;
            if count == 0 {
                break;
            }
            file.write_all(&buffer[..count])?;
            have += count as u64;
            task.advance(count as u64);
        }
        Ok(resumed)
    }
}

fn digest_of(file: &mut File) -> Result<Sha256> {
    file.rewind()?;
    Ok(Sha256::of_stream(file)?)
}
