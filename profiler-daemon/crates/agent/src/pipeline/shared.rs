//! What all shards of a pipeline have in common.

use std::sync::{Arc, Mutex};

use binaries::Loader;
use model::Sink;
use runtimes::Host;

use super::{
    frequent::FrequentPrograms,
    options::{Environment, Options},
    selector::SharedControl,
    shard_sink::SharedSink,
    throttling::Throttling,
};
use crate::{input::SamplerControl, process::Inspector};

/// Whoever needs two of the locks takes them in the order of the fields.
#[derive(Clone)]
pub struct Shared {
    pub options: Options,
    pub environment: Environment,
    pub host: Host,
    pub loader: Loader,
    pub inspector: Inspector,
    /// The processes of one cgroup can be in any shard.
    pub throttling: Arc<Mutex<Throttling>>,
    pub frequent: Arc<Mutex<FrequentPrograms>>,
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
        let control = Arc::new(Mutex::new(control));
        Self {
            loader: Loader::default(),
            inspector: Inspector::new(options.labels.clone(), proc_fs.clone(), clock, registry),
            throttling: Arc::new(Mutex::new(throttling)),
            frequent: Arc::new(Mutex::new(FrequentPrograms::new(control.clone()))),
            control,
            sink: Arc::new(Mutex::new(sink)),
            host: Host { clock, proc_fs, workers, sessions: Arc::default() },
            options,
            environment,
        }
    }
}
