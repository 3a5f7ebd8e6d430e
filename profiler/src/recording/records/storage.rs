//! Files, disks and network peers.

use prost::Message;

use super::{Operation, Party};

#[derive(Clone, PartialEq, Message)]
pub struct File {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    /// As the job sees it. It starts with `…` where the beginning is not known.
    #[prost(string, tag = "2")]
    pub path: String,
    /// The id of a [`Mount`], or 0.
    #[prost(uint32, tag = "3")]
    pub mount: u32,
    /// The device number of a [`Disk`], or 0.
    #[prost(uint32, tag = "4")]
    pub disk: u32,
    #[prost(bool, tag = "5")]
    pub is_directory: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mount {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(string, tag = "3")]
    pub file_system: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Disk {
    /// Major number times 2^20, plus minor number.
    #[prost(uint32, tag = "1")]
    pub device: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bool, tag = "3")]
    pub rotational: bool,
    /// For a device-mapper or md device, the disks that serve its requests.
    #[prost(uint32, repeated, tag = "4")]
    pub members: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct DiskRequest {
    #[prost(uint32, tag = "1")]
    pub disk: u32,
    #[prost(uint64, tag = "2")]
    pub issued: u64,
    #[prost(uint64, tag = "3")]
    pub latency_ns: u64,
    #[prost(uint32, tag = "4")]
    pub bytes: u32,
    #[prost(enumeration = "Operation", tag = "5")]
    pub operation: i32,
    #[prost(enumeration = "Party", tag = "6")]
    pub issuer: i32,
}

/// The far end of a network socket.
#[derive(Clone, PartialEq, Message)]
pub struct Peer {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(string, tag = "2")]
    pub address: String,
}
