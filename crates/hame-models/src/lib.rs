//! Internal to hame: the model trait and the providers.
