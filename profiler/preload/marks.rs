//! `PyTorch`'s named ranges and backward passes. The recorder pairs their starts and ends.

use core::ffi::{CStr, c_char};

use crate::events;
use crate::hook::Call;
use crate::ring::{kind, point};

pub fn enter(call: &Call, point: u8) -> bool {
    let name = match point {
        point::ENTER if events::is_recording() => {
            // On x86-64 the first register says where the result goes.
            let string = call.arg(usize::from(cfg!(target_arch = "x86_64")));
            // SAFETY: in both of libstdc++'s ABIs, a string begins with the address of its characters.
            unsafe { CStr::from_ptr(*(string as *const *const c_char)) }.to_bytes()
        }
        _ => &[],
    };
    send(call, point, name) && point == point::BACKWARD
}

pub fn leave(call: &Call) {
    send(call, point::BACKWARD_RETURN, &[]);
}

fn send(call: &Call, point: u8, name: &[u8]) -> bool {
    events::send(
        kind::MARK,
        point.into(),
        [call.stack as usize, call.arg(0), 0, 0],
        name,
    )
}
