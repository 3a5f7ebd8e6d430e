//! Finds the loaders among the threads that are neither trainers nor relays. It takes evidence to be one.

use foldhash::HashSet;

use super::fetches::Fetching;
use super::roles::{Role, Roles};
use super::threads::own_work;
use crate::analysis::frameworks::{self, Task, Thread};
use crate::timeline::{Activity, Nanos, Other, Segment, Span, ThreadId, Timeline, Wake};

/// Hand-overs and waits for work. One request to a thread pool makes two.
const FEWEST_EXCHANGES: usize = 3;

pub fn find(timeline: &Timeline, roles: &Roles) -> Vec<ThreadId> {
    let threads = &timeline.threads;
    let unknown = || threads.ids().filter(|&id| roles.of(id) == Role::Unknown);
    let seen: HashSet<_> = unknown()
        .filter(|&id| is_seen_loading(timeline, roles, id))
        .collect();
    // A loader's process, and whatever that starts, works for it.
    let processes: HashSet<_> = seen.iter().map(|&id| threads[id].process).collect();
    let helps = |id| {
        let lineage = threads.lineage(id);
        let mut below_trainer = lineage.take_while(|&process| roles.of(process) != Role::Trainer);
        below_trainer.any(|process| processes.contains(&process))
    };
    unknown()
        .filter(|&id| seen.contains(&id) || helps(id))
        .collect()
}

fn is_seen_loading(timeline: &Timeline, roles: &Roles, id: ThreadId) -> bool {
    let thread = &timeline.threads[id];
    if let Some(named) = frameworks::thread(&thread.name).or(frameworks::thread(thread.own_name()))
    {
        return named == Thread::Loader;
    }
    let mut tasks = timeline
        .samples
        .python(id)
        .iter()
        .map(|(_, sample)| roles.task_in(sample.stack));
    if roles.first_delivery(thread.process).is_some()
        || tasks.any(|task| matches!(task, Some(Task::Loading | Task::Handoff)))
    {
        true
    } else if roles.is_program(id) {
        false
    } else if timeline.observed.switches {
        feeds_trainer(timeline, roles, id)
    } else {
        // No exchange can be seen, but a loader lasts.
        let lasts = thread.life().clip(timeline.known).len() >= timeline.known.len() / 4;
        lasts && (roles.of(thread.process) != Role::Trainer || is_awaited(timeline, roles, id))
    }
}

/// Whether its process's main thread waited on a queue while it worked, and not for a lock or for workers.
fn is_awaited(timeline: &Timeline, roles: &Roles, id: ThreadId) -> bool {
    let main = timeline.threads[id].process;
    let is_on_queue = |wait: &&Segment| {
        let mut samples = timeline.samples.python_in(main, wait.span).iter();
        matches!(wait.activity, Activity::Blocked(block) if block.awaits_a_thread() && block.is_real_wait())
            && wait.in_driver.is_none()
            && roles
                .fetching(main, wait.span)
                .all(|tile| tile.1 != Fetching::FromWorkers)
            && !samples.any(|(_, sample)| roles.takes_a_lock(sample.stack))
    };
    let waits = timeline.threads[main].segments.iter().filter(is_on_queue);
    let within = |wait: &Segment| own_work(timeline, id, wait.span).min(wait.span.len());
    waits.map(within).sum::<Nanos>() * 10 > own_work(timeline, id, timeline.extent)
}

fn feeds_trainer(timeline: &Timeline, roles: &Roles, id: ThreadId) -> bool {
    let thread = &timeline.threads[id];
    let is_unlock = |wake: &Wake| {
        let samples = timeline.samples.python(wake.thread);
        let before = samples[..samples.partition_point(|&(time, _)| time < wake.time)].last();
        before.is_some_and(|(_, sample)| roles.takes_a_lock(sample.stack))
    };
    let wakes = thread.wakes.iter().filter(|wake| roles.is_hand_over(wake));
    // With whom, and when.
    let hand_overs = wakes.clone().filter(|wake| !is_unlock(wake));
    let hand_overs: Vec<_> = hand_overs
        .map(|wake| (wake.thread, wake.time - 1))
        .collect();
    if wakes.count() > 2 * hand_overs.len() {
        return false;
    }
    let waits = thread
        .segments
        .iter()
        .filter_map(|segment| match segment.activity {
            Activity::Blocked(block) if roles.is_wait_for_work(&block) => match block.waker {
                Other::Thread(waker) => Some((waker, segment.span.end)),
                _ => None,
            },
            _ => None,
        });
    let waits: Vec<_> = waits.collect();
    // A loader that cannot keep up never waits to be asked. If it is stuck, it may hand nothing over either.
    let has_unseen_past = timeline.predates_recording(id) || thread.born < timeline.known.start;
    if hand_overs.len() > 2 * waits.len() + 1 || waits.is_empty() && has_unseen_past {
        return true;
    }
    let fetching = |&(other, moment): &(ThreadId, Nanos)| {
        let marked = roles.fetching(other, Span::at(moment)).next();
        match marked.map_or(Fetching::Unknown, |tile| tile.1) {
            Fetching::Unknown if roles.is_loading(timeline, other, moment) => Fetching::OnItsOwn,
            known => known,
        }
    };
    let exchanges = hand_overs.iter().chain(&waits).map(fetching);
    let mut possible = exchanges
        .filter(|&fetching| fetching != Fetching::No)
        .enumerate();
    possible
        .any(|(earlier, fetching)| fetching != Fetching::Unknown || earlier + 1 >= FEWEST_EXCHANGES)
}
