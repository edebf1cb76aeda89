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
