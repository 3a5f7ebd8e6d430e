//! Holds the program to its order: a layer uses only those before it, and no two files use each other.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use crate::modules::{Graph, Module};

/// First to last, within the module named first.
const ORDERS: [(&str, &[&str]); 2] = [
    (
        "crate",
        &[
            "units",
            "recording",
            "trace",
            "timeline",
            "analysis",
            "report",
            "compare",
            "output",
            "capture",
            "demo",
            "watch",
            "cli",
        ],
    ),
    (
        "crate::analysis",
        &[
            "frameworks",
            "topology",
            "steps",
            "idle",
            "critical_path",
            "classify",
            "aggregate",
            "findings",
        ],
    ),
];

pub fn check() -> Result<()> {
    let graph = crate::modules::read(&crate::workspace().join("profiler/src"))?;
    let faults: Vec<_> = out_of_order(&graph).chain(cycles(&graph)).collect();
    ensure!(
        faults.is_empty(),
        "see the order of layers in ARCHITECTURE.md:\n{}",
        faults.join("\n")
    );
    Ok(())
}

fn out_of_order(graph: &Graph) -> impl Iterator<Item = String> {
    let uses = graph
        .iter()
        .flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
    uses.flat_map(|(user, used)| {
        ORDERS.into_iter().filter_map(move |(parent, order)| {
            let [from, to] = [user, used].map(|module| {
                let inside = module.strip_prefix(parent)?.split("::").nth(1)?;
                Some(order.iter().position(|&layer| layer == inside))
            });
            match (from?, to?) {
                (Some(from), Some(to)) if from >= to => None,
                (Some(_), Some(_)) => Some(format!("{user} uses {used}, which comes after it")),
                _ => Some(format!(
                    "{user} uses {used}, and one has no place in the order"
                )),
            }
        })
    })
}

/// Among files, and among the folders and files of each folder.
fn cycles(graph: &Graph) -> impl Iterator<Item = String> {
    let mut siblings = Graph::new();
    for (user, used) in graph {
        for used in used {
            let pairs = user.split("::").zip(used.split("::"));
            let depth = pairs.take_while(|(a, b)| a == b).count() + 1;
            let [user, used] = [user, used].map(|module| {
                let names: Vec<_> = module.split("::").take(depth).collect();
                names.join("::")
            });
            siblings.entry(user).or_default().insert(used);
        }
    }
    let mut found = BTreeSet::new();
    for graph in [graph, &siblings] {
        let mut finished = BTreeSet::new();
        for start in graph.keys() {
            search(graph, start, &mut Vec::new(), &mut finished, &mut found);
        }
    }
    found.into_iter()
}

fn search<'a>(
    graph: &'a Graph,
    module: &'a Module,
    path: &mut Vec<&'a str>,
    finished: &mut BTreeSet<&'a Module>,
    cycles: &mut BTreeSet<String>,
) {
    if let Some(start) = path.iter().position(|each| each == module) {
        cycles.insert(format!("a cycle: {} → {module}", path[start..].join(" → ")));
    } else if finished.insert(module) {
        path.push(module);
        for used in graph.get(module).into_iter().flatten() {
            search(graph, used, path, finished, cycles);
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults_in(files: &[(&str, &str)]) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let graph = crate::modules::read(folder.path()).unwrap();
        out_of_order(&graph).chain(cycles(&graph)).collect()
    }

    #[test]
    fn a_backward_use_is_found_however_it_is_spelt() {
        for (text, faults) in [
            ("pub struct Unit;", 0),
            ("use crate::cli::Flag;", 1),
            ("use super::{cli::{self as later}};", 1),
            ("fn f() { crate::cli::parse(); }", 1),
            ("fn f() { println!(\"{}\", crate::cli::parse()); }", 1),
        ] {
            let found = faults_in(&[
                ("lib.rs", "mod cli; mod units;"),
                ("cli.rs", "pub struct Flag; pub fn parse() {}"),
                ("units.rs", text),
            ]);
            assert_eq!(found.len(), faults, "{text}: {found:?}");
        }
    }

    #[test]
    fn a_cycle_is_found_through_a_re_export() {
        let found = faults_in(&[
            ("lib.rs", "mod cli;"),
            ("cli/mod.rs", "mod a; mod b; pub use a::*; pub use b::B;"),
            ("cli/a.rs", "use super::B; pub struct A;"),
            ("cli/b.rs", "use super::A; pub struct B;"),
        ]);
        assert_eq!(
            found,
            ["a cycle: crate::cli::a → crate::cli::b → crate::cli::a"]
        );
    }
}
