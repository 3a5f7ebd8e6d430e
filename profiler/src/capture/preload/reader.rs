//! Takes events out of the ring. A writer may be stopped or killed half-way, and is not waited for.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::channel::Channel;
use super::ring::{CONTINUED, Event, LONGEST_TEXT, SLOTS, TEXT_IN_A_SLOT};

const PATIENCE: Duration = Duration::from_secs(2);

pub struct Reader {
    channel: Channel,
    next: u64,
    /// Positions that were taken but not yet written.
    unwritten: Vec<(u64, Instant)>,
    abandoned: u64,
}

impl Reader {
    pub fn new(channel: Channel) -> Self {
        Self {
            channel,
            next: 0,
            unwritten: Vec::new(),
            abandoned: 0,
        }
    }

    /// Each thread's events come in order, with their text.
    pub fn drain(&mut self, mut found: impl FnMut(Event, &[u8])) {
        let ring = self.channel.ring;
        // The job can write anything here.
        let head = ring
            .head
            .0
            .load(Acquire)
            .clamp(self.next, self.next + SLOTS);
        let now = Instant::now();
        let fresh = (self.next..head).map(|position| (position, now));
        for (position, since) in std::mem::take(&mut self.unwritten).into_iter().chain(fresh) {
            match ring.slot(position)[0].load(Acquire) ^ (position + 1) {
                0 => self.read(position, &mut found),
                CONTINUED => {}
                _ if now - since < PATIENCE && head - position < SLOTS / 2 => {
                    self.unwritten.push((position, since));
                }
                _ => self.abandoned += 1,
            }
        }
        self.next = head;
        let tail = self.unwritten.first().map_or(head, |first| first.0);
        ring.tail.0.store(tail, Release);
    }

    fn read(&self, position: u64, found: &mut impl FnMut(Event, &[u8])) {
        let words = |position| {
            self.channel
                .ring
                .slot(position)
                .each_ref()
                .map(|word| word.load(Relaxed))
        };
        let [_, what, who, time, args @ ..] = words(position);
        let length = ((what >> 24) as usize).min(LONGEST_TEXT);
        let later = (position + 1..).take(length.div_ceil(TEXT_IN_A_SLOT));
        let bytes = later.flat_map(|position| words(position).into_iter().skip(1));
        let text: Vec<_> = bytes.flat_map(u64::to_le_bytes).take(length).collect();
        let event = Event {
            kind: what as u8,
            id: (what >> 8) as u16,
            pid: (who >> 32) as u32,
            tid: who as u32,
            time,
            args,
        };
        found(event, &text);
    }

    /// Since the start.
    pub fn lost(&self) -> u64 {
        self.channel
            .ring
            .lost
            .0
            .load(Relaxed)
            .saturating_add(self.abandoned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(tid: u32, time: u64) -> Event {
        Event {
            tid,
            time,
            ..Event::default()
        }
    }

    fn text_for(number: u64) -> Vec<u8> {
        (0..number % 200)
            .map(|index| (index + number) as u8)
            .collect()
    }

    #[test]
    fn racing_writers_keep_their_order_and_what_does_not_fit_is_counted() {
        const EACH: u64 = 60_000;
        let mut reader = Reader::new(Channel::open().unwrap());
        let (ring, mut latest, mut count) = (reader.channel.ring, [0; 3], 0);
        let mut check = |event: Event, text: &[u8]| {
            assert!(std::mem::replace(&mut latest[event.tid as usize], event.time) < event.time);
            assert_eq!(text, text_for(event.time));
            count += 1;
        };
        let write =
            move |tid| (1..=EACH).for_each(|time| ring.push(&numbered(tid, time), &text_for(time)));
        write(0);
        assert!(reader.lost() > 0);
        let writers = [1, 2].map(|tid| std::thread::spawn(move || write(tid)));
        while !writers.iter().all(std::thread::JoinHandle::is_finished) {
            reader.drain(&mut check);
        }
        reader.drain(&mut check);
        assert_eq!(count + reader.lost(), 3 * EACH);
    }

    #[test]
    fn a_writer_that_died_half_way_holds_nobody_up() {
        let mut reader = Reader::new(Channel::open().unwrap());
        let (ring, mut count) = (reader.channel.ring, 0);
        ring.head.0.fetch_add(1, Relaxed);
        for _ in 0..8 {
            (0..SLOTS / 4).for_each(|time| ring.push(&numbered(1, time), &[]));
            reader.drain(|_, _| count += 1);
        }
        assert_eq!((count, reader.lost()), (2 * SLOTS, 1));
    }
}
