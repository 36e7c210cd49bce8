//! A target for `cargo xtask fuzz`. No input may make it panic, hang or take much memory.

use super::native;

/// An answer in the Native format.
pub fn answer(mut bytes: &[u8]) {
    let len = bytes.len();
    while let Ok(Some((rows, [first, second]))) = native::read(&mut bytes) {
        assert!(
            (0..rows.min(len)).all(|row| first.numbers(row).len() + second.texts(row).len() <= len)
        );
    }
}
