//! The kinds of job that berth queues.
