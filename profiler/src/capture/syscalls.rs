//! What each syscall that can block means, so that a recording holds no syscall numbers.

use libc::c_long;

use super::wire::SYSCALL_COUNT;
use super::wire::arguments::{DESCRIPTOR, EPOLL, FUTEX, PATH, PPOLL, SELECT};
use crate::recording::Operation;

const UNREAD: u8 = 0;

#[rustfmt::skip]
const SYSCALLS: &[(Operation, u8, &[c_long])] = {
    #[allow(clippy::wildcard_imports, reason = "the table names each one it uses")]
    use libc::*;
    &[
        (Operation::Read, DESCRIPTOR, &[
            SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg,
            SYS_recvmmsg, SYS_readahead, SYS_splice, SYS_copy_file_range,
        ]),
        (Operation::Write, DESCRIPTOR, &[
            SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2, SYS_sendto, SYS_sendmsg,
            SYS_sendmmsg, SYS_fallocate, SYS_ftruncate,
        ]),
        (Operation::Write, PATH, &[SYS_renameat2, SYS_unlinkat, SYS_mkdirat]),
        (Operation::Sync, DESCRIPTOR, &[SYS_fsync, SYS_fdatasync, SYS_syncfs]),
        (Operation::Sync, UNREAD, &[SYS_sync, SYS_msync]),
        (Operation::Lookup, DESCRIPTOR, &[SYS_getdents64, SYS_fstat]),
        (Operation::Lookup, PATH, &[
            SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_faccessat2,
            SYS_readlinkat,
        ]),
        (Operation::Close, UNREAD, &[SYS_close]),
        (Operation::Futex, FUTEX, &[SYS_futex]),
        (Operation::Sleep, UNREAD, &[SYS_nanosleep, SYS_clock_nanosleep]),
        (Operation::Poll, PPOLL, &[SYS_ppoll]),
        (Operation::Poll, SELECT, &[SYS_pselect6]),
        (Operation::Poll, EPOLL, &[SYS_epoll_pwait]),
        (Operation::Poll, UNREAD, &[SYS_epoll_pwait2]),
        (Operation::Connect, DESCRIPTOR, &[SYS_connect, SYS_accept, SYS_accept4]),
        (Operation::WaitForChild, UNREAD, &[SYS_wait4, SYS_waitid]),
        (Operation::AsyncIo, UNREAD, &[SYS_io_uring_enter, SYS_io_getevents, SYS_io_submit]),
        (Operation::Other, DESCRIPTOR, &[SYS_flock, SYS_fcntl, SYS_ioctl]),
    ]
};

/// Newer architectures never had most of these.
#[cfg(not(target_arch = "x86_64"))]
const OLDER_SYSCALLS: &[(Operation, u8, &[c_long])] = &[];
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER_SYSCALLS: &[(Operation, u8, &[c_long])] = {
    #[allow(clippy::wildcard_imports, reason = "the table names each one it uses")]
    use libc::*;
    &[
        (Operation::Write, PATH, &[SYS_rename, SYS_renameat, SYS_unlink, SYS_mkdir]),
        (Operation::Write, DESCRIPTOR, &[SYS_sendfile]),
        (Operation::Sync, DESCRIPTOR, &[SYS_sync_file_range]),
        (Operation::Other, DESCRIPTOR, &[SYS_fadvise64]),
        (Operation::Lookup, PATH, &[SYS_open, SYS_stat, SYS_lstat, SYS_access, SYS_readlink]),
        (Operation::Poll, super::wire::arguments::POLL, &[SYS_poll]),
        (Operation::Poll, SELECT, &[SYS_select]),
        (Operation::Poll, EPOLL, &[SYS_epoll_wait]),
    ]
};

pub struct Syscalls {
    operations: [Operation; SYSCALL_COUNT],
    pub arguments: [u8; SYSCALL_COUNT],
}

impl Default for Syscalls {
    fn default() -> Self {
        let mut table = Self {
            operations: [Operation::Other; SYSCALL_COUNT],
            arguments: [UNREAD; SYSCALL_COUNT],
        };
        for &(operation, arguments, numbers) in SYSCALLS.iter().chain(OLDER_SYSCALLS) {
            for &number in numbers {
                table.operations[number as usize] = operation;
                table.arguments[number as usize] = arguments;
            }
        }
        table
    }
}

impl Syscalls {
    pub fn operation(&self, number: i32) -> Operation {
        match usize::try_from(number) {
            Ok(number) => *self.operations.get(number).unwrap_or(&Operation::Other),
            Err(_) => Operation::Fault,
        }
    }
}
