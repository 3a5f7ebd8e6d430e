//! Which tier of storage, if any, a blocked thread was waiting on.

use super::Cause;
use crate::recording::{Operation, State};
use crate::timeline::{Block, Catalog, Other};

const NETWORK_FILE_SYSTEMS: [&str; 14] = [
    "nfs", "nfs4", "lustre", "ceph", "cifs", "smb3", "9p", "gpfs", "beegfs", "wekafs", "panfs",
    "afs", "orangefs", "pvfs2",
];
const NETWORK_FUNCTIONS: [&str; 5] = ["nfs_", "nfs4_", "rpc_", "ceph_", "cifs_"];
const SWAP_FUNCTIONS: [&str; 2] = ["do_swap_page", "swapin"];

pub fn tier(block: &Block, catalog: &Catalog) -> Option<Cause> {
    let file = catalog.file_of(block);
    let mount = file.and_then(|file| catalog.mount_of(file));
    let file_system = mount.map_or("", |mount| &mount.file_system);
    let is_file_operation = matches!(
        block.operation,
        Operation::Read | Operation::Write | Operation::Sync | Operation::Lookup | Operation::Fault
    );
    let waits_for_io = block.state == State::IoWait;
    if !(is_file_operation || waits_for_io) || catalog.blocked_under(block, &SWAP_FUNCTIONS) {
        return None;
    }
    if file_system.starts_with("fuse")
        || file_system == "virtiofs"
        || catalog.blocked_under(block, &["fuse_"])
    {
        return Some(Cause::StorageFuse);
    }
    if NETWORK_FILE_SYSTEMS.contains(&file_system)
        || catalog.blocked_under(block, &NETWORK_FUNCTIONS)
    {
        return Some(Cause::StorageNetwork);
    }
    // A journal commit is no I/O wait, but the kernel ends it when the disk is done.
    let waits_for_kernel = block.state == State::Uninterruptible
        && file.is_some_and(|file| file.disk != 0)
        && matches!(block.waker, Other::Kernel(_) | Other::Interrupt);
    (waits_for_io || waits_for_kernel).then_some(Cause::StorageDisk)
}

pub fn operation_name(operation: Operation) -> &'static str {
    match operation {
        Operation::Read => "read",
        Operation::Write => "write",
        Operation::Sync => "fsync",
        Operation::Lookup => "open/stat",
        Operation::Fault => "mmap fault",
        Operation::AsyncIo => "asynchronous I/O",
        _ => "other I/O",
    }
}
