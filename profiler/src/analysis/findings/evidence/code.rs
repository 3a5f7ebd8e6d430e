//! Ranks the Python functions and native symbols in which blamed time was spent.

use std::collections::BTreeMap;

use super::facts::{Function, Location, Native, short};
use super::ranking::{MOST_LISTED, largest_first};
use crate::analysis::aggregate::Item;
use crate::analysis::critical_path::Awaited;
use crate::analysis::frameworks;
use crate::recording::PythonFrame;
use crate::timeline::Catalog;

const DEEPEST_SHOWN: usize = 12;

pub fn functions(item: &Item, catalog: &Catalog) -> Vec<Function> {
    let mut by_function: BTreeMap<(&str, &str), Function> = BTreeMap::new();
    // Each function is shown with its costliest stack, which comes first.
    for (&stack, seconds) in largest_first(&item.seconds_by_stack) {
        let frames = catalog.python_frames(stack);
        let Some(frame) = frameworks::users_frame(&frames) else {
            continue;
        };
        let entry = by_function.entry((&frame.function, &frame.file));
        let function = entry.or_insert_with(|| Function {
            function: frame.function.clone(),
            file: frame.file.clone(),
            line: frame.line,
            seconds: 0.0,
            stack: frames
                .iter()
                .take(DEEPEST_SHOWN)
                .map(|frame| location(frame))
                .collect(),
        });
        function.seconds += seconds;
    }
    let mut functions: Vec<_> = by_function.into_values().collect();
    functions.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    functions.truncate(MOST_LISTED);
    functions
}

/// How and where the trainer waited for most of an item's time.
pub fn trainers_wait(item: &Item, catalog: &Catalog) -> Option<(Awaited, Location)> {
    let mut by_line: BTreeMap<(Awaited, Location), f64> = BTreeMap::new();
    for (&(on, stack), seconds) in &item.seconds_by_wait {
        if let Some(frame) = frameworks::calling_frame(&catalog.python_frames(stack)) {
            *by_line.entry((on, Location::of(frame))).or_default() += seconds;
        }
    }
    let (largest, seconds) = largest_first(&by_line).next()?;
    (seconds >= item.seconds / 4.0).then(|| largest.clone())
}

pub fn location(frame: &PythonFrame) -> String {
    short(&frame.function, &frame.file, frame.line)
}

pub fn native(item: &Item, catalog: &Catalog) -> Vec<Native> {
    let mut by_name: BTreeMap<(&str, &str), f64> = BTreeMap::new();
    for (id, seconds) in &item.seconds_by_symbol {
        if let Some(symbol) = catalog.symbols.get(id) {
            *by_name.entry((&symbol.library, &symbol.name)).or_default() += seconds;
        }
    }
    let named = largest_first(&by_name).map(|(&(library, name), seconds)| Native {
        library: library.to_owned(),
        symbol: (!name.is_empty()).then(|| name.to_owned()),
        seconds,
    });
    named.take(MOST_LISTED).collect()
}

/// The function, and the native code where that is more than the interpreter.
pub fn headline(
    functions: &[Function],
    native: &[Native],
    item: &Item,
    catalog: &Catalog,
) -> Option<String> {
    let mut by_library: BTreeMap<&str, f64> = BTreeMap::new();
    for (id, seconds) in &item.seconds_by_symbol {
        let library = catalog.symbols.get(id).map_or("", |symbol| &symbol.library);
        *by_library.entry(library).or_default() += seconds;
    }
    let largest = largest_first(&by_library)
        .next()
        .filter(|&(name, seconds)| {
            seconds > item.seconds / 3.0 && !name.is_empty() && !name.contains("python3")
        });
    let Some((&library, seconds)) = largest else {
        return functions.first().map(Function::location);
    };
    let Some(function) = functions.first() else {
        let hottest = native.iter().find(|each| each.library == library);
        let symbol = hottest.and_then(|each| each.symbol.as_ref());
        return Some(symbol.map_or(library.to_owned(), |name| format!("{name} in {library}")));
    };
    // The two are sampled at different moments, so only their totals can show that they overlap.
    let least_overlap = function.seconds + seconds - item.seconds;
    let is_within = least_overlap > function.seconds / 3.0;
    let link = if is_within { "in" } else { "and code in" };
    Some(format!("{} {link} {library}", function.location()))
}
