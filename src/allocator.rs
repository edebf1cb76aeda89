//! The binary's allocator, which the benchmarks share. The library sets none.

use mimalloc::{MiMalloc, option_set, sys};

/// The system's allocator takes a third of the time of a decision.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

pub fn configure() {
    // Otherwise each table that grows leaves its old copy resident, which adds a tenth to the peak with a large backlog.
    option_set(sys::mi_option_purge_delay, 0);
}
