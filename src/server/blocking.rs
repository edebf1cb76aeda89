//! Runs long reads, such as scrapes, off the workers that answer the extender and the binding webhook.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::{JoinError, spawn_blocking};

/// Runs one at a time, so that a flood of requests takes only one thread.
#[derive(Clone, Default)]
pub struct BlockingQueue(Arc<Mutex<()>>);

impl BlockingQueue {
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
        let turn = self.0.clone().lock_owned().await;
        spawn_blocking(move || {
            // Held here, as the work goes on when its caller has left.
            let _turn = turn;
            work()
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_leaves_the_worker_free_and_keeps_its_turn_after_its_caller_has_left() {
        let (queue, (end, has_ended)) = (BlockingQueue::default(), mpsc::channel::<()>());
        assert!(queue.run(move || has_ended.recv()).now_or_never().is_none());
        assert!(queue.0.try_lock().is_err());
        drop(end);
        assert_eq!(queue.run(|| 1).await.unwrap(), 1);
    }
}
