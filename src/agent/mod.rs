//! Reads one node and publishes its NodeReport.
