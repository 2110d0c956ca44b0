//! Resumable downloads of large files. A partial file is kept under its expected digest.

use std::io::{Read, Seek, Write};

use anyhow::{Result, anyhow};
use fs_err::{File, OpenOptions};
use reqwest::{StatusCode, Url};

use crate::digest::{BUFFER_SIZE, Sha256};
use crate::job::Job;
use crate::net::{RegistryAuth, RequestError, check_status, header, with_retries};

pub struct Download<'a> {
    pub label: &'a str,
    pub url: Url,
    pub sha256: &'a Sha256,
    pub size: Option<u64>,
    pub auth: Option<&'a RegistryAuth>,
}

impl Download<'_> {
    /// The verified file, open at its start.
    pub fn fetch(&self, job: &Job) -> Result<File> {
        let _lock = job.store.lock(self.sha256.as_str())?;
        let mut file =
            OpenOptions::new().create(true).read(true).append(true).open(job.store.download_path(self.sha256))?;
        let mut furthest = file.metadata()?.len();
        if digest_of(&mut file)? != *self.sha256 {
            with_retries(&self.url, || match self.attempt(job, &mut file) {
                Err(RequestError::Transient(..)) if file.metadata()?.len() > furthest => {
                    furthest = file.metadata()?.len();
                    Err(RequestError::Interrupted)
                }
                result => result,
            })?;
        }
        job.downloads.add(self.sha256.clone());
        file.rewind()?;
        Ok(file)
    }

    fn attempt(&self, job: &Job, file: &mut File) -> Result<(), RequestError> {
        let resumed = self.transfer(job, file)?;
        let actual = digest_of(file)?;
        if actual == *self.sha256 {
            return Ok(());
        }
        file.set_len(0)?;
        let error = anyhow!("the download is corrupt: its SHA-256 is {actual}, but should be {}", self.sha256);
        // The corruption may be in the part that was kept from an earlier attempt, so only a full transfer is fatal.
        Err(if resumed { RequestError::transient(error) } else { error.into() })
    }

    /// Downloads the rest of the file. Returns whether an earlier part was kept.
    fn transfer(&self, job: &Job, file: &mut File) -> Result<bool, RequestError> {
        let mut received = file.metadata()?.len();
        let range = format!("bytes={received}-");
        let headers: &[_] = if received > 0 { &[("range", range.as_str())] } else { &[] };
        let response = job.http.send(&self.url, headers, self.auth)?;
        if received > 0 && response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
            return Ok(true);
        }
        let mut response = check_status(response)?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            received = 0;
            file.set_len(0)?;
        } else if !header(&response, "content-range")
            .is_some_and(|sent| sent.starts_with(&format!("bytes {received}-")))
        {
            file.set_len(0)?;
            return Err(RequestError::transient(anyhow!("the server sent another range than was asked for")));
        }
        let resumed = received > 0;
        let total = self.size.or(response.content_length().map(|rest| received.saturating_add(rest)));
        let task = job.task(self.label, total);
        task.advance(received);
        let mut buffer = vec![0; BUFFER_SIZE];
        while total.is_none_or(|total| received <= total) {
            let count = response.read(&mut buffer).map_err(|error| {
                RequestError::transient(anyhow!("the transfer broke off after {received} bytes ({})", error.kind()))
            })?;
            if count == 0 {
                break;
            }
            file.write_all(&buffer[..count])?;
            received += count as u64;
            task.advance(count as u64);
        }
        Ok(resumed)
    }
}

fn digest_of(file: &mut File) -> Result<Sha256> {
    file.rewind()?;
    Ok(Sha256::of_stream(file)?)
}
