//! A FUSE mount and an HTTP server that are slow on purpose. Both run in the test's own process.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, FileAttr, FileHandle, FileType, Filesystem, Generation, INodeNo, ReplyAttr,
    ReplyEntry, Request,
};

/// Holds an empty file of every name, and takes this long to find each.
struct SlowLookups(Duration);

fn attributes(ino: INodeNo) -> FileAttr {
    FileAttr {
        ino,
        size: 0,
        blocks: 0,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: if ino == INodeNo::ROOT {
            FileType::Directory
        } else {
            FileType::RegularFile
        },
        perm: 0o555,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
        blksize: 4096,
    }
}

const CACHED_FOR: Duration = Duration::from_secs(1);

impl Filesystem for SlowLookups {
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        std::thread::sleep(self.0);
        reply.entry(
            &CACHED_FOR,
            &attributes(INodeNo(hasher.finish() | 2)),
            Generation(0),
        );
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&CACHED_FOR, &attributes(ino));
    }
}

/// Dropping the result unmounts it.
pub fn mount_slow_fuse(at: &Path, delay: Duration) -> BackgroundSession {
    std::fs::create_dir(at).unwrap();
    fuser::spawn_mount(SlowLookups(delay), at, &fuser::Config::default()).unwrap()
}

pub struct SlowHttp {
    pub address: SocketAddr,
    running: Option<Arc<()>>,
}

impl SlowHttp {
    pub fn new(delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, running) = (listener.local_addr().unwrap(), Arc::new(()));
        let wanted: Weak<()> = Arc::downgrade(&running);
        std::thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| wanted.strong_count() > 0)
            {
                std::thread::spawn(move || answer(&client, delay));
            }
        });
        Self {
            address,
            running: Some(running),
        }
    }
}

fn answer(mut client: &TcpStream, delay: Duration) {
    let request = BufReader::new(client).lines().map_while(Result::ok);
    request.take_while(|line| !line.is_empty()).for_each(drop);
    std::thread::sleep(delay);
    let _ = client.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nchunk");
}

impl Drop for SlowHttp {
    fn drop(&mut self) {
        self.running = None;
        let _ = TcpStream::connect(self.address);
    }
}
