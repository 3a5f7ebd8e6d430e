//! Where the running kernel keeps each thing that the probes read.

use anyhow::{Context, Result};

use super::btf::KernelTypes;
use crate::capture::wire::{Config, Field, MISSING};

/// A field, its size in bytes (0 for any), and the names that it has gone by.
type Wanted = (Field, usize, &'static [&'static str]);

/// Without these, no thread can be followed.
const ESSENTIAL: &[Wanted] = &[
    (Field::TaskPid, 4, &["task_struct.pid"]),
    (Field::TaskTgid, 4, &["task_struct.tgid"]),
    (Field::TaskName, 0, &["task_struct.comm"]),
    (Field::TaskFlags, 4, &["task_struct.flags"]),
    (
        Field::TaskState,
        0,
        &["task_struct.__state", "task_struct.state"],
    ),
    (Field::TaskMemory, 8, &["task_struct.mm"]),
    (Field::TaskIds, 8, &["task_struct.thread_pid"]),
    (Field::TaskIoWait, 0, &[IO_WAIT]),
    (Field::IdsLevel, 4, &["pid.level"]),
    (Field::IdsNumbers, 0, &["pid.numbers"]),
    (Field::MemoryCodePages, 8, &["mm_struct.exec_vm"]),
    (Field::TaskExitCode, 4, &["task_struct.exit_code"]),
    (Field::TaskLeader, 8, &["task_struct.group_leader"]),
    (Field::TaskCredentials, 8, &["task_struct.real_cred"]),
    (Field::CredentialsUser, 4, &["cred.uid"]),
    (Field::CredentialsEffectiveUser, 4, &["cred.euid"]),
    (Field::CredentialsGroup, 4, &["cred.gid"]),
    (Field::CredentialsEffectiveGroup, 4, &["cred.egid"]),
    (Field::CredentialsCapabilities, 8, &["cred.cap_permitted"]),
    (Field::CredentialsNamespace, 8, &["cred.user_ns"]),
    (Field::NamespaceLevel, 4, &["user_namespace.level"]),
    (Field::RegsStack, 8, &["pt_regs.sp"]),
];

const X86_64: &[Wanted] = &[
    (Field::RegsSyscall, 8, &["pt_regs.orig_ax"]),
    (Field::RegsArg1, 8, &["pt_regs.di"]),
    (Field::RegsArg2, 8, &["pt_regs.si"]),
    (Field::RegsArg3, 8, &["pt_regs.dx"]),
    (Field::RegsArg4, 8, &["pt_regs.r10"]),
    (Field::RegsArg5, 8, &["pt_regs.r8"]),
    (Field::RegsCallArg1, 8, &["pt_regs.di"]),
    (Field::RegsCallArg4, 8, &["pt_regs.cx"]),
    (Field::RegsArg6, 8, &["pt_regs.r9"]),
    (Field::RegsResult, 8, &["pt_regs.ax"]),
    (Field::RegsInstruction, 8, &["pt_regs.ip"]),
    (Field::TaskThreadPointer, 8, &["task_struct.thread.fsbase"]),
];

const AARCH64: &[Wanted] = &[
    (Field::RegsSyscall, 4, &["pt_regs.syscallno"]),
    (Field::RegsArg1, 8, &["pt_regs.orig_x0"]),
    (Field::RegsArg2, 8, &["pt_regs.regs.1"]),
    (Field::RegsArg3, 8, &["pt_regs.regs.2"]),
    (Field::RegsArg4, 8, &["pt_regs.regs.3"]),
    (Field::RegsArg5, 8, &["pt_regs.regs.4"]),
    (Field::RegsCallArg1, 8, &["pt_regs.regs.0"]),
    (Field::RegsCallArg4, 8, &["pt_regs.regs.3"]),
    (Field::RegsArg6, 8, &["pt_regs.regs.5"]),
    (Field::RegsCallArg8, 8, &["pt_regs.regs.7"]),
    (Field::RegsResult, 8, &["pt_regs.regs.0"]),
    (Field::RegsLink, 8, &["pt_regs.regs.30"]),
    (Field::RegsInstruction, 8, &["pt_regs.pc"]),
    (
        Field::TaskThreadPointer,
        8,
        &["task_struct.thread.uw.tp_value"],
    ),
];

/// The registers, and how many of them hold a function's arguments.
const ARCHITECTURE: (&[Wanted], u32) = if cfg!(target_arch = "aarch64") {
    (AARCH64, 8)
} else {
    (X86_64, 6)
};

const IO_WAIT: &str = "task_struct.in_iowait";

/// What is lost when any field of a group is missing, and the group.
const OPTIONAL: &[(&str, &[Wanted])] = &[
    (
        "files and sockets cannot be named",
        &[
            (Field::TaskFiles, 8, &["task_struct.files"]),
            (Field::TaskLookup, 8, &["task_struct.nameidata"]),
            (Field::FilesTable, 8, &["files_struct.fdt"]),
            (Field::TableEntries, 8, &["fdtable.fd"]),
            (Field::TableSize, 4, &["fdtable.max_fds"]),
            (
                Field::FileDentry,
                8,
                &["file.f_path.dentry", "file.__f_path.dentry"],
            ),
            (Field::FilePrivate, 8, &["file.private_data"]),
            (
                Field::FileMount,
                8,
                &["file.f_path.mnt", "file.__f_path.mnt"],
            ),
            (Field::LookupMount, 8, &["nameidata.path.mnt"]),
            (Field::MountInner, 0, &["mount.mnt"]),
            (Field::MountId, 4, &["mount.mnt_id"]),
            (Field::InodeDevice, 4, &["inode.i_rdev"]),
            (Field::InodeMode, 2, &["inode.i_mode"]),
            (Field::InodeNumber, 8, &["inode.i_ino"]),
            (Field::InodeGeneration, 4, &["inode.i_generation"]),
            (Field::SuperMagic, 8, &["super_block.s_magic"]),
            (Field::SuperRoot, 8, &["super_block.s_root"]),
            (Field::InodeSuper, 8, &["inode.i_sb"]),
            (Field::SuperDevice, 4, &["super_block.s_dev"]),
            (Field::DentryParent, 8, &["dentry.d_parent"]),
            (
                Field::DentryName,
                8,
                &["dentry.d_name.name", "dentry.__d_name.name"],
            ),
            (Field::DentryInode, 8, &["dentry.d_inode"]),
            (Field::LookupDentry, 8, &["nameidata.path.dentry"]),
            (Field::SocketSock, 8, &["socket.sk"]),
            (Field::SockFamily, 2, &["sock_common.skc_family"]),
            (Field::SockPeerPort, 2, &["sock_common.skc_dport"]),
            (Field::SockPeerV4, 4, &["sock_common.skc_daddr"]),
        ],
    ),
    (
        "a server that waits for requests may not be recognised",
        &[
            (Field::SockBacklogLimit, 4, &["sock.sk_max_ack_backlog"]),
            (Field::EpollRoot, 8, &["eventpoll.rbr.rb_root.rb_node"]),
            (Field::EpollItemNode, 0, &["epitem.rbn"]),
            (Field::EpollItemFile, 8, &["epitem.ffd.file"]),
            (Field::NodeLeft, 8, &["rb_node.rb_left"]),
            (Field::NodeRight, 8, &["rb_node.rb_right"]),
        ],
    ),
    (
        "the file behind a page fault cannot be named",
        &[
            (Field::PageMapping, 8, &["folio.mapping", "page.mapping"]),
            (Field::MappingInode, 8, &["address_space.host"]),
            (Field::InodeAliases, 8, &["inode.i_dentry"]),
            (
                Field::DentryAlias,
                0,
                &["dentry.d_u.d_alias", "dentry.d_alias"],
            ),
        ],
    ),
    (
        "bytes cannot be counted, nor checkpoints told from other writes",
        &[
            (Field::TaskBytesRead, 8, &["task_struct.ioac.rchar"]),
            (Field::TaskBytesWritten, 8, &["task_struct.ioac.wchar"]),
            (Field::TaskBytesFetched, 8, &["task_struct.ioac.read_bytes"]),
        ],
    ),
    (
        "disk requests cannot be timed",
        &[
            (Field::SuperBlockDevice, 8, &["super_block.s_bdev"]),
            (Field::BlockDeviceDisk, 8, &["block_device.bd_disk"]),
            (Field::DiskMajor, 4, &["gendisk.major"]),
            (Field::DiskMinor, 4, &["gendisk.first_minor"]),
            (Field::RequestQueue, 8, &["request.q"]),
            (Field::QueueDisk, 8, &["request_queue.disk"]),
            (Field::RequestBytes, 4, &["request.__data_len"]),
            (Field::RequestFlags, 4, &["request.cmd_flags"]),
        ],
    ),
];

/// Kernels lack these by age or by configuration, and nothing worth a warning is lost.
const INCIDENTAL: &[Wanted] = &[
    (
        Field::FairQueueThrottledTime,
        8,
        &[
            "cfs_rq.throttled_clock_self_time",
            "cfs_rq.throttled_clock_pelt_time",
            "cfs_rq.throttled_clock_task_time",
        ],
    ),
    (
        Field::TaskPreemptCount,
        4,
        &["task_struct.thread_info.preempt.count"],
    ),
    (Field::RequestDisk, 8, &["request.rq_disk"]),
    (Field::SockPeerV6, 16, &["sock_common.skc_v6_daddr"]),
];

const PATH_TO_RUN_QUEUE: &[Wanted] = &[
    (Field::TaskFairQueue, 8, &["task_struct.se.cfs_rq"]),
    (Field::FairQueueRunQueue, 8, &["cfs_rq.rq"]),
];

pub fn fill(config: &mut Config, warnings: &mut Vec<String>) -> Result<()> {
    let types = KernelTypes::read()?;
    let unsupported = |name| {
        format!(
            "this kernel has no {name}; the probes need a newer one, and are tested from Linux 6.1"
        )
    };
    config.offsets.fill(MISSING);
    for group in [ESSENTIAL, ARCHITECTURE.0] {
        set_group(config, &types, group).map_err(|name| anyhow::anyhow!(unsupported(name)))?;
    }
    config.register_arguments = ARCHITECTURE.1;
    let io_wait = types
        .member(IO_WAIT)
        .with_context(|| unsupported(IO_WAIT))?;
    config.io_wait_mask = 1 << (io_wait.bit_offset % 8);
    let stride = types.size_of_structure("upid");
    config.id_stride = stride.with_context(|| unsupported("upid"))? as u32;

    for (loss, group) in OPTIONAL {
        if let Err(name) = set_group(config, &types, group) {
            warnings.push(format!("{loss}: this kernel has no {name}"));
        }
    }
    for wanted in INCIDENTAL.chunks(1) {
        let _ = set_group(config, &types, wanted);
    }
    let reachable = set_group(config, &types, PATH_TO_RUN_QUEUE).ok();
    match reachable.and_then(|()| preempt_count_distance(&types)) {
        Some(distance) => config.preempt_count_distance = distance,
        None if config.offsets[Field::TaskPreemptCount as usize] != MISSING => {}
        None => warnings.push(
            "this kernel does not show whether a wake-up came from an interrupt, so a time-out \
             may be taken for a hand-over between threads"
                .to_owned(),
        ),
    }
    Ok(())
}

/// Sets all of a group's offsets, or none and names the first that is missing.
fn set_group(
    config: &mut Config,
    types: &KernelTypes,
    group: &[Wanted],
) -> Result<(), &'static str> {
    let find = |&(field, size, names): &Wanted| {
        let mut members = names.iter().filter_map(|name| types.member(name));
        let member =
            members.find(|&member| size == 0 || types.size_of_member(member) == Some(size));
        Ok((field, member.ok_or(names[0])?.bit_offset / 8))
    };
    for (field, offset) in group.iter().map(find).collect::<Result<Vec<_>, &str>>()? {
        config.offsets[field as usize] = offset;
    }
    Ok(())
}

fn preempt_count_distance(types: &KernelTypes) -> Option<i64> {
    let count = types.per_cpu_offset("__preempt_count").or_else(|| {
        let within = types.member("pcpu_hot.preempt_count")?.bit_offset / 8;
        Some(types.per_cpu_offset("pcpu_hot")? + within)
    })?;
    Some(i64::from(count) - i64::from(types.per_cpu_offset("runqueues")?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::wire::FIELD_COUNT;

    #[test]
    fn every_field_is_looked_up_exactly_once() {
        for registers in [X86_64, AARCH64] {
            let optional = OPTIONAL.iter().map(|(_, group)| *group);
            let groups = optional.chain([ESSENTIAL, registers, INCIDENTAL, PATH_TO_RUN_QUEUE]);
            let mut fields: Vec<_> = groups.flatten().map(|wanted| wanted.0 as usize).collect();
            if !fields.contains(&(Field::RegsLink as usize)) {
                assert_eq!(registers.len(), X86_64.len());
                fields.extend([Field::RegsLink, Field::RegsCallArg8].map(|field| field as usize));
            }
            fields.sort_unstable();
            assert_eq!(fields, (0..FIELD_COUNT).collect::<Vec<_>>());
        }
    }
}
