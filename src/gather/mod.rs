//! Gets the objects that `insight` works on: from files, from a cluster once, or from a cluster as it changes.

mod cluster;
mod files;
mod live;
mod subject;

pub use self::cluster::Cluster;
pub use self::files::read_files;
pub use self::live::Live;
pub use self::subject::Subject;
