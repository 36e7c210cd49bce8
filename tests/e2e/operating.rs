//! The config file, metrics and packages.
