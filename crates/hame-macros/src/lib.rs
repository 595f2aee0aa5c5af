//! Internal to hame: the tool attribute.
