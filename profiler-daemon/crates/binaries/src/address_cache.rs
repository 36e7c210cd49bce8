//! What a binary remembers of each address. Between two drains this table falls out of the processor's
//! caches. So it is kept small, and the entries of a whole stack can be prefetched at once.

use std::{cell::Cell, hash::BuildHasher, sync::Arc};

use foldhash::{HashMap, fast::RandomState};
use model::Frame;

use crate::{arch, unwind::Rule};

/// A table with no more slots than this is fetched within a few stacks anyway.
const SMALL: usize = 512;
const FEWEST_SLOTS: usize = 16;

/// A frame, its location, and a source of a few lines.
const BYTES_PER_ADDRESS: usize = 320;

/// All that a walk needs of one address, from one look-up.
#[derive(Clone)]
pub struct AddressInfo {
    /// `None` if the tables have none.
    pub rule: Option<Rule>,
    pub frame: Arc<Frame>,
}

#[derive(Clone, Default)]
struct Slot {
    address: u64,
    rule: u32,
    /// Since the last `forget_unused`.
    is_used: Cell<bool>,
    /// `None` in an empty slot.
    frame: Option<Arc<Frame>>,
}

pub struct AddressCache {
    /// Open addressing. The length is a power of two, and at least a quarter are empty.
    slots: Vec<Slot>,
    len: usize,
    hasher: RandomState,
    rules: Vec<Option<Rule>>,
    rule_numbers: HashMap<Option<Rule>, u32>,
    /// By the address at which each starts. The frames of its addresses share its name.
    functions: HashMap<u64, Frame>,
    frame_bytes: usize,
}

impl Default for AddressCache {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default(); FEWEST_SLOTS],
            len: 0,
            hasher: RandomState::default(),
            rules: vec![],
            rule_numbers: HashMap::default(),
            functions: HashMap::default(),
            frame_bytes: 0,
        }
    }
}

impl AddressCache {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
            + 3 * size_of_val(&self.rules[..])
            + self.frame_bytes
            + self.len * BYTES_PER_ADDRESS
    }

    pub fn is_worth_prefetching(&self) -> bool {
        self.slots.len() > SMALL
    }

    #[inline]
    pub fn get(&self, address: u64) -> Option<AddressInfo> {
        let slot = &self.slots[self.index(address)];
        slot.is_used.set(true);
        Some(AddressInfo { frame: slot.frame.clone()?, rule: self.rules[slot.rule as usize] })
    }

    /// A walk needs each entry to find the next, and so would wait for one cache miss after another.
    pub fn prefetch(&self, addresses: &[u64]) {
        addresses.iter().for_each(|&address| arch::prefetch(&self.slots[self.first_slot(address)]));
        for frame in addresses.iter().filter_map(|&it| self.slots[self.index(it)].frame.as_ref()) {
            // Its count of references lies just before it.
            arch::prefetch(Arc::as_ptr(frame).wrapping_byte_sub(2 * size_of::<usize>()));
            arch::prefetch(&raw const frame.hash);
        }
    }

    /// `create` is called only for a function that is new.
    pub fn function(&mut self, start: u64, create: impl FnOnce() -> Frame) -> &Frame {
        self.functions.entry(start).or_insert_with(|| {
            let frame = create();
            self.frame_bytes += frame.bytes();
            frame
        })
    }

    /// For an address that is new.
    pub fn add(&mut self, address: u64, rule: Option<Rule>, frame: Frame) -> AddressInfo {
        let rule_number = *self.rule_numbers.entry(rule).or_insert_with(|| {
            self.rules.push(rule);
            self.rules.len() as u32 - 1
        });
        self.len += 1;
        if 4 * self.len > 3 * self.slots.len() {
            let larger = vec![Slot::default(); 2 * self.slots.len()];
            let old = std::mem::replace(&mut self.slots, larger);
            old.into_iter().filter(|slot| slot.frame.is_some()).for_each(|slot| self.put(slot));
        }
        let frame = Arc::new(frame);
        self.put(Slot {
            address,
            rule: rule_number,
            is_used: true.into(),
            frame: Some(frame.clone()),
        });
        AddressInfo { rule, frame }
    }

    /// Drops the addresses that have not been asked for since the last call, and their functions.
    pub fn forget_unused(&mut self) {
        let mut kept = std::mem::take(&mut self.slots);
        kept.retain(|slot| slot.frame.is_some() && slot.is_used.take());
        self.len = kept.len();
        self.slots = vec![Slot::default(); (2 * self.len).next_power_of_two().max(FEWEST_SLOTS)];
        kept.into_iter().for_each(|slot| self.put(slot));
        self.functions.retain(|_, function| Arc::strong_count(&function.name) > 1);
        self.functions.shrink_to_fit();
        self.frame_bytes = self.functions.values().map(Frame::bytes).sum();
    }

    fn put(&mut self, slot: Slot) {
        let index = self.index(slot.address);
        self.slots[index] = slot;
    }

    #[inline]
    fn first_slot(&self, address: u64) -> usize {
        self.hasher.hash_one(address) as usize & (self.slots.len() - 1)
    }

    /// Where the address is, or would go.
    #[inline]
    fn index(&self, address: u64) -> usize {
        let mut index = self.first_slot(address);
        while self.slots[index].address != address && self.slots[index].frame.is_some() {
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }
}

#[test]
fn an_address_goes_after_a_whole_period_without_use() {
    let frame = |name: u64| Frame::new(model::FrameKind::Native, &name.to_string(), "", None);
    let mut cache = AddressCache::default();
    for address in 0..1000 {
        let function = cache.function(address / 10, || frame(address / 10)).clone();
        cache.add(address, None, function);
    }
    cache.forget_unused();
    let full = cache.bytes();
    assert!((0..25).all(|address| cache.get(address).is_some()));
    cache.forget_unused();
    assert_eq!(
        Vec::from_iter((0..1000).filter(|&it| cache.get(it).is_some())),
        Vec::from_iter(0..25)
    );
    assert!(cache.functions.len() == 3 && cache.bytes() < full / 20);
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(100))]

    #[test]
    fn each_address_keeps_its_rule_and_frame(addresses in proptest::collection::hash_set(0_u64..2000, 0..500)) {
        use model::FrameKind;
        use crate::arch::{RegisterRules, Saved};
        let rule = |address: u64| Some(Rule::Table(RegisterRules::with_frame(address as i32 % 7, Saved::Lost)));
        let frame = |address: u64| Frame::new(FrameKind::Native, &(address / 10).to_string(), "", None);
        let mut cache = AddressCache::default();
        for &address in &addresses {
            let function = cache.function(address / 10, || frame(address)).clone();
            cache.add(address, rule(address), function);
        }
        cache.prefetch(&Vec::from_iter(0..2000));
        for address in 0..2000 {
            let found = cache.get(address).map(|info| (info.rule, (*info.frame).clone()));
            proptest::prop_assert_eq!(found, addresses.contains(&address).then(|| (rule(address), frame(address))));
        }
    }
}
