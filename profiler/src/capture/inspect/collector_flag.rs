//! Finds the flag that CPython sets while it collects garbage.
//!
//! Distributions strip the collector's symbols, and it runs under whichever Python frame happened to
//! allocate. Up to 3.13 its state has a telltale: a pointer back to the three generations just
//! before it. For later versions, analysis goes by native symbols.

use py_spy::PythonSpy;
use remoteprocess::ProcessMemory;

const SEARCHED_BYTES: usize = 16 << 10;
const WORD: usize = size_of::<usize>();
/// A list head, a threshold and a count.
const GENERATION_BYTES: usize = 24;
/// Past the pointer itself, the permanent generation, and three sets of three statistics.
const POINTER_TO_FLAG: usize = WORD + GENERATION_BYTES + 9 * WORD;

#[derive(Clone, Copy)]
pub struct CollectorFlag(usize);

impl CollectorFlag {
    pub fn find(spy: &PythonSpy) -> Option<Self> {
        if !(9..=13).contains(&spy.version.minor) {
            return None;
        }
        let start = spy.addresses.interpreter_address;
        let mut addresses = (start..start.checked_add(SEARCHED_BYTES)?).step_by(WORD);
        let points_back = |&address: &usize| {
            let word = spy.process.copy_struct::<usize>(address);
            word.is_ok_and(|word| word.wrapping_add(3 * GENERATION_BYTES) == address)
        };
        Some(Self(addresses.find(points_back)? + POINTER_TO_FLAG))
    }

    pub fn is_set(self, spy: &PythonSpy) -> bool {
        spy.process
            .copy_struct::<i32>(self.0)
            .is_ok_and(|flag| flag == 1)
    }
}
