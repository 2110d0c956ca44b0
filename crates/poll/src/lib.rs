//! Paces loops that poll for a condition or retry a call.
//!
//! A [`Poller`] holds the pauses and the timeout. The loop stays with the caller, which knows what is worth another
//! attempt and how to word a timeout. [`Poller::until_ok`] is the whole loop for a caller that retries every error.

use std::time::Duration;

use tokio::time::Instant;

/// The clock of one wait. It starts when it is created.
#[derive(Debug)]
pub struct Poller {
    started: Instant,
    timeout: Duration,
    interval: Interval,
    has_jitter: bool,
}

#[derive(Debug)]
enum Interval {
    Fixed(Duration),
    Proportional { divisor: u32, min: Duration, max: Duration },
    Exponential { next: Duration, factor: f64, max: Duration },
}

impl Poller {
    pub fn every(interval: Duration) -> Self {
        Self::new(Interval::Fixed(interval))
    }

    /// Each pause is the elapsed time divided by `divisor`, within `min` and `max`. So a quick success is noticed at
    /// once, and a long wait causes little load.
    pub fn proportional(divisor: u32, min: Duration, max: Duration) -> Self {
        Self::new(Interval::Proportional { divisor, min, max })
    }

    /// Each pause is `factor` times as long as the previous one, up to `max`.
    pub fn exponential(first: Duration, factor: f64, max: Duration) -> Self {
        Self::new(Interval::Exponential { next: first, factor, max })
    }

    fn new(interval: Interval) -> Self {
        Self { started: Instant::now(), timeout: Duration::MAX, interval, has_jitter: false }
    }

    /// Without a timeout, the wait never times out.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Shortens each pause by up to half, at random, so that parallel calls spread out.
    pub fn with_jitter(self) -> Self {
        Self { has_jitter: true, ..self }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn has_timed_out(&self) -> bool {
        self.elapsed() >= self.timeout
    }

    /// Returns the next pause, for a caller that sleeps by itself.
    pub fn next_pause(&mut self) -> Duration {
        let pause = match &mut self.interval {
            Interval::Fixed(interval) => *interval,
            Interval::Proportional { divisor, min, max } => (self.started.elapsed() / *divisor).clamp(*min, *max),
            Interval::Exponential { next, factor, max } => {
                let pause = *next;
                *next = pause.mul_f64(*factor).min(*max);
                pause
            }
        };
        if self.has_jitter { pause.mul_f64(0.5 + fastrand::f64() / 2.0) } else { pause }
    }

    /// Sleeps until the next attempt is due.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// Like [`Self::wait`], but blocks the thread.
    pub fn wait_blocking(&mut self) {
        std::thread::sleep(self.next_pause());
    }

    /// Returns the first success, or the last error once the wait has timed out. `on_retry` gets every earlier error.
    pub async fn until_ok<T, E>(
        mut self,
        on_retry: impl Fn(&E),
        mut attempt: impl AsyncFnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            match attempt().await {
                Err(error) if !self.has_timed_out() => on_retry(&error),
                outcome => return outcome,
            }
            self.wait().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn an_exponential_pause_grows_up_to_its_maximum() {
        let mut poller = Poller::exponential(ms(250), 2.0, ms(1500));
        let pauses = [(); 5].map(|()| poller.next_pause());
        assert_eq!(pauses, [250, 500, 1000, 1500, 1500].map(ms));
    }

    #[tokio::test(start_paused = true)]
    async fn a_proportional_pause_follows_the_elapsed_time() {
        let mut poller = Poller::proportional(10, ms(20), ms(1000));
        assert_eq!(poller.next_pause(), ms(20));
        tokio::time::advance(ms(3000)).await;
        assert_eq!(poller.next_pause(), ms(300));
        tokio::time::advance(ms(60_000)).await;
        assert_eq!(poller.next_pause(), ms(1000));
        assert!(!poller.has_timed_out());
    }

    #[test]
    fn jitter_takes_off_at_most_half_of_a_pause() {
        fastrand::seed(1);
        let mut poller = Poller::every(ms(100)).with_jitter();
        let pauses = [(); 50].map(|()| poller.next_pause());
        assert!(pauses.iter().all(|pause| (ms(50)..=ms(100)).contains(pause)), "{pauses:?}");
        assert_ne!(pauses[0], pauses[1]);
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_end_with_the_first_success_or_the_last_error() {
        for (succeeds_at, expected, retried) in [(1, Ok(1), &[][..]), (3, Ok(3), &[1, 2]), (9, Err(4), &[1, 2, 3])] {
            let errors = RefCell::new(Vec::new());
            let mut count = 0;
            let attempt = async || {
                count += 1;
                if count == succeeds_at { Ok(count) } else { Err(count) }
            };
            let poller = Poller::every(ms(100)).with_timeout(ms(250));
            assert_eq!(poller.until_ok(|error| errors.borrow_mut().push(*error), attempt).await, expected);
            assert_eq!(errors.into_inner(), retried);
        }
    }
}
