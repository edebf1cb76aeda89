//! Gets the objects that [`analysis`](crate::analysis) works on: from files, from a cluster once, or from a cluster as it changes.

mod cluster;
mod files;
mod history;
mod live;
mod object_ref;
mod visibility;

pub use self::cluster::ClusterLoader;
pub use self::files::read_files;
pub use self::history::{history_of_files, snapshot_time};
pub use self::live::{Contact, LiveSnapshot};
pub use self::object_ref::{ObjectRef, owner_to_read};
