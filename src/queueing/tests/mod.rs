//! The core as a whole, in virtual time.

mod admission;
mod lifecycle;
mod preemption;
mod properties;
mod reasons;
mod requests;
mod topology;
mod world;

use serde_json::json;

use self::world::{World, job};
use crate::{api, model, queueing};
