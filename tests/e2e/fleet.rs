//! Shipping to ClickHouse, and queries over it.
