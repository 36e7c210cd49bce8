//! Faults that the daemon must survive.
