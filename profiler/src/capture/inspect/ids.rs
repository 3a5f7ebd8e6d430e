//! The ids that were given to stacks, frames or addresses, and that are still in use.

use std::collections::HashMap;
use std::hash::Hash;

/// An id that is not asked for between two calls of [`Self::age`] is forgotten.
pub struct Ids<K> {
    fresh: HashMap<K, u32>,
    stale: HashMap<K, u32>,
    /// It ages by itself once it has this many fresh ones.
    most: usize,
}

impl<K: Hash + Eq> Ids<K> {
    pub fn ageing_at(most: usize) -> Self {
        Self {
            fresh: HashMap::new(),
            stale: HashMap::new(),
            most,
        }
    }

    pub fn age(&mut self) {
        self.stale = std::mem::take(&mut self.fresh);
    }

    pub fn get(&mut self, key: &K) -> Option<u32> {
        if let Some(&id) = self.fresh.get(key) {
            return Some(id);
        }
        let (key, id) = self.stale.remove_entry(key)?;
        self.insert(key, id);
        Some(id)
    }

    pub fn get_or_define(&mut self, key: K, define: impl FnOnce(&K) -> u32) -> u32 {
        self.get(&key).unwrap_or_else(|| {
            let id = define(&key);
            self.insert(key, id);
            id
        })
    }

    pub fn insert(&mut self, key: K, id: u32) {
        if self.fresh.len() >= self.most {
            self.age();
        }
        self.fresh.insert(key, id);
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&K) -> bool) {
        for ids in [&mut self.fresh, &mut self.stale] {
            ids.retain(|key, _| is_wanted(key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_lasts_for_as_long_as_it_is_used() {
        let mut ids = Ids::ageing_at(10);
        ids.insert("hot", 1);
        ids.insert("cold", 2);
        for _ in 0..2 {
            ids.age();
            assert_eq!(ids.get_or_define("hot", |_| 3), 1);
        }
        assert_eq!(ids.get_or_define("cold", |_| 4), 4);
    }

    #[test]
    fn a_flood_of_keys_pushes_out_only_those_that_are_not_used() {
        let mut ids = Ids::ageing_at(10);
        for key in 0..1000 {
            ids.insert(key, key);
            assert_eq!(ids.get(&0), Some(0));
        }
        assert!(ids.fresh.len() + ids.stale.len() <= 20);
    }
}
