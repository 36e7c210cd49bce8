//! What all shards of a pipeline have in common.

use std::sync::{Arc, Mutex};

use binaries::Loader;
use model::Sink;
use runtimes::Host;

use super::{
    options::{Environment, Options},
    output::SharedSink,
    selector::SharedControl,
    throttling::Throttling,
};
use crate::{input::SamplerControl, process::Inspector};

/// Whoever needs both `throttling` and `sink` locks them in that order.
#[derive(Clone)]
pub struct Shared {
    pub options: Options,
    pub environment: Environment,
    pub host: Host,
    pub loader: Loader,
    pub inspector: Inspector,
    /// The processes of one cgroup can be in any shard.
    pub throttling: Arc<Mutex<Throttling>>,
    pub control: SharedControl,
    pub sink: SharedSink,
}

impl Shared {
    pub fn new(
        options: Options,
        environment: Environment,
        control: Box<dyn SamplerControl>,
        sink: Box<dyn Sink>,
    ) -> Self {
        let Environment { clock, proc_fs, workers, registry, .. } = environment.clone();
        let period_ns = options.capture.period_ns();
        let throttling = Throttling::new(period_ns, workers.clone(), proc_fs.clone(), clock);
        Self {
            loader: Loader::default(),
            inspector: Inspector::new(options.labels.clone(), proc_fs.clone(), clock, registry),
            throttling: Arc::new(Mutex::new(throttling)),
            control: Arc::new(Mutex::new(control)),
            sink: Arc::new(Mutex::new(sink)),
            host: Host { clock, proc_fs, workers, sessions: Arc::default() },
            options,
            environment,
        }
    }
}
