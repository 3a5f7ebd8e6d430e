//! Attaches many uprobes with one link, which kernels can do from 6.6 and this aya cannot.
//!
//! Removing a single uprobe takes some 100 ms under a lock that every attach on the node needs. With
//! fifty of them, one process's exit would keep the next process unprobed for seconds.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use aya::programs::{ProbeKind, UProbe};
use aya_obj::Object;
use aya_obj::generated::bpf_attach_type::BPF_TRACE_UPROBE_MULTI;
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_KPROBE;
use aya_obj::generated::{BPF_F_UPROBE_MULTI_RETURN, bpf_attr, bpf_cmd};

pub struct BulkUprobe {
    program: OwnedFd,
    on_return: bool,
}

impl BulkUprobe {
    /// Loads a second copy of a program that aya has loaded, sharing its maps. The way in which a
    /// program will be attached has to be declared when it is loaded.
    pub fn copy_of(loaded: &UProbe, object: &[u8], name: &str) -> Result<Self> {
        let mut maps = HashMap::new();
        for id in loaded.info()?.map_ids()?.unwrap_or_default() {
            let map = MapData::from_id(id)?;
            maps.insert(map.info()?.name().to_owned(), map);
        }
        let mut object = Object::parse(object)?;
        let declared = std::mem::take(&mut object.maps);
        let descriptors = declared.iter().map(|(name, declaration)| {
            let used = maps.get(name.as_bytes());
            (
                name.as_str(),
                used.map_or(-1, |map| map.fd().as_fd().as_raw_fd()),
                declaration,
            )
        });
        let code_sections = object
            .functions
            .keys()
            .map(|&(section, _)| section)
            .collect();
        object.relocate_maps(descriptors, &code_sections)?;
        object.relocate_calls(&code_sections)?;
        let program = object.programs.get(name).context("no such program")?;
        let function = object
            .functions
            .get(&program.function_key())
            .context("no code")?;

        let mut request = empty_request();
        request.__bindgen_anon_3.prog_type = BPF_PROG_TYPE_KPROBE as u32;
        request.__bindgen_anon_3.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        request.__bindgen_anon_3.insns = function.instructions.as_ptr() as u64;
        request.__bindgen_anon_3.insn_cnt = function.instructions.len() as u32;
        request.__bindgen_anon_3.license = program.license.as_ptr() as u64;
        let copy = Self {
            // SAFETY: the instructions and the licence outlive the call.
            program: unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &request) }?,
            on_return: matches!(loaded.kind(), ProbeKind::Return),
        };
        ensure!(copy.works(), "this kernel cannot attach uprobes in bulk");
        Ok(copy)
    }

    /// A kernel that can do it gets as far as refusing a folder. The first ones watched only one
    /// thread of the process; the fix for that also made a negative process id invalid.
    fn works(&self) -> bool {
        let refusal = |pid| self.attach(c"/", &[(0, 0)], pid).err()?.raw_os_error();
        refusal(0) == Some(libc::EBADF) && refusal(u32::MAX) == Some(libc::EINVAL)
    }

    /// Each point is a file offset and a cookie. Closing the descriptor removes them all.
    pub fn attach(&self, path: &CStr, points: &[(u64, u64)], pid: u32) -> io::Result<OwnedFd> {
        let (offsets, cookies): (Vec<u64>, Vec<u64>) = points.iter().copied().unzip();
        let mut request = empty_request();
        request.link_create.__bindgen_anon_1.prog_fd = self.program.as_raw_fd() as u32;
        request.link_create.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
        request.link_create.__bindgen_anon_3.uprobe_multi.path = path.as_ptr() as u64;
        request.link_create.__bindgen_anon_3.uprobe_multi.offsets = offsets.as_ptr() as u64;
        request.link_create.__bindgen_anon_3.uprobe_multi.cookies = cookies.as_ptr() as u64;
        request.link_create.__bindgen_anon_3.uprobe_multi.cnt = points.len() as u32;
        request.link_create.__bindgen_anon_3.uprobe_multi.pid = pid;
        if self.on_return {
            request.link_create.__bindgen_anon_3.uprobe_multi.flags = BPF_F_UPROBE_MULTI_RETURN;
        }
        // SAFETY: the path and both arrays outlive the call, and the arrays have the stated length.
        unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &request) }
    }
}

fn empty_request() -> bpf_attr {
    // SAFETY: it is a union of plain integers, and the kernel wants unused ones to be zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// The command must give a descriptor, and every address in the request must be valid for it.
unsafe fn bpf(command: bpf_cmd, request: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the request; the descriptor is new, so it has no other owner.
    unsafe {
        match libc::syscall(
            libc::SYS_bpf,
            command as u32,
            request,
            size_of::<bpf_attr>(),
        ) {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}
