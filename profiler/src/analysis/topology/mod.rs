//! Stage 2, from a [`Timeline`] to a [`Topology`]: which threads are trainers, loaders and relays, of
//! which job, on which GPU, and under which limits.

mod fetches;
mod limits;
mod loaders;
mod placement;
mod polling;
mod roles;
mod syncs;
mod threads;
mod trainers;

pub use fetches::Fetching;
pub use limits::{Limits, cpus_of};
pub use placement::Placement;
pub use roles::{Role, Roles};
pub use syncs::Syncs;

use crate::timeline::Timeline;

pub struct Topology<'a> {
    pub timeline: &'a Timeline<'a>,
    pub roles: Roles,
    pub syncs: Syncs,
    pub placements: Vec<Placement<'a>>,
    pub warnings: Vec<String>,
}

/// One device, with the processes that use it.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub topology: &'a Topology<'a>,
    pub placement: &'a Placement<'a>,
}

impl<'a> Topology<'a> {
    /// Within one job, a trainer that follows another is its restart. On a whole node it is another job.
    pub fn of(timeline: &'a Timeline<'a>, is_one_job: bool) -> Self {
        let mut warnings = Vec::new();
        let mut placements = placement::place(timeline, &mut warnings);
        if !is_one_job {
            placements = placements
                .iter()
                .flat_map(|each| each.by_job(timeline))
                .collect();
        }
        let mut roles = Roles::new(timeline, &placements);
        roles.add_loaders(timeline, loaders::find(timeline, &roles));
        Self {
            timeline,
            roles,
            syncs: Syncs::of(timeline),
            placements,
            warnings,
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = Placed<'_>> {
        self.placements.iter().map(|placement| Placed {
            topology: self,
            placement,
        })
    }
}
