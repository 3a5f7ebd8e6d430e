//! All that is kept of one part of a recording, or of all the parts so far.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::account::{Account, Device, Scene};
use super::evidence::Describer;
use super::picture::{Grain, Sketch};
use super::placement::{self, Placement};
use super::roles::Roles;
use super::tally::add_up;
use super::usage::Usage;
use super::{hang, measure, ranks, restarts};
use crate::recording::{Call, MarkKind};
use crate::timeline::{Nanos, Span, Timeline, time};

const MOST_RANGE_NAMES: usize = 10;

/// What is wanted beside the causes.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub forecasts: bool,
    pub picture: Option<Grain>,
    /// The time between two trainers is a restart within one job, but nobody's on a whole node.
    pub restarts: bool,
}

#[derive(Default)]
pub struct Digest {
    pub accounts: BTreeMap<Device, Account>,
    /// Since each device's last work.
    pauses: BTreeMap<Device, Account>,
    /// By UUID.
    pub usages: BTreeMap<String, Usage>,
    pub checkpoints: Vec<Nanos>,
    /// By symbol.
    pub probe_hits: BTreeMap<u32, u64>,
    pub shed: Nanos,
    /// Some names of the user's own ranges.
    pub ranges: BTreeSet<String>,
    pub marks_rested: bool,
    pub warnings: Vec<String>,
    pub sketch: Sketch,
}

impl Digest {
    pub fn of(timeline: &Timeline, wanted: Wanted) -> (Self, Roles) {
        let mut digest = Self::default();
        let mut placements = placement::place(timeline, &mut digest.warnings);
        if !wanted.restarts {
            let spells = placements.iter().flat_map(|each| each.spells(timeline));
            placements = spells.collect();
        }
        let roles = Roles::new(timeline, &placements);
        let scene = Scene {
            timeline,
            roles: &roles,
        };
        digest.add_accounts(scene, &placements, wanted);
        let all = digest.accounts.values().chain(digest.pauses.values());
        digest.checkpoints = restarts::checkpoints(scene, all);
        digest.usages = timeline
            .gpus
            .iter()
            .map(|gpu| (gpu.uuid.clone(), Usage::of(gpu, timeline)))
            .collect();
        let calls = timeline.records.cuda_calls.iter();
        let calls = calls
            .filter(|call| call.call() != Call::Return && timeline.focus.contains(time(call.time)));
        add_up(&mut digest.probe_hits, calls.map(|call| (call.symbol, 1)));
        let shed = timeline
            .threads
            .ids()
            .flat_map(|id| &timeline.threads[id].shed);
        digest.shed = shed.fold(0, |sum, span| {
            sum.saturating_add(span.clip(timeline.focus).len())
        });
        for mark in &timeline.records.marks {
            digest.marks_rested |= mark.kind() == MarkKind::RangesRest;
            let is_users =
                mark.kind() == MarkKind::Range && !mark.is_fetch() && !mark.is_optimizers();
            if is_users && digest.ranges.len() < MOST_RANGE_NAMES {
                digest.ranges.insert(mark.name.clone());
            }
        }
        if let Some(grain) = wanted.picture {
            digest.sketch = Sketch::of(timeline, grain);
        }
        (digest, roles)
    }

    fn add_accounts(&mut self, scene: Scene, placements: &[Placement], wanted: Wanted) {
        let (mut accounts, mut steps): (Vec<Account>, Vec<Vec<Span>>) = Default::default();
        for placement in placements {
            let Some(work) = measure::measure(scene.timeline, scene.roles, placement) else {
                continue;
            };
            let account_of = |measured| Account::new(scene, placement, measured, wanted.forecasts);
            let pause = measure::measure_pause(scene.timeline, placement, &work)
                .filter(|_| wanted.restarts);
            self.pauses.extend(
                pause
                    .as_ref()
                    .and_then(account_of)
                    .map(|pause| (pause.device.clone(), pause)),
            );
            if let Some(account) = account_of(&work) {
                accounts.push(account);
                steps.push(work.schedule.spans());
            }
        }
        if accounts.len() > 1 {
            let in_brief = |account: &Account| {
                account.report(
                    &Describer {
                        is_brief: true,
                        ..account.describer(scene)
                    },
                    None,
                    0,
                )
            };
            let gpus: Vec<_> = accounts.iter().map(in_brief).collect();
            ranks::find_spinning_within_node(&mut accounts, &steps, &gpus);
        }
        for mut account in accounts {
            if wanted.picture.is_none() {
                account
                    .ledger
                    .0
                    .iter_mut()
                    .for_each(|entry| entry.clue = None);
            }
            append(&mut self.accounts, account, wanted);
        }
    }

    /// Call it once all the parts are merged.
    pub fn find_hangs(&mut self, scene: Scene) {
        for (device, account) in &mut self.accounts {
            hang::judge(scene, account, self.pauses.remove(device));
        }
    }

    pub fn merge(&mut self, later: Self, wanted: Wanted) {
        for (device, account) in later.accounts {
            for next in self.pauses.remove(&device).into_iter().chain([account]) {
                append(&mut self.accounts, next, wanted);
            }
        }
        for pause in later.pauses.into_values() {
            append(&mut self.pauses, pause, wanted);
        }
        for (uuid, usage) in later.usages {
            self.usages.entry(uuid).or_default().merge(usage);
        }
        self.checkpoints.extend(later.checkpoints);
        add_up(&mut self.probe_hits, later.probe_hits);
        self.shed = self.shed.saturating_add(later.shed);
        self.marks_rested |= later.marks_rested;
        let room = MOST_RANGE_NAMES.saturating_sub(self.ranges.len());
        self.ranges.extend(later.ranges.into_iter().take(room));
        for warning in later.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.sketch.merge(later.sketch, wanted.picture);
    }
}

fn append(accounts: &mut BTreeMap<Device, Account>, later: Account, wanted: Wanted) {
    match accounts.entry(later.device.clone()) {
        Entry::Vacant(new) => drop(new.insert(later)),
        Entry::Occupied(known) => {
            let account = known.into_mut();
            account.merge(later);
            if wanted.picture != Some(Grain::Exact) {
                account.ledger.coarsen(account.window);
            }
        }
    }
}
