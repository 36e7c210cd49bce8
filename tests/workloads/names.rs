//! Spends a second in a generic method.

use std::{hint::black_box, time::Instant};

struct Cart<T>(T);

impl<T> Cart<T> {
    #[inline(never)]
    fn total(&self) {
        let began = Instant::now();
        while began.elapsed().as_secs() < 1 {
            (0..100_000).for_each(|step| _ = black_box((step, &self.0)));
        }
    }
}

fn main() {
    Cart([0_u8; 4]).total();
    black_box(());
}
