//! Which job runs next. Pure: no I/O, async or clock.
