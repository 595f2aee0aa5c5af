//! Internal to hame: the executor, the gate, the tools and the store.
