//! Internal to hame: confinement, the network proxy and file access.
