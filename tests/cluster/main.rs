//! Tests against real Kubernetes programs. They are one binary, so that they link once.

mod agent;
mod berth;
mod devices;
mod harness;
mod history;
mod install;
mod jobs;
mod kinds;
mod kubelet;
mod placement;
mod policy;
mod queues;
mod quota;
mod sandbox;
mod stalls;
mod tools;
mod versions;
mod webhooks;
