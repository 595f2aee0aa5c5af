//! The hame command.
