//! What a binary remembers of each address. Between two drains this table falls out of the processor's
//! caches. So it is kept small, and the entries of a whole stack can be prefetched at once.

use std::{hash::BuildHasher, rc::Rc};

use foldhash::{HashMap, fast::RandomState};
use model::Frame;

use crate::{arch, unwind::Rule};

/// A table with no more slots than this is fetched within a few stacks anyway.
const SMALL: usize = 512;

/// All that a walk needs of one address, from one look-up.
#[derive(Clone)]
pub struct AddressInfo {
    pub rule: Rule,
    pub frame: Rc<Frame>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    address: u64,
    rule: u32,
    /// From 1. Zero in an empty slot.
    frame: u32,
}

pub struct AddressCache {
    /// Open addressing. The length is a power of two, and at least a quarter are empty.
    slots: Vec<Slot>,
    len: usize,
    hasher: RandomState,
    rules: Vec<Rule>,
    rule_numbers: HashMap<Rule, u32>,
    frames: Vec<Rc<Frame>>,
    /// By the address of the function.
    frame_numbers: HashMap<u64, u32>,
    frame_bytes: usize,
}

impl Default for AddressCache {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default(); 16],
            len: 0,
            hasher: RandomState::default(),
            rules: vec![],
            rule_numbers: HashMap::default(),
            frames: vec![],
            frame_numbers: HashMap::default(),
            frame_bytes: 0,
        }
    }
}

impl AddressCache {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + 3 * size_of_val(&self.rules[..]) + self.frame_bytes
    }

    pub fn is_worth_prefetching(&self) -> bool {
        self.slots.len() > SMALL
    }

    pub fn get(&self, address: u64) -> Option<AddressInfo> {
        let slot = self.slots[self.index(address)];
        Some(AddressInfo { frame: self.frame(slot)?.clone(), rule: self.rules[slot.rule as usize] })
    }

    /// A walk needs each entry to find the next, and so would wait for one cache miss after another.
    pub fn prefetch(&self, addresses: &[u64]) {
        addresses.iter().for_each(|&address| arch::prefetch(&self.slots[self.first_slot(address)]));
        for frame in addresses.iter().filter_map(|&it| self.frame(self.slots[self.index(it)])) {
            let frame = Rc::as_ptr(frame);
            // Its count of references lies just before it.
            arch::prefetch(frame.wrapping_byte_sub(2 * size_of::<usize>()));
            arch::prefetch(frame.wrapping_add(1).wrapping_byte_sub(1));
        }
    }

    /// For an address that is new. `frame` is called once for each `function`.
    pub fn add(
        &mut self,
        address: u64,
        rule: Rule,
        function: u64,
        frame: impl FnOnce() -> Frame,
    ) -> AddressInfo {
        let rule_number = *self.rule_numbers.entry(rule).or_insert_with(|| {
            self.rules.push(rule);
            self.rules.len() as u32 - 1
        });
        let frame = *self.frame_numbers.entry(function).or_insert_with(|| {
            let frame = frame();
            self.frame_bytes += frame.bytes();
            self.frames.push(frame.into());
            self.frames.len() as u32
        });
        self.len += 1;
        if 4 * self.len > 3 * self.slots.len() {
            let larger = vec![Slot::default(); 2 * self.slots.len()];
            let old = std::mem::replace(&mut self.slots, larger);
            old.into_iter().filter(|slot| slot.frame != 0).for_each(|slot| self.put(slot));
        }
        self.put(Slot { address, rule: rule_number, frame });
        AddressInfo { rule, frame: self.frames[frame as usize - 1].clone() }
    }

    fn put(&mut self, slot: Slot) {
        let index = self.index(slot.address);
        self.slots[index] = slot;
    }

    fn frame(&self, slot: Slot) -> Option<&Rc<Frame>> {
        self.frames.get(slot.frame.checked_sub(1)? as usize)
    }

    fn first_slot(&self, address: u64) -> usize {
        self.hasher.hash_one(address) as usize & (self.slots.len() - 1)
    }

    /// Where the address is, or would go.
    fn index(&self, address: u64) -> usize {
        let mut index = self.first_slot(address);
        while self.slots[index].address != address && self.slots[index].frame != 0 {
            index = (index + 1) & (self.slots.len() - 1);
        }
        index
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(100))]

    #[test]
    fn each_address_keeps_its_rule_and_frame(addresses in proptest::collection::hash_set(0_u64..2000, 0..500)) {
        use model::FrameKind;
        use crate::unwind::RegisterRules;
        use crate::unwind::Saved;
        let rule = |address: u64| Rule::Table(RegisterRules::with_frame(address as i32 % 7, Saved::Lost));
        let frame = |address: u64| Frame::new(FrameKind::Native, &(address / 10).to_string(), "", None);
        let mut cache = AddressCache::default();
        for &address in &addresses {
            cache.add(address, rule(address), address / 10, || frame(address));
        }
        cache.prefetch(&Vec::from_iter(0..2000));
        for address in 0..2000 {
            let found = cache.get(address).map(|info| (info.rule, (*info.frame).clone()));
            proptest::prop_assert_eq!(found, addresses.contains(&address).then(|| (rule(address), frame(address))));
        }
    }
}
