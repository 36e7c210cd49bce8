//! The addresses that a daemon has sampled, straight from its store.

use std::collections::BTreeMap;

use history::{
    query::{self, FrameView, Selection},
    store::Reader,
};
use model::{Frame, Node, Window};

use super::lab::Lab;

pub struct SampledAddress {
    pub frame: Frame,
    pub address: u64,
    /// If so, the address is inside a call.
    pub is_caller: bool,
}

impl Lab {
    /// Runs `command` under a daemon, and gives each address that was sampled in processes of this
    /// `name`, once.
    pub fn sampled_addresses(&self, name: &str, command: &str) -> Vec<SampledAddress> {
        self.run("rm -rf data");
        let daemon = self.daemon(&format!("--frequency 2999 --name {name}"));
        self.run(command);
        daemon.stop();
        let view = FrameView { keeps_locations: true, ..FrameView::default() };
        let selection = Selection { window: Window::ALL, view, ..Selection::default() };
        let reader = Reader::open(&self.path("data"), None).unwrap();
        let profile = query::profile(&reader, &selection, None, &|| false).unwrap();
        let mut addresses = BTreeMap::new();
        for entry in &profile.entries {
            let frames =
                Node::path(&profile.nodes, entry.node).map(|it| &profile.frames[it as usize]);
            for (depth, frame) in frames.filter(|frame| frame.location.is_some()).enumerate() {
                let address = frame.address().unwrap();
                let sampled =
                    || SampledAddress { frame: frame.clone(), address, is_caller: depth > 0 };
                addresses.entry((&frame.module, address)).or_insert_with(sampled);
            }
        }
        addresses.into_values().collect()
    }
}
