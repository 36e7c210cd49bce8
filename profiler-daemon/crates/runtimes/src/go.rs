//! Go. Its names and unwind rules come from the binary's own table, which `binaries` reads like any
//! other. What is left is to tell the sampler, so that it bounds its copy by the goroutine's stack.

use binaries::Contents;
use profiler_common::policy;

use crate::{
    interface::Runtime,
    kind::{Module, RuntimeKind},
    target::Target,
};

pub struct GoKind;

impl RuntimeKind for GoKind {
    fn is_in(&self, module: &Module<'_>) -> bool {
        module.contents.is_some_and(Contents::is_go)
    }

    fn start(&self, _: &Target, _: bool) -> Option<Box<dyn Runtime>> {
        None
    }

    fn sampler_policy(&self) -> u8 {
        policy::GO
    }
}
