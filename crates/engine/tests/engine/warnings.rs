//! Tests the warning that a long retry shows to the user.

use std::fmt::Debug;
use std::sync::mpsc::{Receiver, Sender, channel};

use keelyard_engine::{CallLimits, ProviderError, observe};
use tracing::field::Field;
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::fake::{CALL_DURATION, FakeProvider, resource};

struct Warnings(Sender<String>);

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() == Level::WARN {
            event.record(&mut |_: &Field, message: &dyn Debug| self.0.send(format!("{message:?}")).unwrap());
        }
    }
}

fn record_warnings() -> (DefaultGuard, Receiver<String>) {
    let (sender, warnings) = channel();
    (tracing::subscriber::set_default(tracing_subscriber::registry().with(Warnings(sender))), warnings)
}

fn not_yet(times: usize) -> impl Iterator<Item = ProviderError> {
    (0..times).map(|_| ProviderError::NotYet { last_seen: "the role is not known yet".into() })
}

#[tokio::test(start_paused = true)]
async fn only_a_long_retry_warns_and_only_once_per_kind() {
    // While a process has only one subscriber, tracing lets another test's thread decide that an event is unwanted.
    let _second_subscriber = tracing::Dispatch::new(tracing_subscriber::registry());
    let (_guard, warnings) = record_warnings();

    let fake = FakeProvider::default();
    fake.fail("create net", not_yet(5));
    fake.fail("create vm-1", not_yet(15));
    fake.fail("create vm-2", not_yet(15));
    fake.run(&["net", "vm-1", "vm-2"].map(|name| resource(name, &[]))).await.into_result().unwrap();
    let shown = Vec::from_iter(warnings.try_iter());
    assert_eq!(shown, ["still trying to create vm vm-1 after 37 s: the role is not known yet"]);

    fake.fail(
        "observe",
        (0..4).map(|_| ProviderError::Throttled {
            retry_after: CALL_DURATION * 60,
            reason: "read quota exceeded".into(),
        }),
    );
    observe(&fake, &CallLimits::default()).await.unwrap();
    let shown = Vec::from_iter(warnings.try_iter());
    assert_eq!(
        shown,
        [60, 180].map(|seconds| format!("still trying to call the cloud after {seconds} s: read quota exceeded"))
    );
}
