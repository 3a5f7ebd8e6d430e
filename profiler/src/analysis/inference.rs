//! Explains idle time that NVML measured while no launches were seen, by what the trainer was doing.
//!
//! Where launches were seen at other times, those teach how much of each of the trainer's activities
//! leaves the GPU idle, in each part of a step. Whatever that does not explain goes first to the trainer's waits and known
//! tasks, and last to plain running, which may only be spinning until the GPU is done.

use foldhash::HashMap;

use super::account::Scene;
use super::attribution::{Blamed, Clue, Explainer};
use super::blame::{Blame, Subject};
use super::idle::{Gap, Idle};
use super::report::Part;
use super::steps::Schedule;
use super::walk::Piece;
use super::{Cause, stack_kind};
use crate::timeline::{MILLISECOND, Nanos, Span, ThreadId, Timeline, Window};

/// An activity that was seen for less than this is judged mostly by its kind.
const CONVINCING: f64 = 10.0 * MILLISECOND as f64;
/// Running is the least sure, so it takes up NVML's noise, up to this factor.
const MOST_STRETCH: f64 = 1.5;

/// A cause, the part of a step, and the function if it is the trainer's own code or the reason if it is unknown.
type Activity<'a> = (Cause, Option<Part>, Option<&'a str>);

/// In nanoseconds, or as shares of `time`.
#[derive(Clone, Copy, Default)]
struct Exposure {
    time: f64,
    idle: f64,
    between_launches: f64,
}

impl Exposure {
    fn shares(self, usual: Self) -> Self {
        let share = |part: f64, usual: f64| (part + CONVINCING * usual) / (self.time + CONVINCING);
        let idle = share(self.idle, usual.idle).min(1.0);
        Self {
            time: 1.0,
            idle,
            between_launches: share(self.between_launches, usual.between_launches).min(1.0 - idle),
        }
    }
}

struct Lessons<'a> {
    timeline: &'a Timeline<'a>,
    exposures: HashMap<Activity<'a>, Exposure>,
    functions: HashMap<u32, &'a str>,
}

impl<'a> Lessons<'a> {
    fn learn(scene: Scene<'a>, idle: &Idle, schedule: &Schedule, trainer: ThreadId) -> Self {
        let Scene { timeline, roles } = scene;
        let mut lessons = Self {
            timeline,
            exposures: HashMap::default(),
            functions: HashMap::default(),
        };
        let unseen = idle
            .unprobed
            .iter()
            .map(|window| window.span)
            .chain(idle.excluded.iter().chain(&timeline.left_out).copied());
        let mut explainer = Explainer::new(timeline, roles);
        let looks = idle
            .window
            .clip(timeline.known)
            .without(&Span::union(unseen));
        for (span, part) in looks.into_iter().flat_map(|look| schedule.divide(look)) {
            explainer.for_each_clue(&Gap::new(span, trainer), |(blame, piece)| {
                lessons.note(blame, &piece, part, |exposure| &mut exposure.time);
            });
        }
        explainer = Explainer::new(timeline, roles);
        for &gap in &idle.gaps {
            let spans = gap.span.without(&timeline.left_out).into_iter();
            for (span, part) in spans.flat_map(|span| schedule.divide(span)) {
                explainer.for_each_clue(&Gap { span, ..gap }, |(blame, piece)| {
                    if blame.0 == Cause::TrainerLaunch {
                        let running = (Cause::TrainerCompute, Subject::Code);
                        lessons.note(running, &piece, part, |exposure| {
                            &mut exposure.between_launches
                        });
                    } else {
                        lessons.note(blame, &piece, part, |exposure| &mut exposure.idle);
                    }
                });
            }
        }
        lessons
    }

    fn note(
        &mut self,
        blame: Blame,
        piece: &Piece,
        part: Option<Part>,
        books: fn(&mut Exposure) -> &mut f64,
    ) {
        for activity in self.activities(blame, piece, part) {
            *books(self.exposures.entry(activity).or_default()) += piece.idle_nanos();
        }
    }

    /// From the most general to the most particular.
    fn activities(
        &mut self,
        blame @ (cause, _): Blame,
        piece: &Piece,
        part: Option<Part>,
    ) -> impl Iterator<Item = Activity<'a>> + use<'a> {
        let detail = Some(self.detail(blame, piece));
        let in_part = part.map(|_| (cause, part, None));
        [
            Some((cause, None, None)),
            in_part,
            Some((cause, part, detail)),
        ]
        .into_iter()
        .flatten()
    }

    fn detail(&mut self, (cause, subject): Blame, piece: &Piece) -> &'a str {
        if let Subject::Unexplained(reason) = subject {
            return reason;
        }
        let sample = piece.code.python.filter(|_| cause == Cause::TrainerCompute);
        sample.map_or("", |sample| {
            self.functions.entry(sample.stack).or_insert_with(|| {
                let frames = self.timeline.catalog.python_frames(sample.stack);
                stack_kind::focus(&frames).map_or("", |frame| &frame.function)
            })
        })
    }

    fn expect(&mut self, (blame @ (cause, _), piece): &Clue, part: Option<Part>) -> Exposure {
        if self.exposures.is_empty() {
            return Exposure::default();
        }
        let at_first_sight = Exposure {
            idle: if rank(*cause) == 0 { 1.0 } else { 0.0 },
            ..Exposure::default()
        };
        self.activities(*blame, piece, part)
            .fold(at_first_sight, |usual, activity| {
                self.exposures
                    .get(&activity)
                    .map_or(usual, |seen| seen.shares(usual))
            })
    }

    /// The share of each piece that was idle, so that they add up to what NVML measured.
    fn share_out(&mut self, window: Window, pieces: &[(&Clue, Option<Part>)]) -> Vec<Exposure> {
        let expected: Vec<_> = pieces
            .iter()
            .map(|&(clue, part)| self.expect(clue, part))
            .collect();
        let pieces: Vec<_> = pieces.iter().map(|&(clue, _)| clue).collect();
        let mut given = vec![Exposure::default(); pieces.len()];
        let mut left = (1.0 - window.busy) * window.span.len() as f64;
        let rounds = [
            (0, Some(1.0)),
            (2, Some(1.0)),
            (1, Some(MOST_STRETCH)),
            (0, None),
            (1, None),
            (2, None),
        ];
        for (turn, stretch) in rounds {
            let asked = |index: usize, given: Exposure| match (stretch, expected[index]) {
                _ if rank(pieces[index].0.0) != turn => [0.0; 2],
                (
                    Some(stretch),
                    Exposure {
                        idle,
                        between_launches,
                        ..
                    },
                ) => [idle, between_launches]
                    .map(|share| share * f64::min(stretch, 1.0 / (idle + between_launches))),
                (None, _) => [(1.0 - given.idle - given.between_launches).max(0.0), 0.0],
            };
            let nanos = |(index, &given): (usize, &Exposure)| {
                asked(index, given).iter().sum::<f64>() * pieces[index].1.idle_nanos()
            };
            let wanted: f64 = given.iter().enumerate().map(nanos).sum();
            let granted = (left / wanted.max(1.0)).clamp(0.0, 1.0);
            left -= granted * wanted;
            for (index, given) in given.iter_mut().enumerate() {
                let [idle, between_launches] = asked(index, *given);
                given.idle += granted * idle;
                given.between_launches += granted * between_launches;
            }
        }
        given
    }
}

fn rank(cause: Cause) -> u8 {
    match cause {
        Cause::TrainerCompute => 1,
        Cause::Unknown => 2,
        _ => 0,
    }
}

/// Neighbouring stretches of the trainer's time, which were either all mostly idle or all mostly not.
struct Run {
    span: Span,
    blamed: Blamed,
    is_one_gap: bool,
    part: Option<Part>,
}

/// Tells `found` of each stretch within `span`, what it is blamed on, and whether it was one gap.
pub fn explain_unprobed(
    scene: Scene,
    idle: &Idle,
    schedule: &Schedule,
    trainer: ThreadId,
    span: Span,
    mut found: impl FnMut(Span, Blamed, bool),
) {
    let windows = &idle.unprobed[span.overlapping(&idle.unprobed, |window| window.span)];
    if windows.is_empty() {
        return;
    }
    let Scene { timeline, roles } = scene;
    let mut lessons = Lessons::learn(scene, idle, schedule, trainer);
    let mut explainer = Explainer::new(timeline, roles);
    let mut finish = |run: Run| {
        let idle = idle_nanos(&run.blamed) as Nanos;
        let start = if run.is_one_gap {
            run.span.end - idle
        } else {
            run.span.start
        };
        if idle > 0 {
            found(
                Span::new(start, run.span.end).clip(run.span),
                run.blamed,
                run.is_one_gap,
            );
        }
    };
    let mut open: Option<Run> = None;
    for window in windows {
        let window = Window {
            span: window.span.clip(span),
            ..*window
        };
        let explain = |(span, part)| (span, part, explainer.explain(&Gap::new(span, trainer)));
        let stretches: Vec<_> = stretches(timeline, trainer, window)
            .into_iter()
            .flat_map(|span| schedule.divide(span))
            .map(explain)
            .collect();
        let pieces: Vec<_> = stretches
            .iter()
            .flat_map(|(_, part, pieces)| pieces.iter().map(|clue| (clue, *part)))
            .collect();
        let mut shares = lessons.share_out(window, &pieces).into_iter();
        for (span, part, pieces) in stretches {
            let blamed = charge(pieces, &mut shares);
            let is_one_gap = !timeline.start.sampled && is_one_gap(span, &blamed);
            match &mut open {
                Some(run)
                    if run.is_one_gap == is_one_gap
                        && run.span.end == span.start
                        && (is_one_gap || span.start > window.span.start && run.part == part) =>
                {
                    run.span.end = span.end;
                    run.blamed.extend(blamed);
                }
                _ => open
                    .replace(Run {
                        span,
                        blamed,
                        is_one_gap,
                        part,
                    })
                    .into_iter()
                    .for_each(&mut finish),
            }
        }
    }
    open.into_iter().for_each(finish);
}

/// Running that leaves the GPU partly idle is more likely many small gaps.
fn is_one_gap(span: Span, blamed: &Blamed) -> bool {
    let towards = |((cause, _), piece): &Clue| match cause {
        Cause::TrainerLaunch => 0.0,
        Cause::TrainerCompute => piece.idle_nanos() / 0.9,
        _ => piece.idle_nanos() / 0.5,
    };
    blamed.iter().map(towards).sum::<f64>() >= span.len() as f64
}

fn idle_nanos(blamed: &Blamed) -> f64 {
    blamed.iter().map(|(_, piece)| piece.idle_nanos()).sum()
}

/// Tiles the window, keeping each long wait or run of the trainer's apart.
fn stretches(timeline: &Timeline, trainer: ThreadId, window: Window) -> Vec<Span> {
    if window.busy >= 1.0 {
        return Vec::new();
    }
    let segments = timeline.threads[trainer].segments_in(window.span).iter();
    let long =
        segments.filter(|segment| segment.span.len() >= 5 * MILLISECOND && !timeline.start.sampled);
    let mut stretches: Vec<_> = long.map(|segment| segment.span.clip(window.span)).collect();
    stretches.extend(window.span.without(&stretches));
    stretches.sort_unstable();
    stretches
}

fn charge(pieces: Blamed, shares: &mut impl Iterator<Item = Exposure>) -> Blamed {
    let parts = pieces
        .into_iter()
        .zip(shares)
        .flat_map(|((blame, piece), given)| {
            let launching = (Cause::TrainerLaunch, Subject::Launches);
            [(blame, given.idle), (launching, given.between_launches)].map(|(blame, share)| {
                (share > 0.0).then(|| {
                    (
                        blame,
                        Piece {
                            weight: piece.weight * share,
                            ..piece.clone()
                        },
                    )
                })
            })
        });
    parts.flatten().collect()
}
