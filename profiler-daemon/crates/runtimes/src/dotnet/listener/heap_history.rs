//! The sizes of the generations before and after a collection.

use crate::dotnet::bytes::Bytes;

/// The generations 0 to 2, the large objects and the pinned ones.
const GENERATIONS: usize = 5;
/// Those in which new objects are made.
const ALLOCATED_IN: [usize; 3] = [0, 3, 4];

/// In bytes, by generation, over all heaps.
pub type Sizes = [u64; GENERATIONS];

/// What the histories of a collection's heaps add up to.
#[derive(Default)]
pub struct History {
    pub before: Sizes,
    free_before: Sizes,
    after: Sizes,
    pub free_after: Sizes,
    pub mechanisms: u32,
    heaps: u32,
    heaps_added: u32,
}

impl History {
    /// From the event that comes before those of the heaps.
    pub fn begin(payload: Bytes<'_>) -> Option<Self> {
        let [heaps, mechanisms] = [8, 24].map(|at| Bytes(payload.0.get(at..)?).u32());
        Some(Self { heaps: heaps?, mechanisms: mechanisms?, ..Self::default() })
    }

    pub fn is_whole(&self) -> bool {
        self.heaps > 0 && self.heaps_added >= self.heaps
    }

    /// The bytes allocated since the collection before, which left `survivors`. Unless `is_latest`, this
    /// is a background collection, and younger ones that ran meanwhile have counted them.
    pub fn allocated(&self, survivors: &mut Option<Sizes>, is_latest: bool) -> u64 {
        let objects = |sizes: Sizes, free: Sizes| -> Sizes {
            std::array::from_fn(|index| sizes[index].saturating_sub(free[index]))
        };
        let before = objects(self.before, self.free_before);
        let mut after = objects(self.after, self.free_after);
        let earlier = survivors.unwrap_or([0, 0, 0, before[3], before[4]]);
        if !is_latest {
            after[0] = earlier[0];
        }
        *survivors = Some(after);
        // A generation grows during a collection only if that is in the background.
        let new = ALLOCATED_IN.map(|index| {
            let meanwhile = self.after[index].saturating_sub(self.before[index]);
            before[index].saturating_sub(earlier[index]).saturating_add(meanwhile)
        });
        if is_latest { new.into_iter().fold(0, u64::saturating_add) } else { 0 }
    }

    pub fn add(&mut self, mut payload: Bytes<'_>) -> Option<()> {
        self.heaps_added = self.heaps_added.saturating_add(1);
        let _plan_and_reasons = payload.take(82)?;
        for index in 0..(payload.u32()? as usize).min(GENERATIONS) {
            let row: Vec<_> = (0..10).map(|_| payload.u64()).collect::<Option<_>>()?;
            for (sizes, value) in [
                (&mut self.before, row[0]),
                (&mut self.free_before, row[1].saturating_add(row[2])),
                (&mut self.after, row[3]),
                (&mut self.free_after, row[4].saturating_add(row[5])),
            ] {
                sizes[index] = sizes[index].saturating_add(value);
            }
        }
        Some(())
    }
}
