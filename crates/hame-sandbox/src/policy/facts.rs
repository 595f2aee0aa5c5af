//! What the sandbox did to a command, kept until a result can carry it.

use std::sync::{Arc, Mutex, PoisonError};

/// A scan of many hosts must not flood the model.
const MOST_FACTS: usize = 20;

#[derive(Clone, Default)]
pub(crate) struct Facts(Arc<Mutex<Vec<String>>>);

impl Facts {
    pub fn add(&self, fact: impl Into<String>) {
        let (fact, mut facts) = (fact.into(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if facts.len() < MOST_FACTS && !facts.contains(&fact) {
            facts.push(fact);
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
