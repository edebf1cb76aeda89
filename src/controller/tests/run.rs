//! The controllers' loop on a real runtime with one worker, as on a machine with one core.

use std::sync::mpsc;

use tokio::time::timeout;

use super::*;
use crate::controller::run::{self, Controller, Requests, Requeue};

/// Each reconcile says that it has begun, and then blocks until it is told whether to panic.
struct Blocking {
    began: mpsc::Sender<()>,
    panics: mpsc::Receiver<bool>,
}

impl Controller for Blocking {
    type Input = ();
    const BATCH: usize = 1;
    const NAME: &str = "blocking";

    fn has_synced(&self) -> bool {
        true
    }

    fn handle(&mut self, (): (), _: &mut Requests<()>) {}

    fn stand_by(&mut self) -> bool {
        false
    }

    fn promote(&mut self) {}

    fn reconcile(&mut self, _: &mut Requests<()>) -> Requeue {
        self.began.send(()).unwrap();
        assert_ne!(self.panics.recv(), Ok(true));
        Requeue::Never
    }
}

/// Starts a request for each input, and passes on what comes back.
struct Relay(mpsc::Sender<u32>);

#[derive(Debug)]
enum RelayInput {
    Start(u32),
    Ended(u32),
}

impl Controller for Relay {
    type Input = RelayInput;
    const BATCH: usize = 8;
    const NAME: &str = "relay";
    const SPACING: Duration = Duration::from_millis(1);

    fn has_synced(&self) -> bool {
        true
    }

    fn handle(&mut self, input: RelayInput, requests: &mut Requests<RelayInput>) {
        match input {
            RelayInput::Start(number) => requests.start(async move {
                assert_ne!(number, u32::MAX);
                RelayInput::Ended(number)
            }),
            RelayInput::Ended(number) => self.0.send(number).unwrap(),
        }
    }

    fn stand_by(&mut self) -> bool {
        false
    }

    fn promote(&mut self) {}

    fn reconcile(&mut self, _: &mut Requests<RelayInput>) -> Requeue {
        Requeue::Never
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_paced_controller_gets_every_result_and_a_requests_panic_ends_it() {
    let (_cluster, mut manager) = Cluster::new();
    let ((sender, inputs), (relay, relayed)) = (run::channel(), mpsc::channel());
    run::spawn(&mut manager, Relay(relay), inputs);
    let mut tasks = manager.run();
    for count in [1; 30].into_iter().chain([200]) {
        (0..count).for_each(|number| sender.send(RelayInput::Start(number)));
        let mut results: Vec<_> = (0..count).map(|_| relayed.recv_timeout(MINUTE).unwrap()).collect();
        results.sort_unstable();
        assert_eq!(results, Vec::from_iter(0..count));
    }
    sender.send(RelayInput::Start(u32::MAX));
    assert!(timeout(MINUTE, tasks.join_next()).await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_long_reconcile_leaves_the_only_worker_free_and_its_panic_ends_the_task() {
    let (_cluster, mut manager) = Cluster::new();
    let ((began, has_begun), (panic, panics)) = (mpsc::channel(), mpsc::channel());
    run::spawn(&mut manager, Blocking { began, panics }, run::channel().1);
    let mut tasks = manager.run();
    has_begun.recv_timeout(MINUTE).unwrap();

    let (answer, answered) = mpsc::channel();
    tokio::spawn(async move { answer.send(()) });
    answered.recv_timeout(MINUTE).unwrap();

    assert!(tasks.try_join_next().is_none());
    panic.send(true).unwrap();
    assert!(timeout(MINUTE, tasks.join_next()).await.unwrap().is_some());
}
