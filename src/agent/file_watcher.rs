//! Notifies the agent when the kubelet replaces a checkpoint or a socket.

use std::path::PathBuf;

use futures::{FutureExt, StreamExt};
use inotify::{EventStream, Inotify, WatchMask};

use super::files::Paths;

pub(super) struct FileWatcher {
    directories: [PathBuf; 3],
    events: Option<EventStream<Vec<u8>>>,
}

impl FileWatcher {
    pub fn new(paths: &Paths) -> Self {
        let events = Inotify::init().and_then(|inotify| inotify.into_event_stream(vec![0; 4096]));
        if let Err(error) = &events {
            tracing::warn!(%error, "no inotify, so reports may lag by a second; raise fs.inotify.max_user_instances");
        }
        let directories = [paths.kubelet_dir.clone(), paths.kubelet_dir.join("pod-resources"), paths.device_plugins()];
        let directories = directories.map(|directory| paths.resolve(&directory).unwrap_or(directory));
        Self { directories, events: events.ok() }
    }

    /// Forgets what has happened so far, and watches the directories that have appeared since the last call.
    pub fn reset(&mut self) {
        let Some(events) = &mut self.events else { return };
        let mask = WatchMask::MOVED_TO | WatchMask::CREATE | WatchMask::DELETE | WatchMask::CLOSE_WRITE;
        for dir in &self.directories {
            let _ = events.watches().add(dir, mask);
        }
        while let Some(Some(Ok(_))) = events.next().now_or_never() {}
    }

    pub async fn next(&mut self) {
        if let Some(events) = &mut self.events {
            while let Some(Ok(event)) = events.next().await {
                // A checkpoint is written under a hidden name first, and counts only once it is renamed.
                if !event.name.is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
                    return;
                }
            }
        }
        std::future::pending().await
    }
}
