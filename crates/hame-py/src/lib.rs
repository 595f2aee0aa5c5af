//! Internal to hame: the native part of the Python package.
