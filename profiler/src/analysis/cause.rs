//! The things that a GPU can wait for. Their names are a promise to scripts.

macro_rules! causes {
    ($($variant:ident, $name:literal, $headline:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
        pub enum Cause {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Cause {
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
    PipelinePreprocess, "pipeline.preprocess", "starved by preprocessing";
    PipelineHandoff, "pipeline.handoff", "starved by the hand-off of batches";
    PipelineWait, "pipeline.wait", "starved by a wait in the loader";
    CpuContention, "cpu.contention", "starved by a shortage of CPUs";
    TrainerCompute, "trainer.compute", "held up by the trainer's own code";
    TrainerLaunch, "trainer.launch", "held up by launch overhead";
    TrainerTransfer, "trainer.transfer", "held up by copies to or from the GPU";
    TrainerGil, "trainer.gil", "held up by Python's interpreter lock";
    TrainerWait, "trainer.wait", "held up by a wait in the trainer";
    Unknown, "unknown", "cause unknown";
}
