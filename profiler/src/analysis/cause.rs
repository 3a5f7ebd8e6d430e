//! The things that a GPU can wait for. Their names are a promise to scripts.

macro_rules! causes {
    ($($variant:ident, $name:literal, $headline:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub enum Cause {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Cause {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// How the report's first line ends when this is the verdict.
            pub fn headline(self) -> &'static str {
                match self {
                    $(Self::$variant => $headline,)*
                }
            }
        }
    };
}

causes! {
    StorageDisk, "storage.disk", "starved by a disk";
    StorageNetwork, "storage.network", "starved by network storage";
    StorageFuse, "storage.fuse", "starved by a FUSE mount";
    StorageObject, "storage.object", "starved by a remote data source";
    StorageCache, "storage.cache", "starved by reads from the page cache";
    PipelinePreprocess, "pipeline.preprocess", "starved by preprocessing";
    PipelineHandoff, "pipeline.handoff", "starved by the hand-off of batches";
    PipelineRestart, "pipeline.restart", "starved by restarting workers";
    PipelineWait, "pipeline.wait", "starved by a wait in the loader";
    CpuContention, "cpu.contention", "starved by a shortage of CPUs";
    CpuAffinity, "cpu.affinity", "starved by a narrow CPU mask";
    CpuQuota, "cpu.quota", "starved by a CPU limit";
    CpuMemory, "cpu.memory", "starved by a shortage of memory";
    TrainerCompute, "trainer.compute", "held up by the trainer's own code";
    TrainerLaunch, "trainer.launch", "held up by launch overhead";
    TrainerTransfer, "trainer.transfer", "held up by copies to or from the GPU";
    TrainerGil, "trainer.gil", "held up by Python's interpreter lock";
    TrainerGc, "trainer.gc", "held up by garbage collection";
    TrainerCheckpoint, "trainer.checkpoint", "held up by checkpoints";
    TrainerWait, "trainer.wait", "held up by a wait in the trainer";
    PeerWait, "peer.wait", "held up by another rank";
    DemandWait, "demand.wait", "waiting for requests";
    Unknown, "unknown", "cause unknown";
}

impl Cause {
    /// The part of the name before the dot.
    pub fn family(self) -> &'static str {
        self.name().split('.').next().unwrap_or_default()
    }

    /// The headline when only the family is sure.
    pub fn family_headline(self) -> &'static str {
        match self.family() {
            "storage" => "starved by storage",
            "pipeline" => "starved by the data pipeline",
            "cpu" => "starved by the host's CPUs or memory",
            "trainer" => "held up by the trainer",
            _ => self.headline(),
        }
    }

    /// Whether it is work for each batch, which more workers could share.
    pub fn yields_to_workers(self) -> bool {
        matches!(self, Self::PipelinePreprocess | Self::PipelineWait)
            || self.name().starts_with("storage.")
    }
}
