//! The messages of the Container Runtime Interface, cut down to what a kubelet needs. Only tags and types matter.

use std::collections::BTreeMap;
use std::fmt::Debug;

use prost::Message;

use crate::sandbox::helper::Mount;

pub type Labels = BTreeMap<String, String>;

/// Any message that wraps one other.
#[derive(Clone, Message)]
pub struct One<M: Message + Default + Debug> {
    #[prost(message, optional, tag = "1")]
    pub inner: Option<M>,
}

/// Any message that wraps a list.
#[derive(Clone, Message)]
pub struct Many<M: Message + Default + Debug> {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<M>,
}

pub fn one<M: Message + Default + Debug>(inner: M) -> One<M> {
    One { inner: Some(inner) }
}

/// Any message whose first field is an id or a name, and whose others do not matter here.
#[derive(Clone, Message)]
pub struct Id {
    #[prost(string, tag = "1")]
    pub id: String,
}

/// Any message that wraps one integer.
#[derive(Clone, Message)]
pub struct Number {
    #[prost(uint64, tag = "1")]
    pub value: u64,
}

#[derive(Clone, Message)]
pub struct Version {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
    #[prost(string, tag = "4")]
    pub api_version: String,
}

#[derive(Clone, Message)]
pub struct Condition {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(bool, tag = "2")]
    pub status: bool,
}

#[derive(Clone, Message)]
pub struct SandboxName {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(uint32, tag = "4")]
    pub attempt: u32,
}

#[derive(Clone, Message)]
pub struct SandboxConfig {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<SandboxName>,
    #[prost(string, tag = "3")]
    pub log_directory: String,
    #[prost(btree_map = "string, string", tag = "6")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "7")]
    pub annotations: Labels,
    #[prost(message, optional, tag = "8")]
    pub linux: Option<Second>,
}

/// A message whose second field is passed on without being read.
#[derive(Clone, Message)]
pub struct Second {
    #[prost(bytes, tag = "2")]
    pub inner: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct SandboxStatus {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<SandboxName>,
    #[prost(int32, tag = "3")]
    pub state: i32,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
    #[prost(message, optional, tag = "5")]
    pub network: Option<Id>,
    #[prost(message, optional, tag = "6")]
    pub linux: Option<One<Second>>,
    #[prost(btree_map = "string, string", tag = "7")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "8")]
    pub annotations: Labels,
}

#[derive(Clone, Message)]
pub struct SandboxFilter {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub state: Option<Number>,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: Labels,
}

#[derive(Clone, Message)]
pub struct SandboxItem {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<SandboxName>,
    #[prost(int32, tag = "3")]
    pub state: i32,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "6")]
    pub annotations: Labels,
}

/// A message whose first field is passed on without being read.
#[derive(Clone, Message)]
pub struct First {
    #[prost(bytes, tag = "1")]
    pub inner: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct ContainerName {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
}

#[derive(Clone, Message)]
pub struct ContainerConfig {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<ContainerName>,
    #[prost(message, optional, tag = "2")]
    pub image: Option<ImageName>,
    #[prost(string, repeated, tag = "3")]
    pub command: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub arguments: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub environment: Vec<Variable>,
    #[prost(message, repeated, tag = "7")]
    pub mounts: Vec<Mount>,
    #[prost(btree_map = "string, string", tag = "9")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "10")]
    pub annotations: Labels,
    #[prost(string, tag = "11")]
    pub log_path: String,
    #[prost(message, optional, tag = "15")]
    pub linux: Option<Linux>,
}

#[derive(Clone, Message)]
pub struct NewContainer {
    #[prost(string, tag = "1")]
    pub sandbox_id: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<ContainerConfig>,
}

#[derive(Clone, Message)]
pub struct ContainerStatus {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<ContainerName>,
    #[prost(int32, tag = "3")]
    pub state: i32,
    #[prost(int64, tag = "4")]
    pub created_at: i64,
    #[prost(int64, tag = "5")]
    pub started_at: i64,
    #[prost(int64, tag = "6")]
    pub finished_at: i64,
    #[prost(int32, tag = "7")]
    pub exit_code: i32,
    #[prost(message, optional, tag = "8")]
    pub image: Option<ImageName>,
    #[prost(string, tag = "9")]
    pub image_ref: String,
    #[prost(string, tag = "10")]
    pub reason: String,
    #[prost(btree_map = "string, string", tag = "12")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "13")]
    pub annotations: Labels,
    #[prost(string, tag = "15")]
    pub log_path: String,
}

#[derive(Clone, Message)]
pub struct ContainerFilter {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub state: Option<Number>,
    #[prost(string, tag = "3")]
    pub sandbox_id: String,
    #[prost(btree_map = "string, string", tag = "4")]
    pub labels: Labels,
}

#[derive(Clone, Message)]
pub struct ContainerItem {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub sandbox_id: String,
    #[prost(message, optional, tag = "3")]
    pub metadata: Option<ContainerName>,
    #[prost(message, optional, tag = "4")]
    pub image: Option<ImageName>,
    #[prost(string, tag = "5")]
    pub image_ref: String,
    #[prost(int32, tag = "6")]
    pub state: i32,
    #[prost(int64, tag = "7")]
    pub created_at: i64,
    #[prost(btree_map = "string, string", tag = "8")]
    pub labels: Labels,
    #[prost(btree_map = "string, string", tag = "9")]
    pub annotations: Labels,
}

#[derive(Clone, Message)]
pub struct Image {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(uint64, tag = "4")]
    pub size: u64,
}

#[derive(Clone, Message)]
pub struct Filesystem {
    #[prost(int64, tag = "1")]
    pub timestamp: i64,
    #[prost(message, optional, tag = "2")]
    pub mount_point: Option<Id>,
    #[prost(message, optional, tag = "3")]
    pub bytes: Option<Number>,
    #[prost(message, optional, tag = "4")]
    pub inodes: Option<Number>,
}

#[derive(Clone, Message)]
pub struct ImageName {
    #[prost(string, tag = "1")]
    pub id: String,
    /// As the pod spells it.
    #[prost(string, tag = "18")]
    pub name: String,
}

#[derive(Clone, Message)]
pub struct Variable {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Clone, Message)]
pub struct Linux {
    #[prost(message, optional, tag = "2")]
    pub security: Option<Security>,
}

#[derive(Clone, Message)]
pub struct Security {
    #[prost(message, optional, tag = "5")]
    pub user: Option<Number>,
    #[prost(bool, tag = "7")]
    pub read_only: bool,
}

#[derive(Clone, Message)]
pub struct Stop {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(uint64, tag = "2")]
    pub grace_seconds: u64,
}
