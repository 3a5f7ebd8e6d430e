//! The Python functions for which a device waited more or less than before.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::analysis::findings::{Function, GpuReport};

/// A side is absent where its report does not list the function, which then cost little or nothing.
#[derive(Serialize)]
pub struct FunctionChange {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub before: Option<f64>,
    pub after: Option<f64>,
}

impl FunctionChange {
    pub fn growth(&self) -> f64 {
        self.after.unwrap_or(0.0) - self.before.unwrap_or(0.0)
    }
}

/// Most grown first. Each run's idle seconds are multiplied by its factor.
pub fn compare(base: (&GpuReport, f64), new: (&GpuReport, f64)) -> Vec<FunctionChange> {
    let mut changes = BTreeMap::new();
    for ((gpu, factor), is_new) in [(new, true), (base, false)] {
        let evidence = gpu.causes.iter().flat_map(|cause| &cause.evidence);
        for Function {
            function,
            file,
            line,
            seconds,
            ..
        } in evidence.flat_map(|each| &each.functions)
        {
            // An edit moves lines, and a checkout may be in another folder.
            let change = changes
                .entry((function, Path::new(file).file_name()))
                .or_insert_with(|| FunctionChange {
                    function: function.clone(),
                    file: file.clone(),
                    line: *line,
                    before: None,
                    after: None,
                });
            let side = if is_new {
                &mut change.after
            } else {
                &mut change.before
            };
            *side.get_or_insert(0.0) += seconds * factor;
        }
    }
    let mut changes: Vec<_> = changes.into_values().collect();
    changes.sort_by(|a, b| b.growth().total_cmp(&a.growth()));
    changes
}
