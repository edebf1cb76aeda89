//! Results that are kept behind a shared reference.

use parking_lot::{Mutex, MutexGuard};

/// A lock and not a `RefCell`, because the dashboard and a trial on another thread read the same core.
#[derive(Default)]
pub(crate) struct Memo<T>(Mutex<T>);

impl<T> Memo<T> {
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

impl<T: Clone> Clone for Memo<T> {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.lock().clone()))
    }
}
