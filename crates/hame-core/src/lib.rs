//! Internal to hame: the state machine and the permission rules.
