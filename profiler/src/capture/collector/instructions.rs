//! Which instructions are cheap to probe. The kernel emulates a few, and has to single-step the rest,
//! which takes a second trap.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

/// A push, a no-op or a relative jump.
pub fn is_emulated(code: &[u8]) -> bool {
    cfg!(target_arch = "x86_64")
        && matches!(
            code,
            [0x50..=0x57 | 0x70..=0x7f | 0x90 | 0xe9 | 0xeb, ..]
                | [0x41, 0x50..=0x57, ..]
                | [0x0f, 0x80..=0x8f, ..]
        )
}

/// The offset of an emulated instruction that stands for the function's entry: it runs once in each call,
/// with the arguments and the stack as they came. `is_whole` says that `code` is all of the function.
pub fn first_emulated(code: &[u8], is_whole: bool) -> Option<u64> {
    if is_emulated(code) {
        return Some(0);
    }
    let decoded = || Decoder::new(64, code, DecoderOptions::NONE).into_iter();
    let only_sets_flags = |kind| matches!(kind, Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Endbr64);
    let offset = decoded()
        .find(|each| !only_sets_flags(each.mnemonic()))?
        .ip();
    // It is 0 for an instruction that is no branch.
    let is_entered_again = decoded()
        .any(|each| each.is_invalid() || (1..=offset).contains(&each.near_branch_target()));
    (is_whole && !is_entered_again && is_emulated(&code[offset as usize..])).then_some(offset)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    const CMP: &[u8] = &[0x81, 0x3d, 1, 0, 0, 0, 2, 0, 0, 0];
    const ENDBR: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH: &[u8] = &[0x55];
    const RET: &[u8] = &[0xc3];

    #[test]
    fn a_probe_moves_only_past_instructions_that_leave_the_call_as_it_came() {
        let (je, jump_to_push, clear_argument) =
            (&[0x74, 1][..], &[0xeb, 0xfd][..], &[0x31, 0xff][..]);
        let of = |parts: &[&[u8]]| first_emulated(&parts.concat(), true);
        assert_eq!(of(&[PUSH, RET]), Some(0));
        assert_eq!(of(&[CMP, je, PUSH, RET]), Some(10));
        assert_eq!(of(&[ENDBR, PUSH, RET]), Some(4));
        assert_eq!(of(&[clear_argument, PUSH, RET]), None);
        assert_eq!(of(&[ENDBR, PUSH, jump_to_push]), None);
        assert_eq!(of(&[CMP]), None);
        assert_eq!(first_emulated(&[ENDBR, PUSH, RET].concat(), false), None);
    }
}
