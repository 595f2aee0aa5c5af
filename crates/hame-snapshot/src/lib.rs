//! Internal to hame: workspace snapshots.
