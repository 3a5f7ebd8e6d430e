//! NCCL. A collective is a kernel that ends once every rank has reached its own. No data moves
//! between ranks: each is given its own.

use crate::{Handle, boxed, memory, streams};

const VERSION: i32 = 22_809;
const KERNEL: Handle = 0x800;
/// The simulated driver takes this duration for a collective.
const UNTIL_ALL_ARRIVE: u64 = u64::MAX;
/// By `ncclDataType_t`.
const TYPE_BYTES: [usize; 10] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2];

pub struct Communicator {
    ranks: i32,
    rank: i32,
}

#[repr(C)]
pub struct UniqueId([u8; 128]);

fn collective(stream: Handle) -> i32 {
    streams::launch(KERNEL, UNTIL_ALL_ARRIVE, stream)
}

export! {
    ncclGetVersion: (out: *mut i32) => *out = VERSION;
    ncclGetUniqueId: (out: *mut UniqueId) => *out = UniqueId([1; _]);
    ncclCommInitRank, ncclCommInitRankConfig: (out: *mut *mut Communicator, ranks: i32, _: UniqueId, rank: i32)
        => *out = boxed(Communicator { ranks, rank });
    ncclCommCount: (communicator: &Communicator, out: *mut i32) => *out = communicator.ranks;
    ncclCommUserRank: (communicator: &Communicator, out: *mut i32) => *out = communicator.rank;
    ncclCommGetAsyncError: (_: Handle, out: *mut i32) => *out = 0;
    ncclAllReduce, ncclBroadcast: (_: Handle, _: Handle, _: usize, _: i32, _: i32, _: Handle, stream: Handle)
        => collective(stream);
    ncclBcast: (_: Handle, _: usize, _: i32, _: i32, _: Handle, stream: Handle) => collective(stream);
    ncclAllGather: (from: usize, to: usize, count: usize, kind: i32, communicator: &Communicator, stream: Handle) => {
        let size = count * TYPE_BYTES[kind as usize];
        for rank in 0..communicator.ranks as usize {
            memory::copy_on_device(to + rank * size, from, size);
        }
        collective(stream)
    };
}
