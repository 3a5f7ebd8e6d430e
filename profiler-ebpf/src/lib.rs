//! The types that the probes share with user space. The probes themselves are the `probes` binary.
#![no_std]

pub mod wire;
