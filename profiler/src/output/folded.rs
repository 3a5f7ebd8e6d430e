//! Folded stacks of the idle time, in microseconds.

use std::io::{self, Write};

use super::escape::plain;
use crate::report::picture::Picture;

pub fn write(pictures: &[Picture], out: &mut dyn Write) -> io::Result<()> {
    for picture in pictures {
        let host = (pictures.len() > 1).then_some(&picture.host);
        for gpu in &picture.gpus {
            for (frames, seconds) in gpu
                .python_stacks
                .iter()
                .filter(|(_, seconds)| *seconds >= 1e-6)
            {
                let frames = host
                    .into_iter()
                    .chain([&gpu.label])
                    .chain(frames.iter().map(|frame| &frame.name));
                let frames: Vec<_> = frames.map(|frame| plain(frame).replace(';', ",")).collect();
                writeln!(out, "{} {:.0}", frames.join(";"), seconds * 1e6)?;
            }
        }
    }
    Ok(())
}
