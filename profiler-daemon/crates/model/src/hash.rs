//! The hash that stands for a frame, a stack or a program.
//!
//! A process chooses the names that go into these. If it could compute the hash, it could choose
//! names that collide with those of another process, whose samples would then get the wrong names.
//! So the hash is SipHash under a random key, which is new in each run of the profiler.

use std::{
    hash::{BuildHasher, DefaultHasher, RandomState},
    sync::LazyLock,
};

static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub fn keyed_hasher() -> DefaultHasher {
    KEY.build_hasher()
}

pub fn keyed_hash(value: impl std::hash::Hash) -> u64 {
    KEY.hash_one(value)
}
